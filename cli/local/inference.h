/* inference.h: runs a trained model over a list of samples on this host's devices, a slice at a time. */
#pragma once
#include "cli/local/trained.h"
#include "common/buffer.h"

struct slice_result {
    uint32_t slice;
    const int32_t *labels;
    struct eval_counts counts;
    float *const *taps; /* Each tap's output for the whole slice, as NHWC. */
};

struct inference {
    const int *taps; /* Layers. */
    size_t tap_count;
    /* Makes a batch as vision/batch.h lays it out, and may block. Called on several threads at once. */
    struct buffer *(*produce)(void *context, uint32_t slice, struct error *err);
    /* Called for each slice in order, one at a time. */
    bool (*consume)(void *context, const struct slice_result *result, struct error *err);
    void *context;
};

/* Cuts the samples into slices: sets the plan's tower_images, towers, eval_samples and eval_slices. */
bool inference_plan(struct trained *trained, uint64_t samples, struct error *err);
bool inference_run(const struct trained *trained, const struct inference *inference, struct error *err);
