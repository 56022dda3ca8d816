#include "common/layout/layout.h"

#include <float.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/utf8.h"
#include "common/util.h"

/* 256 GiB of weights. */
static const uint64_t max_floats = UINT64_C(1) << 36;

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory to describe the model; free some and try again");
}

/* With one element to spare, so that an empty array is not mistaken for a failure. */
static void *copy_array(const void *array, size_t count, size_t element_bytes)
{
    void *copy = calloc(count + 1, element_bytes);
    return copy && count ? memcpy(copy, array, count * element_bytes) : copy;
}

static bool copy_description(struct layout *layout, const struct layout *description, struct error *err)
{
    *layout = *description;
    layout->chunks = NULL;
    layout->tensor_count = 0; /* Counts the names that it owns. */
    layout->tensors = copy_array(description->tensors, description->tensor_count, sizeof *layout->tensors);
    layout->groups = copy_array(description->groups, description->group_count, sizeof *layout->groups);
    layout->metrics = copy_array(description->metrics, description->metric_count, sizeof *layout->metrics);
    if (!layout->tensors || !layout->groups || !layout->metrics) return no_memory(err);
    for (; layout->tensor_count < description->tensor_count; layout->tensor_count++) {
        struct layout_tensor *tensor = &layout->tensors[layout->tensor_count];
        tensor->name = strdup(tensor->name ? tensor->name : "");
        if (!tensor->name) return no_memory(err);
    }
    return true;
}

/* A name must be able to stand in a checkpoint. */
static bool check_name(const char *name, uint32_t index, struct error *err)
{
    size_t length = strlen(name), valid = 0;
    uint32_t code = 0;
    for (size_t bytes; valid < length && (bytes = utf8_read(name + valid, &code));) valid += bytes;
    if (length == 0 || length >= MAX_TENSOR_NAME_BYTES || valid < length)
        return error_usage(err, "tensor %u needs a name of 1 to %d bytes of UTF-8; give it one", index,
                           MAX_TENSOR_NAME_BYTES - 1);
    if (has_prefix(name, OPTIMIZER_PREFIX) || strcmp(name, "__metadata__") == 0)
        return error_usage(err,
                           "checkpoints keep __metadata__ and " OPTIMIZER_PREFIX
                           "* for themselves; rename the tensor %s",
                           name);
    return true;
}

/* Sets the offsets and counts. */
static bool place_tensors(struct layout *layout, struct error *err)
{
    layout->floats = 0;
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        struct layout_tensor *tensor = &layout->tensors[i];
        if (!check_name(tensor->name, i, err)) return false;
        if (tensor->rank > MAX_RANK)
            return error_usage(err, "tensor %s has more than %d axes; merge some", tensor->name, MAX_RANK);
        double count = 1;
        for (uint32_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
        if (count == 0) return error_usage(err, "tensor %s has no elements; leave it out", tensor->name);
        if (count + (double)layout->floats > (double)max_floats)
            return error_usage(err, "with tensor %s the model has more than 2^36 elements; make it smaller",
                               tensor->name);
        tensor->offset = layout->floats;
        tensor->count = (size_t)count;
        layout->floats += tensor_padded_count(tensor);
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The report is left out, since no file has it. */
static bool check_names_differ(const struct layout *layout, struct error *err)
{
    size_t count = layout->tensor_count - 1;
    const char **names = (const char **)calloc(count + 1, sizeof *names);
    if (!names) return no_memory(err);
    for (size_t i = 0; i < count; i++) names[i] = layout->tensors[i].name;
    qsort((void *)names, count, sizeof *names, compare_names);
    bool differ = true;
    for (size_t i = 1; differ && i < count; i++)
        differ = strcmp(names[i - 1], names[i]) != 0 ||
                 error_usage(err, "two tensors are called %s; rename one", names[i]);
    free((void *)names);
    return differ;
}

static bool is_fraction(double value)
{
    return value >= 0 && value <= 1;
}

static bool can_follow(const struct layout *layout, const struct layout_tensor *tensor)
{
    if (tensor->source >= layout->tensor_count) return false;
    const struct layout_tensor *source = &layout->tensors[tensor->source];
    return source->count == tensor->count &&
           (source->rule == RULE_TRAINED || source->rule == RULE_AVERAGED || source->rule == RULE_CONSTANT);
}

/* What the tensor's rule needs and lacks, in words for a message; NULL if nothing. */
static const char *rule_lacks(const struct layout *layout, const struct layout_tensor *tensor)
{
    size_t block = layout_ring_block(layout);
    if ((tensor->rule == RULE_REPORT) != (tensor == layout_report(layout)))
        return "another place in the list";
    switch (tensor->rule) {
    case RULE_TRAINED: return tensor->group < layout->group_count ? NULL : "a group that exists";
    case RULE_AVERAGED: return is_fraction(tensor->rate) ? NULL : "a rate from 0 to 1";
    case RULE_FOLLOWS:
        if (!can_follow(layout, tensor))
            return "a source of its own size that is neither a follower nor a ring";
        return is_fraction(tensor->rate) && tensor->period > 0 ? NULL
                                                               : "a rate from 0 to 1 and a positive period";
    case RULE_RING:
        return block && block % TENSOR_ALIGNMENT == 0 && tensor->count % block == 0
                   ? NULL
                   : "a size that is a whole number of blocks";
    case RULE_CONSTANT:
    case RULE_REPORT: return NULL;
    }
    return "an update rule that this build knows";
}

static bool check_rules(const struct layout *layout, struct error *err)
{
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        const char *lacks = rule_lacks(layout, &layout->tensors[i]);
        if (lacks)
            return error_usage(err, "tensor %s cannot be updated as described; give it %s",
                               layout->tensors[i].name, lacks);
    }
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct parameter_group *group = &layout->groups[i];
        if (!(group->rate_factor >= 0 && group->weight_decay >= 0) ||
            !isfinite(group->rate_factor + group->weight_decay))
            return error_usage(err, "a learning rate's factor or a weight decay is negative or not finite; "
                                    "correct it");
    }
    return true;
}

