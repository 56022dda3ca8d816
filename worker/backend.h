/* backend.h: the one table of operations behind which a processor hides.
 *
 * The executor owns the order of layers and all memory; a backend owns layouts and arithmetic.
 * Work is queued and may run later. A device remembers its first failure, and every later fence_wait reports
 * it. A device is opened, used and closed by one thread. No result may depend on timing, free memory or
 * thread count, unless `autotune` asks for timing. */
#pragma once
#include "common/layout/encoding.h"
#include "vision/data_info.h"
#include "vision/model/model.h"

struct device;    /* Computes one tower at a time. Several may be opened on one GPU. */
struct op;        /* One layer, prepared for one device. */
struct fence;     /* A point in a queue. One that was never recorded has passed. */
struct recording; /* One queue's work, which can be replayed with the same addresses. */

enum queue {
    QUEUE_COMPUTE,
    QUEUE_WEIGHT_GRADIENTS, /* No later layer needs them, so they are computed beside the backward pass. */
    QUEUE_IN,
    QUEUE_OUT,
    QUEUE_COUNT,
};

enum { DEVICE_ALIGNMENT = 256 }; /* In bytes, of all memory that the executor hands out. */

struct device_config {
    int index;
    uint32_t images;  /* Of a tower: every operation works on this many. */
    uint32_t threads; /* CPU threads that it may keep busy, its caller's included. At least 1. */
    enum precision precision;
    float mean[IMAGE_CHANNELS], std[IMAGE_CHANNELS];
    const char *engines; /* The run's, as vision/plan.h describes them. NULL or empty: the device chooses. */
    bool autotune;       /* If it chooses, it does so by timing. */
};

/* What changes from tower to tower. It lies in device memory, so that recordings stay valid. */
struct tower_constants {
    /* Dropout keeps element i if random_at(dropout_key + layer's index, i) >> 40 >= drop_rate * 2^24.
     * Stochastic depth keeps image i of the tower by the same rule. */
    uint64_t dropout_key;
    float gradient_scale; /* The logits' gradient is (softmax - target) times this: loss scale / batch. */
    float label_smoothing;
    uint32_t first_image; /* The tower's place in the batch. */
};

struct tower_data {
    const struct tower_constants *constants;
    const int32_t *labels; /* A negative one adds nothing to metrics or gradients. */
    const uint8_t *pixels; /* View after view. With host_memory, of any alignment. */
    /* Either may be NULL. Image i's target is mix[i] of its own, and its pixels are blend[i] of its own. The
     * rest is that of image images - 1 - i. */
    const float *mix, *blend;
    /* NULL, or with several labels for each image: a row for each, with a byte for each logit, which is not 0
     * for the image's own. The loss is then binary, and `labels` only says which images count. */
    const uint8_t *marks;
    /* NULL, or one for each logit, which training uses: PyTorch's `weight`, or for a binary loss
     * `pos_weight`. */
    const float *class_weights;
};

struct op_config {
    const struct model *model;
    int layer;
    bool trains;         /* Whether backward will be called. If not, forward may still be in training mode. */
    bool only_evaluates; /* Forward is never in training mode. */
    bool input_gradient[LAYER_INPUTS]; /* Which of them backward must write. */
    bool weight_gradient;              /* False where the layer's tensors are frozen. */
    /* For each input that nothing else reads, the op that produces it. This op may absorb one of them: the
     * two are then fused. */
    struct op *absorbable[LAYER_INPUTS];
    /* Input 0's producer, if no earlier layer reads its output. This op may absorb that instead, but if it is
     * not absorbable, must write its output for the other readers. */
    struct op *first_read;
    /* Input 0's producer, if nothing else reads its output. It may have absorbed another op. */
    struct op *producer;
    /* Input 0's producer accepts a compact gradient, so this op may write one. */
    bool may_compact_gradient;
};

/* What an op asks of the memory plan. */
struct op_needs {
    size_t packed_bytes;  /* Only load writes them. With host_memory, all devices share one copy. */
    size_t saved_bytes;   /* Kept from forward until backward. */
    size_t scratch_bytes; /* Valid during one call. */
    bool backward_reads_input[LAYER_INPUTS], backward_reads_output;

    /* This op also does the forward and backward of an input's producer, whose output then never exists... */
    struct op *absorbs;
    /* ...unless this op's forward writes it. The absorbed op then gets the other readers' gradient as its
     * first output_gradient, and room for this op's part as the second. */
    bool writes_absorbed_output;
    /* op_config.producer does part of this op's work within its own calls. So this op's input 0, saved
     * bytes and inputs' gradients live until that op's backward. */
    bool delegates;
    /* A compact gradient holds only the pixels in even rows and columns, the others being zero. That is all
     * that a 1x1 convolution with a stride of 2 has for its input. */
    bool writes_compact_gradient, accepts_compact_gradient;
    /* Backward leaves the kernel's gradient to backend.weight_gradient, which gets scratch of its own. */
    bool defers_weight_gradient;
    size_t weight_gradient_scratch_bytes;
};

static inline struct shape compact_shape(struct shape whole)
{
    return (struct shape){(whole.height + 1) / 2, (whole.width + 1) / 2, whole.channels};
}

/* Whether the layer's backward adds two parts of its output's gradient as it reads them, which saves a pass
 * over memory. Convolutions and linear layers hand the gradient to a library, and so need it in one piece. */
static inline bool layer_takes_two_gradients(const struct layer *layer)
{
    return layer->kind != LAYER_CONV && layer->kind != LAYER_LINEAR;
}

