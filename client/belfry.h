/* belfry.h: train a model of your own on Belfry's parameter servers.
 *
 * A step's batch is split into equal parts called towers. The chief leases towers to whichever workers are
 * there, the servers add up the towers' gradients in a fixed order, and they apply the optimizer. If a
 * tower's gradient depends only on the weights, the step and the tower's index, then the result has the same
 * bits however many workers come and go.
 *
 * Most programs need only the first half of this file:
 *
 *     struct belfry *belfry = belfry_open(&model, argc - 1, argv + 1);
 *     while ((tower = belfry_next_tower(belfry))) {
 *         ... read belfry_weights(), write belfry_gradient() ...
 *         belfry_finish_tower(belfry, &loss_sum);
 *     }
 *     if (belfry_error(belfry)) ...
 *     belfry_close(belfry);
 *
 * The second half is for drivers, which compute several towers at once and keep gradients on a device.
 *
 * The library runs on threads of its own, which block all signals. It never ends the process, handles a
 * signal or changes a process-wide setting. A process may open it many times, in turn or at once. It writes a
 * line to standard error when it waits for a chief or meets a faulty peer. */
#ifndef BELFRY_H
#define BELFRY_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The model ---- */

/* How a step changes a tensor. */
enum belfry_rule {
    BELFRY_TRAINED,  /* The optimizer moves it along the sum of the towers' gradients. */
    BELFRY_AVERAGED, /* Each tower reports a value in place of a gradient, as for running statistics. The
                        tensor moves `rate` of the way to the mean of those values. */
    BELFRY_FOLLOWS,  /* Every `period` steps, it moves `rate` of the way to the tensor `source`. */
    BELFRY_CONSTANT,
    BELFRY_FIRST_TOWER, /* It takes the value that tower 0 reports in place of a gradient, as for a counter.
                         */
};

/* A tensor that is trained or averaged has floats. A follower has the type of its source. If that is not
 * float, or the source is BELFRY_FIRST_TOWER, the follower copies it every `period` steps, whatever the rate.
 */
enum belfry_type {
    BELFRY_FLOAT32,
    BELFRY_FLOAT64,
    BELFRY_FLOAT16,
    BELFRY_BFLOAT16,
    BELFRY_INT64,
    BELFRY_INT32,
    BELFRY_INT16,
    BELFRY_INT8,
    BELFRY_UINT8,
    BELFRY_BOOL, /* One byte each. */
};

enum { BELFRY_MAX_TENSORS = 16383, BELFRY_MAX_RANK = 8, BELFRY_MAX_METRICS = 14 };

/* Fields that its rule does not need stay zero. */
struct belfry_tensor {
    /* Its name in checkpoints and in model.safetensors: up to 255 bytes of UTF-8. It must not be
     * "__metadata__", or begin with "optimizer.". */
    const char *name;
    uint32_t shape[BELFRY_MAX_RANK]; /* The first zero ends it, so a scalar has only zeros. */
    /* The same in every worker; NULL stands for zeros. A run that resumes keeps its own values, whatever the
     * rule. */
    const void *first_values;
    enum belfry_rule rule;
    uint32_t group;          /* BELFRY_TRAINED: an index into the model's groups. */
    double rate;             /* BELFRY_AVERAGED and BELFRY_FOLLOWS: from 0 to 1. */
    uint32_t source, period; /* BELFRY_FOLLOWS. The source is an index, and is no follower itself. */
    bool checkpoint_only;    /* model.safetensors leaves it out, as suits a target network. */
    bool bounded;            /* BELFRY_TRAINED: each update ends by clamping it... */
    double low, high;        /* ...to this range. Either end may be infinite. */
    enum belfry_type type;
    uint32_t rank; /* Needed only for a tensor without elements: the number of axes, zeros included. */
    /* Further names under which model.safetensors repeats it, as tied weights need. */
    const char *const *aliases;
    uint32_t alias_count;
};

/* A group's own settings for the job's --optimizer, which mean what they do in torch.optim and timm. */
struct belfry_constants {
    double momentum; /* The first beta under adam, adamw and lamb. */
    double beta2;    /* Alpha under rmsprop. */
    double epsilon;
    double dampening;                                       /* sgd */
    bool nesterov;                                          /* sgd */
    bool centered;                                          /* rmsprop */
    bool no_bias_correction, no_grad_averaging, trust_clip; /* lamb */
};

/* A value for each step, counted from 0. The last one holds for all later steps. Runs of equal values and
 * equal tables are stored once, and after that a model's tables may have BELFRY_MAX_TABLE_VALUES in all. */
struct belfry_table {
    const double *values;
    uint64_t count; /* 0 for no table. */
};

