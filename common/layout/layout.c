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

/* Gives the tensor names of its own in place of the borrowed ones. Even after a failure, it owns what it has.
 */
static bool copy_names(struct layout_tensor *tensor)
{
    const struct layout_tensor borrowed = *tensor;
    const char **aliases = (const char **)calloc((size_t)borrowed.alias_count + 1, sizeof *aliases);
    tensor->name = strdup(borrowed.name ? borrowed.name : "");
    tensor->aliases = aliases;
    for (tensor->alias_count = 0; aliases && tensor->alias_count < borrowed.alias_count;
         tensor->alias_count++) {
        const char *alias = borrowed.aliases ? borrowed.aliases[tensor->alias_count] : NULL;
        aliases[tensor->alias_count] = strdup(alias ? alias : "");
        if (!aliases[tensor->alias_count]) return false;
    }
    return tensor->name && aliases;
}

static bool copy_description(struct layout *layout, const struct layout *description, struct error *err)
{
    *layout = *description;
    layout->chunks = NULL;
    layout->table_count = 0;
    layout->tables = calloc(description->table_count + 1, sizeof *layout->tables);
    layout->tensor_count = 0; /* Counts the names that it owns. */
    layout->tensors = copy_array(description->tensors, description->tensor_count, sizeof *layout->tensors);
    layout->groups = copy_array(description->groups, description->group_count, sizeof *layout->groups);
    layout->metrics = copy_array(description->metrics, description->metric_count, sizeof *layout->metrics);
    if (!layout->tensors || !layout->groups || !layout->metrics || !layout->tables) return no_memory(err);
    for (uint32_t i = 0; i < description->table_count; i++)
        if (!step_table_copy(&layout->tables[layout->table_count++], &description->tables[i]))
            return no_memory(err);
    for (uint64_t aliases = 0; layout->tensor_count < description->tensor_count;) {
        aliases += layout->tensors[layout->tensor_count].alias_count;
        if (aliases > MAX_TENSORS)
            return error_usage(err, "the model has more than %d aliases; drop some", MAX_TENSORS);
        if (!copy_names(&layout->tensors[layout->tensor_count++])) return no_memory(err);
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

static bool needs_digits(const struct layout *layout, const struct layout_tensor *tensor)
{
    bool follows = tensor->rule == RULE_FOLLOWS && tensor->source < layout->tensor_count;
    return (follows ? &layout->tensors[tensor->source] : tensor)->rule == RULE_FIRST_TOWER;
}

/* Checks each tensor's names, shape and type, and gives it its place in the flat vector. */
static bool place_tensors(struct layout *layout, struct error *err)
{
    layout->floats = 0;
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        struct layout_tensor *tensor = &layout->tensors[i];
        if (!check_name(tensor->name, i, err)) return false;
        if (tensor->rank > MAX_RANK)
            return error_usage(err, "tensor %s has more than %d axes; merge some", tensor->name, MAX_RANK);
        for (uint32_t k = 0; k < tensor->alias_count; k++)
            if (!check_name(tensor->aliases[k], i, err)) return false;
        if ((unsigned)tensor->type >= TENSOR_TYPE_COUNT)
            return error_usage(err, "tensor %s has an unknown type; give it an enum belfry_type",
                               tensor->name);
        double bytes = (double)tensor_type_bytes(tensor->type);
        for (uint32_t axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis];
        tensor->as_digits = needs_digits(layout, tensor);
        double count = fmax(tensor->as_digits ? bytes : ceil(bytes / sizeof(float)), 1);
        if (count + (double)layout->floats > (double)max_floats)
            return error_usage(err, "with tensor %s the model has more than 2^36 elements; make it smaller",
                               tensor->name);
        tensor->offset = layout->floats;
        tensor->count = (size_t)count;
        tensor->bytes = (size_t)bytes;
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
    size_t count = 0;
    const char **names = (const char **)calloc(layout->tensor_count + MAX_TENSORS, sizeof *names);
    if (!names) return no_memory(err);
    for (const struct layout_tensor *tensor = layout->tensors; tensor < layout_report(layout); tensor++) {
        names[count++] = tensor->name;
        for (uint32_t i = 0; i < tensor->alias_count; i++) names[count++] = tensor->aliases[i];
    }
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
    return source->bytes == tensor->bytes && source->type == tensor->type && source->rule != RULE_FOLLOWS &&
           source->rule != RULE_RING && source->rule != RULE_REPORT;
}

/* What the tensor's rule needs and lacks, in words for a message; NULL if nothing. */
static const char *rule_lacks(const struct layout *layout, const struct layout_tensor *tensor)
{
    size_t block = layout_ring_block(layout);
    if ((tensor->rule == RULE_REPORT) != (tensor == layout_report(layout)))
        return "another place in the list";
    bool is_copied =
        tensor->rule == RULE_CONSTANT || tensor->rule == RULE_FIRST_TOWER || tensor->rule == RULE_FOLLOWS;
    if (!tensor_is_plain(tensor) && (!is_copied || tensor->rounded))
        return "the type float32, or another rule";
    if (tensor->bounded && tensor->rule != RULE_TRAINED) return "no bounds, since it is not trained";
    if (tensor->bounded &&
        !(tensor->low <= tensor->high && tensor->low <= FLT_MAX && tensor->high >= -FLT_MAX))
        return "bounds with a finite number between them";
    switch (tensor->rule) {
    case RULE_TRAINED: return tensor->group < layout->group_count ? NULL : "a group that exists";
    case RULE_AVERAGED: return is_fraction(tensor->rate) ? NULL : "a rate from 0 to 1";
    case RULE_FOLLOWS:
        if (!can_follow(layout, tensor))
            return "a source of its own size and type that is neither a follower nor a ring";
        return is_fraction(tensor->rate) && tensor->period > 0 ? NULL
                                                               : "a rate from 0 to 1 and a positive period";
    case RULE_RING:
        return block && block % TENSOR_ALIGNMENT == 0 && tensor->count % block == 0
                   ? NULL
                   : "a size that is a whole number of blocks";
    case RULE_CONSTANT:
    case RULE_FIRST_TOWER:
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

static struct group_constants constants_of_options(const struct optimizer_settings *optimizer)
{
    bool has_betas = optimizer_has_betas(optimizer->kind);
    return (struct group_constants){.momentum = has_betas ? optimizer->betas[0] : optimizer->momentum,
                                    .beta2 = has_betas ? optimizer->betas[1] : optimizer->rmsprop_alpha,
                                    .epsilon = optimizer->epsilon,
                                    .dampening = optimizer->dampening,
                                    .nesterov = optimizer->kind == OPTIMIZER_NESTEROV,
                                    .centered = optimizer->rmsprop_centered,
                                    .trust_clip = optimizer->lamb_trust_clip};
}

/* What a group's own constants need and lack, in words for a message; NULL if nothing. */
static const char *constants_lack(const struct layout *layout, const struct group_constants *constants)
{
    if (!momentum_is_valid(layout, constants->momentum)) return "a momentum from 0 to below 1";
    if (!is_fraction(constants->beta2) || constants->beta2 == 1) return "a beta2 or alpha from 0 to below 1";
    if (!(constants->epsilon >= 0 && constants->epsilon <= FLT_MAX)) return "an epsilon that is not negative";
    if (!is_fraction(constants->dampening)) return "a dampening from 0 to 1";
    return constants->nesterov && constants->dampening > 0 ? "either nesterov or a dampening" : NULL;
}

static bool has_momentum(const struct layout *layout, const struct parameter_group *group)
{
    const struct step_table *table = group->momenta ? &layout->tables[group->momenta - 1] : NULL;
    return table ? table->runs > 1 || table->values[0] > 0 : group->constants.momentum > 0;
}

static bool settle_constants(struct layout *layout, struct error *err)
{
    layout->any_momentum = layout->any_dampening = layout->any_centered = false;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        struct parameter_group *group = &layout->groups[i];
        const char *lacks = group->has_constants ? constants_lack(layout, &group->constants) : NULL;
        if (lacks)
            return error_usage(err, "the optimizer cannot use group %u's constants; give it %s", i, lacks);
        if (!group->has_constants) group->constants = constants_of_options(&layout->optimizer);
        layout->any_momentum |= has_momentum(layout, group);
        layout->any_dampening |= has_momentum(layout, group) && group->constants.dampening > 0;
        layout->any_centered |= group->constants.centered;
    }
    return true;
}

/* Only a peer can get these wrong, since the options that they come from have been checked. */
static bool check_job(const struct layout *layout, struct error *err)
{
    bool valid = (unsigned)layout->optimizer.kind <= OPTIMIZER_LAMB &&
                 (layout->optimizer.ema == 0 || layout->optimizer.ema_every >= 1) &&
                 (unsigned)layout->optimizer.form <= MOMENTUM_INNER &&
                 (unsigned)layout->precision <= PRECISION_FP16 && (unsigned)layout->wire <= WIRE_BF16 &&
                 layout->wire_level <= (uint32_t)__builtin_ctz(MAX_TOWERS) && layout->towers >= 1 &&
                 layout->towers <= MAX_TOWERS && layout->epoch_steps >= 1 &&
                 layout->batch_bytes <= max_floats && layout->slice_bytes <= max_floats &&
                 layout->recomputed_batches <= MIN_OF(layout->total_steps, MAX_RECOMPUTED_BATCHES);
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
    digest = DIGEST_NUMBERS(digest ^ tables_digest(layout, UINT64_MAX), optimizer->lamb_max_norm,
                            optimizer->clip_norm, optimizer->ema, (double)optimizer->ema_every,
                            layout->weighted, layout->skips_unused);
    digest =
        DIGEST_NUMBERS(digest, layout->precision, layout->wire, layout->loss_scale,
                       layout->dynamic_loss_scale, (double)layout->batch, layout->towers, layout->eval_slices,
                       (double)layout->epoch_steps, (double)layout->total_steps, (double)layout->batch_bytes);
    if (layout->recomputed_batches) digest = DIGEST_NUMBERS(digest, layout->recomputed_batches);
    if (layout->slice_bytes) digest = DIGEST_NUMBERS(digest, (double)layout->slice_bytes);
    if (layout->wire == WIRE_BF16) digest = DIGEST_NUMBERS(digest, layout->wire_level);
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        const struct layout_tensor *tensor = &layout->tensors[i];
        digest = XXH3_64bits_withSeed(tensor->shape, tensor->rank * sizeof *tensor->shape, digest);
        digest = DIGEST_NUMBERS(digest_text(digest, tensor->name), tensor->rule, tensor->group, tensor->rate,
                                tensor->source, tensor->period, tensor->rounded, tensor->checkpoint_only);
        if (tensor->bounded) digest = DIGEST_NUMBERS(digest, tensor->low, tensor->high);
        /* Checkpoints record this digest, so a new field may enter it only where it is not at its default. */
        if (tensor->type != TENSOR_F32) digest = DIGEST_NUMBERS(digest, tensor->type);
        for (uint32_t k = 0; k < tensor->alias_count; k++) digest = digest_text(digest, tensor->aliases[k]);
    }
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct parameter_group *group = &layout->groups[i];
        digest = DIGEST_NUMBERS(digest, group->rate_factor, group->weight_decay, group->trust_ratio);
        const struct group_constants *own = &group->constants;
        digest =
            DIGEST_NUMBERS(digest, own->momentum, own->beta2, own->epsilon, own->dampening, own->nesterov,
                           own->centered, own->no_bias_correction, own->no_grad_averaging, own->trust_clip);
    }
    for (uint32_t i = 0; i < layout->metric_count; i++) {
        const struct metric *metric = &layout->metrics[i];
        digest =
            DIGEST_NUMBERS(digest_text(digest, metric->name), metric->phase, metric->reduction, metric->slot,
                           metric->weight_slot, metric->is_fraction, metric->is_score, metric->score_falls);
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
        check_names_differ(layout, err) && check_rules(layout, err) && tables_check(layout, err) &&
        settle_constants(layout, err) && metrics_check(layout->metrics, layout->metric_count, err) &&
        chunks_cut(layout, err)) {
        layout->digest = digest_of(layout);
        return layout;
    }
    layout_destroy(layout);
    return NULL;
}

void layout_destroy(struct layout *layout)
{
    if (!layout) return;
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        const struct layout_tensor *tensor = &layout->tensors[i];
        for (uint32_t k = 0; k < tensor->alias_count; k++) free((void *)tensor->aliases[k]);
        free((void *)tensor->aliases);
        free((void *)tensor->name);
    }
    for (uint32_t i = 0; i < layout->table_count; i++) step_table_free(&layout->tables[i]);
    free(layout->tables);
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

const struct metric *layout_score_metric(const struct layout *layout)
{
    for (uint32_t i = 0; i < layout->metric_count; i++)
        if (layout->metrics[i].is_score) return &layout->metrics[i];
    return metrics_find(layout->metrics, layout->metric_count, PHASE_EVALUATION, LOSS_METRIC);
}