/* Only a peer can get these wrong, since the options that they come from have been checked. */
static bool check_job(const struct layout *layout, struct error *err)
{
    bool valid = (unsigned)layout->optimizer.kind <= OPTIMIZER_ADAMW &&
                 (unsigned)layout->optimizer.form <= MOMENTUM_INNER &&
                 (unsigned)layout->precision <= PRECISION_FP16 && (unsigned)layout->wire <= WIRE_BF16 &&
                 layout->towers >= 1 && layout->towers <= MAX_TOWERS && layout->epoch_steps >= 1 &&
                 layout->batch_bytes <= max_floats;
    return valid || error_fail(err, "the layout's counts are out of range; run the same build everywhere");
}

/* Every number here is exact as a double, and so no padding of a struct gets into the digest. */
#define DIGEST_NUMBERS(digest, ...)                                                                          \
    XXH3_64bits_withSeed((const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}), digest)

static uint64_t digest_text(uint64_t digest, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text) + 1, digest);
}

static uint64_t digest_of(const struct layout *layout)
{
    const struct optimizer_settings *optimizer = &layout->optimizer;
    uint64_t digest =
        DIGEST_NUMBERS(layout->task_digest, optimizer->kind, optimizer->momentum, optimizer->form,
                       optimizer->betas[0], optimizer->betas[1], optimizer->epsilon, optimizer->lars_trust);
    digest =
        DIGEST_NUMBERS(digest, layout->precision, layout->wire, layout->loss_scale,
                       layout->dynamic_loss_scale, (double)layout->batch, layout->towers, layout->eval_slices,
                       (double)layout->epoch_steps, (double)layout->total_steps, (double)layout->batch_bytes);
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        const struct layout_tensor *tensor = &layout->tensors[i];
        digest = XXH3_64bits_withSeed(tensor->shape, tensor->rank * sizeof *tensor->shape, digest);
        digest = DIGEST_NUMBERS(digest_text(digest, tensor->name), tensor->rule, tensor->group, tensor->rate,
                                tensor->source, tensor->period, tensor->rounded, tensor->checkpoint_only);
    }
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct parameter_group *group = &layout->groups[i];
        digest = DIGEST_NUMBERS(digest, group->rate_factor, group->weight_decay, group->trust_ratio);
    }
    for (uint32_t i = 0; i < layout->metric_count; i++) {
        const struct metric *metric = &layout->metrics[i];
        digest = DIGEST_NUMBERS(digest_text(digest, metric->name), metric->phase, metric->reduction,
                                metric->slot, metric->weight_slot, metric->is_fraction, metric->is_score);
    }
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        const struct chunk *chunk = &layout->chunks[i];
        digest = DIGEST_NUMBERS(digest, (double)chunk->count, chunk->role, chunk->source, chunk->period,
                                chunk->turn);
    }
    return digest;
}

struct layout *layout_create(const struct layout *description, struct error *err)
{
    if (description->tensor_count < 2 || description->tensor_count > MAX_TENSORS) {
        error_usage(err, "a model needs from 1 to %d tensors; give it that many", MAX_TENSORS - 1);
        return NULL;
    }
    struct layout *layout = malloc(sizeof *layout);
    if (!layout) {
        no_memory(err);
        return NULL;
    }
    if (copy_description(layout, description, err) && check_job(layout, err) && place_tensors(layout, err) &&
        check_names_differ(layout, err) && check_rules(layout, err) &&
        metrics_check(layout->metrics, layout->metric_count, err) && chunks_cut(layout, err)) {
        layout->digest = digest_of(layout);
        return layout;
    }
    layout_destroy(layout);
    return NULL;
}

void layout_destroy(struct layout *layout)
{
    if (!layout) return;
    for (uint32_t i = 0; i < layout->tensor_count; i++) free((void *)layout->tensors[i].name);
    free(layout->tensors);
    free(layout->groups);
    free(layout->metrics);
    free(layout->chunks);
    free(layout);
}

double layout_loss(const struct layout *layout, enum metric_phase phase, const struct metric_sums *sums)
{
    return metric_value(metrics_find(layout->metrics, layout->metric_count, phase, LOSS_METRIC), sums);
}

double layout_score(const struct layout *layout, const struct metric_sums *sums)
{
    for (const struct metric *metric = layout->metrics; metric < layout->metrics + layout->metric_count;
         metric++) {
        if (!metric->is_score) continue;
        double score = metric_value(metric, sums);
        return isfinite(score) ? score : metric->is_fraction ? 0 : -DBL_MAX;
    }
    double loss = layout_loss(layout, PHASE_EVALUATION, sums);
    return isfinite(loss) ? -loss : -DBL_MAX;
}