enum { BELFRY_MAX_TABLE_VALUES = 1 << 22 };

/* How the optimizer treats some of the trained tensors. */
struct belfry_group {
    double rate_factor;                       /* Multiplies the step's learning rate. */
    double weight_decay;                      /* A model with groups does not take --weight-decay. */
    bool trust_ratio;                         /* Whether LARS or LAMB scales the rate of each tensor. */
    const struct belfry_constants *constants; /* NULL for those of the options. */
    /* Learning rates in place of --lr and its schedule, for every group or for none. rate_factor multiplies
     * them. The logs show a step's largest rate, and `belfry set` changes the others in proportion to it. */
    struct belfry_table rates;
    struct belfry_table momenta; /* In place of the constant momentum. */
};

struct belfry_model {
    const struct belfry_tensor *tensors; /* Best in the order in which the forward pass uses them. */
    uint32_t tensor_count;
    /* With no groups there is one, with a rate factor of 1, --weight-decay, and the trust ratio
     * (under lamb, only with a decay). */
    const struct belfry_group *groups;
    uint32_t group_count;
    /* Names of the figures that towers report besides the loss. The logs show their means over the samples.
     * A name has up to 31 letters, digits and underscores, and is not one of the keys of metrics.jsonl.
     */
    const char *const *metrics;
    uint32_t metric_count;
    uint64_t train_samples; /* 0 if the program makes up its data. The job then needs --steps. */
    uint64_t val_samples;   /* 0 for no evaluation. */
    /* Any number that changes when the data or the computation does. Workers that differ in it are refused,
     * and so is a run folder that was trained with another. */
    uint64_t fingerprint;
    /* Whatever beside the processor decides a gradient's last bits, such as a library's version. The chief
     * warns if workers differ in it. May be NULL. */
    const char *platform;
    /* The metric whose highest evaluation marks the best checkpoint. NULL for the lowest loss. */
    const char *best_metric;
    bool best_is_lowest; /* Its lowest instead. */
    /* Towers call belfry_set_weight. The gradient, the loss and the metrics are then divided by the total
     * weight of the step or the evaluation, and not by its number of samples. */
    bool weighted;
    /* Towers may call belfry_mark_unused. An element of an averaged tensor that every tower reports unchanged
     * then keeps its exact value too, even if that is not finite. Not for drivers. */
    bool skips_unused;
    bool metrics_only_evaluate; /* Training towers report the loss alone, and zeros for the metrics. */
};

/* ---- Joining and leaving ---- */

struct belfry;

enum belfry_status {
    BELFRY_DONE = 0,    /* The job has finished, or `belfry stop` has ended it. */
    BELFRY_FAILED = 1,  /* This worker or the job has failed. */
    BELFRY_MISUSED = 2, /* An option, the model or a call was wrong. */
    BELFRY_LEFT = 3,    /* This worker was interrupted or closed, and the job goes on without it. */
};

/* Begins to join a chief that was started as `belfry ps --dir FOLDER`. It copies all that it needs.
 *
 * `options` are the words of a command line, such as {"--join", "a:7464", "--steps", "100"}. BELFRY_*
 * variables count too. docs/options.md marks the options that the library takes. The first worker brings the
 * job to the chief, and every other must describe the same model and job.
 *
 * After a failure, belfry_error says why and there are no towers. The result is NULL only when memory is
 * short, and all calls in the first half of this file accept that too. */
struct belfry *belfry_open(const struct belfry_model *model, int option_count, const char *const *options);

/* Leaves the job, if it is still running, and frees everything. No other call on it may be under way. */
enum belfry_status belfry_close(struct belfry *belfry);

/* One line with the cause of a failure and its remedy, valid until belfry_close. NULL if nothing has failed.
 */
const char *belfry_error(struct belfry *belfry);

/* Leaves the job, whose other workers take over. Safe from any thread, and from a signal handler. */
void belfry_interrupt(struct belfry *belfry);

/* The same, for a worker that cannot finish its tower. The chief logs the reason. Safe from any thread. */
void belfry_fail(struct belfry *belfry, const char *reason);

/* For a fault that would strike every worker in turn. The chief writes a checkpoint, and fails the job. */
void belfry_fail_job(struct belfry *belfry, const char *reason);

/* With --fetch, once the job is done: the content of the run's model.safetensors or last checkpoint, valid
 * until belfry_close. NULL if the job has been stopped, has failed, or is still running. */
const void *belfry_final_file(struct belfry *belfry, size_t *bytes);

/* ---- One tower at a time. Call these from one thread at a time. ---- */