/* Device addresses. Activations and their gradients are in the backend's layout for their shape. */
struct operands {
    const void *input[LAYER_INPUTS];
    void *output;
    /* The output's gradient is the sum of these parts. The second may be NULL, and always is unless
     * layer_takes_two_gradients. */
    const void *output_gradient[2];
    bool second_is_compact;
    void *input_gradient[LAYER_INPUTS]; /* Overwritten. NULL where not wanted. */
    /* The absorbed op's operands, with scratch of their own. The input that it would have produced is NULL
     * here, and the room for that input's gradient may be used as scratch. */
    const struct operands *absorbed;
    const struct operands *delegator; /* Those of a reader that delegates to this op, without scratch. */
    void *packed, *saved, *scratch;
    float *gradient; /* The whole flat vector. An op overwrites its own tensors' places. */
    struct tower_data tower;
    bool training; /* False in evaluation: no dropout, smoothing or mixing. */
    /* Norms: use the running statistics, and report none. Set in evaluation and for frozen statistics. */
    bool running_statistics;
};

struct operation {
    /* May allocate. Fills `needs`, which arrives zeroed. */
    struct op *(*prepare)(struct device *, const struct op_config *, struct op_needs *needs, struct error *);
    void (*release)(struct op *);
    /* Copies the layer's tensors from the flat vector `weights` to `packed`, in the backend's own layout.
     * NULL for a layer without tensors. In a 16-bit precision, a kernel is already in 16 bits, and fills the
     * first half of its place in `weights`. A GPU queues this on QUEUE_IN, beside other ops, and so must not
     * use `scratch`. */
    void (*load)(struct op *, const float *weights, void *packed, void *scratch);
    /* A norm in training also writes its statistics, averaged over sub-batches, to `gradient`, and a loss the
     * whole metrics tensor. */
    void (*forward)(struct op *, const struct operands *);
    void (*backward)(struct op *, const struct operands *);
};

struct backend {
    const char *name;
    bool host_memory; /* Device addresses are host addresses, and work is done when its call returns. */

    bool (*count_devices)(int *count, struct error *);
    /* Fails for a GPU that is too old for any job. */
    bool (*check_device)(int index, struct error *);
    struct device *(*open)(const struct device_config *, struct error *);
    void (*close)(struct device *);
    /* Processor and library versions. Devices with the same description compute the same bits. */
    const char *(*describe)(struct device *);
    /* The cuDNN engines that it was given, or else those that it has chosen for the ops prepared so far.
     * NULL for CPUs.
     */
    const char *(*engines)(struct device *);
    /* Names the work that the calling thread does next, for a failure's message. Borrows both texts until the
     * next call; NULL names nothing. NULL for CPUs. */
    void (*name_work)(const char *layer, const char *pass);
    /* From now on, keep only this many of the device's threads busy. Cheap. Only with host_memory. */
    void (*use_threads)(struct device *, uint32_t threads);

    uint64_t (*available_bytes)(struct device *);
    void *(*allocate)(struct device *, size_t bytes, struct error *); /* Zeroed. */
    void (*deallocate)(struct device *, void *memory);
    void *(*allocate_host)(struct device *, size_t bytes, struct error *); /* Pinned, where that matters. */
    void (*deallocate_host)(void *memory);                                 /* From any thread. */

    /* The output of `layer`, or its gradient. */
    size_t (*activation_bytes)(struct device *, const struct layer *layer);
    /* To and from fp32 NHWC on the host, for tests and for dumps. Both wait for the compute queue. */
    bool (*write_activation)(struct device *, const struct layer *, void *to, const float *from,
                             struct error *);
    bool (*read_activation)(struct device *, const struct layer *, float *to, const void *from,
                            struct error *);

    /* Host memory must come from allocate_host, and stay untouched until a later fence has passed. */
    void (*upload)(struct device *, enum queue, void *to, const void *host, size_t bytes);
    void (*download)(struct device *, enum queue, void *host, const void *from, size_t bytes);
    /* `from` may lie on another device of this backend. */
    void (*copy)(struct device *, enum queue, void *to, struct device *owner, const void *from, size_t bytes);
    void (*add)(struct device *, enum queue, float *sum, const float *addend, size_t count);
    /* The same, with the roundings of bf16_add in common/half.h. */
    void (*add_bf16)(struct device *, enum queue, float *sum, const float *addend, size_t count);

    struct fence *(*fence_create)(struct device *, struct error *);
    void (*fence_destroy)(struct fence *);
    void (*fence_record)(struct device *, enum queue, struct fence *); /* Any fence of the same GPU. */
    void (*fence_await)(struct device *, enum queue, struct fence *); /* The fence may be another device's. */
    bool (*fence_wait)(struct fence *, struct error *); /* Blocks the calling thread, any thread. */
    /* Whether fence_wait would return at once, after a failure too. NULL with host_memory. */
    bool (*fence_passed)(struct fence *);

    /* NULL where replaying gains nothing. Between begin and end, the queue's work is only recorded. */
    void (*record_begin)(struct device *, enum queue);
    struct recording *(*record_end)(struct device *, enum queue, struct error *);
    void (*replay)(struct device *, struct recording *); /* On the queue where it was recorded. */
    void (*recording_destroy)(struct recording *);

    const struct operation *operations[LAYER_KIND_COUNT];
    /* sum += addend, on QUEUE_COMPUTE, for two parts of the gradient of the op's output. */
    void (*add_gradient)(struct op *, void *sum, const void *addend);
    /* For an op that defers it. Queued on QUEUE_WEIGHT_GRADIENTS, it reads input 0 and the output's gradient.
     */
    void (*weight_gradient)(struct op *, const struct operands *);
};

extern const struct backend cpu_backend;
