/* conv_trial.h: runs a convolution's plans on random values, to find one that works or the fastest. */
#pragma once
#include "worker/cuda/conv_plan.h"
#include "worker/cuda/device.h"

enum trial_outcome {
    TRIAL_CHOSE,
    TRIAL_ALL_REFUSED, /* `refusal` has cuDNN's words about the last. */
    TRIAL_FAILED,      /* The device has failed. */
};

/* Sets `chosen` to the index of the fastest plan that runs; a lone plan is run once, and not timed.
 * If the tensors do not fit the GPU, it chooses the first untried: the tower will not fit either. */
enum trial_outcome conv_trial(struct device *device, const struct conv_request *request,
                              const struct conv_plans *found, int *chosen, struct cudnn_cause *refusal);

static inline enum queue conv_queue(enum conv_pass pass)
{
    return pass == CONV_BACKWARD_FILTER ? QUEUE_WEIGHT_GRADIENTS : QUEUE_COMPUTE;
}