struct belfry_tower {
    bool evaluates; /* It is a slice of the validation data: report the metrics, and no gradient. */
    uint64_t step;  /* Counted from 0. In evaluation, the number of steps before it. */
    uint32_t index; /* Among the step's towers, or among the slices. */
    /* Its samples, if the data is read in order. Samples that do not fill a last batch are left out of
     * training. A program that shuffles maps these positions through a permutation of its own for `pass`. */
    uint64_t pass, first_sample;
    uint32_t samples;
    /* Multiply the gradient of the sum of the samples' losses by this: the loss scale over the batch size. */
    float scale;
    /* For loading data ahead: the `following` indices after this one come next, and in the coming steps this
     * worker is likely to get `next_towers` towers, from `next_first` on. */
    uint32_t following, next_first, next_towers;
    uint64_t weights_id; /* The same for the same weights, and never 0. */
};

/* Waits for a tower, which is valid until the next call. NULL once the job is over for this worker. After a
 * fault, a tower may be leased again, to this worker or another. */
const struct belfry_tower *belfry_next_tower(struct belfry *belfry);

/* Waits for up to that long, and returns whether belfry_next_tower would now return at once. */
bool belfry_await_tower(struct belfry *belfry, uint32_t milliseconds);

/* The next six need a tower. Called without one, they fail the worker, and the first two return NULL. */

/* The tower's weights, by the tensor's index in the model. The address is the same for every tower. For a
 * tensor of another type than float, cast it. */
const float *belfry_weights(struct belfry *belfry, uint32_t tensor);

/* Room for the tensor's gradient, filled with zeros. Ask again for each tower. For BELFRY_FIRST_TOWER it is
 * room for the new value, in the tensor's own type, and filled with the present value. */
float *belfry_gradient(struct belfry *belfry, uint32_t tensor);

/* Optional: says that the tensor's gradient is complete, so that it can travel while the backward pass goes
 * on. Neither read nor write that gradient afterwards. */
void belfry_mark_final(struct belfry *belfry, uint32_t tensor);

/* In place of belfry_mark_final: the tower has no gradient for a trained tensor, or leaves an averaged one
 * unchanged. If all towers of a step say so, the tensor and its optimizer state stay exactly as they are. */
void belfry_mark_unused(struct belfry *belfry, uint32_t tensor);

/* For a weighted model: what the tower counts for, such as its number of tokens. Without the call, that is
 * its number of samples. The gradient is still that of the sum of its losses, multiplied by `scale`. */
void belfry_set_weight(struct belfry *belfry, double weight);

/* Sends what is left of the gradient. `sums` holds the loss and then each of the model's metrics, each added
 * up over the tower's samples. */
void belfry_finish_tower(struct belfry *belfry, const double *sums);

/* ---- Drivers ----
 *
 * A driver sees the model as it travels. The tensors lie one after another in a flat vector, each at a
 * multiple of 16 floats, followed by the report: 16 sums for the metrics. The vector is cut into chunks.
 * A tensor takes as many floats as hold its bytes, and at least one. But with BELFRY_FIRST_TOWER, it and its
 * followers take a float from 0 to 255 for each byte, and all towers but the first report zeros.
 *
 * Towers are summed along a fixed binary tree, whose nodes are aligned runs of 1, 2, 4... towers, cut short
 * at the last tower. A driver adds up the towers of each node that it is leased, neighbours first, and pushes
 * only that sum. Audits compare every byte of it, so the gaps between tensors must hold zeros.
 *
 * Where a chunk travels in bf16, an addition that covers more towers than --wire-towers rounds both its terms
 * and its result to bf16, to the nearest and ties to even. The servers do the same, so the bits do not depend
 * on who adds. */

/* Bytes that have arrived. A callback borrows them; retain them to use them later. Safe from any thread. */
struct belfry_payload;
const void *belfry_payload_data(const struct belfry_payload *payload);
size_t belfry_payload_bytes(const struct belfry_payload *payload);
void belfry_payload_retain(struct belfry_payload *payload);
void belfry_payload_release(struct belfry_payload *payload); /* Accepts NULL. May follow belfry_close. */

struct belfry_chunk {
    size_t offset, count;  /* In floats, within the flat vector. */
    size_t gradient_bytes; /* 4 for each float, or 2 with --wire bf16. 0 if the chunk is never pushed. */
};

/* For a model of your own, the report's slot 0 holds the sum of the samples' losses, the next slots those of
 * the model's metrics, and the last slot the number of samples, or the weight. The others hold zeros. */
enum { BELFRY_REPORT_SLOTS = 16, BELFRY_SAMPLES_SLOT = 15 };
enum { BELFRY_ERROR_BYTES = 1024 };

/* What the chief says of the job. Only `engines` and `autotune` can differ from one chief to the next. */
struct belfry_job {
    const char *options; /* JSON: each option that describes the job, with its value as text. */
    uint64_t train_samples, val_samples, data_fingerprint;
    const char *data_details; /* JSON: what else the task knows of its data. */
    uint64_t layout_digest;
    const struct belfry_chunk *chunks;
    uint32_t chunk_count;
    /* A text that says which kernels the run's workers use. Empty until one of them has named its own. */
    const char *engines;
    bool autotune; /* The chief asks for the kernels to be chosen by timing. */
};

/* A driver's answer. Its texts must stay valid until the next `prepare` or belfry_close. */
struct belfry_readiness {
    /* Preset to the job's. A driver that works out the layout for itself puts its own digest here, and the
     * chief refuses it if they differ. */
    uint64_t layout_digest;
    uint32_t devices;        /* How many towers take no longer than one. Preset to 1. */
    const char *description; /* Processor and libraries. The chief warns if workers differ in it. */
    const char *engines;     /* If not empty and not the run's, the worker joins again and prepares anew. */
    enum belfry_status failure;     /* If `prepare` fails: FAILED, the preset, or MISUSED... */
    char error[BELFRY_ERROR_BYTES]; /* ...and why. */
    bool impure; /* Preset to --impure: a tower may come out differently each time, so there are no audits. */
};

/* One tower to train on, or one slice to evaluate. */
struct belfry_work {
    uint64_t ticket; /* Names the lease. It changes only after `cancel`. */
    bool evaluates;
    uint64_t step; /* Counted from 0. In evaluation, the number of steps before it. */
    uint32_t index;
    uint32_t node_first, node_towers;            /* Training: the node that the tower is summed into. */
    uint32_t following, next_first, next_towers; /* As in struct belfry_tower. */
    float loss_scale;
    uint64_t weights_id;                   /* The same for the same weights, and never 0. */
    struct belfry_payload *const *weights; /* One for each chunk. */
    struct belfry_payload *batch;          /* From a feeder. NULL if the job has no feeders. */
};

/* All but `prepare` are called on the library's thread and must return at once. Those after `start` may be
 * NULL. */
struct belfry_driver {
    void *context;
    /* Called each time that the worker reaches a chief, on a thread where it may take long. Meanwhile, no
     * other callback is called but check_batch. */
    bool (*prepare)(void *context, const struct belfry_job *job, struct belfry_readiness *readiness);
    /* A node's towers come in order, with no others between them. */
    void (*start)(void *context, const struct belfry_work *work);
    /* Drop all work and partial sums. Results that still come with an old ticket are ignored. */
    void (*cancel)(void *context);
    /* Whether a batch is safe to compute on. If not, its feeder is avoided. */
    bool (*check_batch)(void *context, const struct belfry_payload *batch);
    /* Early news of what later work may use, so that a copy to the device can begin. */
    void (*on_weights)(void *context, uint32_t chunk, struct belfry_payload *values);
    void (*on_batch)(void *context, struct belfry_payload *batch);
};

/* As belfry_open. Without a model, it works on the job that the chief was started with. */
struct belfry *belfry_open_driver(const struct belfry_driver *driver, const struct belfry_model *model,
                                  int option_count, const char *const *options);

/* For drivers only: waits until the job is over for this worker. Stop all other calls before belfry_close. */
enum belfry_status belfry_wait(struct belfry *belfry);

/* One chunk of the sum of a node's gradients. */
struct belfry_sum {
    uint64_t ticket;
    uint32_t node_first, node_towers, chunk;
    const void *data; /* The chunk's gradient_bytes. They are sent without a copy... */
    /* ...so leave them alone until this is called, on any thread, at the latest by belfry_close. */
    void (*release)(void *context);
    void *context;
};

struct belfry_result {
    uint64_t ticket;
    uint32_t index;
    double started; /* In seconds of CLOCK_MONOTONIC, for --trace-steps. */
    double seconds; /* How long it would take with the device to itself. The chief shares work out by it. */
    double report[BELFRY_REPORT_SLOTS]; /* Evaluation only. In training, the report is part of the sums. */
    /* Evaluation of the built-in task only: the counters that the slice raises by one each. belfry_done
     * copies them. For a model of your own, leave both zero. */
    const uint32_t *tallies;
    size_t tally_count;
};

/* Both are safe from any thread. Call belfry_done once for each work, after the pushes that it completes. */
void belfry_push(struct belfry *belfry, const struct belfry_sum *sum);
void belfry_done(struct belfry *belfry, const struct belfry_result *result);

#ifdef __cplusplus
}
#endif
#endif
