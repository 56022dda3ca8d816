/* Moves floats between a snapshot's chunks and whole tensors. Part 0 is the weights, part 1 + i slot i. */
#include "ps/run/state_tensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/optimizer/optimizer.h"
#include "ps/run/schedule.h"

#define MISSED_UPDATES_PREFIX OPTIMIZER_PREFIX "missed_updates."

enum { PREFIX_BYTES = 32 };

/* What one chunk holds of one tensor's part. next_segment walks them in order; start it with zeros. */
struct segment {
    uint32_t chunk;
    size_t first, count; /* Within the tensor. */
    float *values;
};

static bool next_segment(const struct plan *plan, const struct snapshot *snapshot,
                         const struct layout_tensor *tensor, uint32_t part, struct segment *segment)
{
    segment->first += segment->count;
    if (segment->first == tensor->count) return false;
    size_t offset = tensor->offset + segment->first;
    const struct chunk *chunk = &plan->layout->chunks[segment->chunk];
    for (; chunk->offset + chunk->count <= offset; chunk++) segment->chunk++;
    segment->count = MIN_OF(tensor->count - segment->first, chunk->offset + chunk->count - offset);
    segment->values =
        (float *)snapshot->chunks[segment->chunk]->data + part * chunk->count + (offset - chunk->offset);
    return true;
}

static bool has_part(const struct layout_tensor *tensor, uint32_t part)
{
    return part == 0 || tensor->rule == RULE_TRAINED;
}

static void format_prefix(const struct plan *plan, uint32_t part, char prefix[PREFIX_BYTES])
{
    prefix[0] = '\0';
    if (part > 0)
        snprintf(prefix, PREFIX_BYTES, OPTIMIZER_PREFIX "%s.", optimizer_slot_name(plan->layout, part - 1));
}

static void *missed_updates_in(const struct plan *plan, const struct snapshot *snapshot,
                               const struct layout_tensor *tensor, const struct segment *segment)
{
    return (char *)snapshot->chunks[segment->chunk]->data +
           missed_updates_offset(plan->layout, segment->chunk, (uint32_t)(tensor - plan->layout->tensors));
}

/* Only for the tensors that have missed any. */
static void add_missed_updates(struct safetensors_writer *writer, const struct plan *plan,
                               const struct snapshot *snapshot)
{
    static const uint64_t none = 0;
    for (const struct layout_tensor *tensor = plan->layout->tensors; tensor->rule != RULE_REPORT; tensor++) {
        struct segment first = {0};
        if (!has_part(tensor, 1) || !next_segment(plan, snapshot, tensor, 0, &first)) continue;
        const void *missed = missed_updates_in(plan, snapshot, tensor, &first);
        if (memcmp(missed, &none, sizeof none) == 0) continue;
        char name[sizeof MISSED_UPDATES_PREFIX + MAX_TENSOR_NAME_BYTES];
        snprintf(name, sizeof name, MISSED_UPDATES_PREFIX "%s", tensor->name);
        safetensors_declare(writer, name, "I64", 0, NULL);
        safetensors_append(writer, missed, sizeof none);
    }
}

void state_tensors_add(struct safetensors_writer *writer, const struct plan *plan,
                       const struct snapshot *snapshot, enum checkpoint_content content)
{
    weights_add_counters(writer, plan->model, &snapshot->progress.updates);
    for (uint32_t part = 0; part <= (content == WEIGHTS_ONLY ? 0 : optimizer_slots(plan->layout)); part++) {
        char prefix[PREFIX_BYTES];
        format_prefix(plan, part, prefix);
        for (const struct layout_tensor *tensor = plan->layout->tensors; tensor->rule != RULE_REPORT;
             tensor++) {
            if (!has_part(tensor, part) || (content == WEIGHTS_ONLY && tensor->checkpoint_only)) continue;
            char name[PREFIX_BYTES + MAX_TENSOR_NAME_BYTES];
            snprintf(name, sizeof name, "%s%s", prefix, tensor->name);
            safetensors_declare(writer, name, "F32", tensor->rank, tensor->shape);
            for (struct segment segment = {0}; next_segment(plan, snapshot, tensor, part, &segment);)
                safetensors_append(writer, segment.values, segment.count * sizeof(float));
        }
    }
    if (content == WITH_OPTIMIZER_STATE && optimizer_counts_updates(plan->layout))
        add_missed_updates(writer, plan, snapshot);
}

struct snapshot *zeroed_snapshot(const struct plan *plan, struct error *err)
{
    struct snapshot *snapshot = snapshot_create(plan->layout->chunk_count);
    for (uint32_t i = 0; snapshot && i < plan->layout->chunk_count; i++) {
        size_t bytes = chunk_state_bytes(plan->layout, i);
        snapshot->chunks[i] = buffer_create(bytes);
        if (snapshot->chunks[i]) {
            memset(snapshot->chunks[i]->data, 0, bytes);
        } else {
            snapshot_destroy(snapshot);
            snapshot = NULL;
        }
    }
    if (!snapshot)
        error_fail(err, "no memory for the weights and the optimizer's state; give the chief more");
    return snapshot;
}

static const struct file_tensor *find_part(const struct checkpoint *checkpoint, const struct plan *plan,
                                           const struct layout_tensor *tensor, uint32_t part)
{
    char name[PREFIX_BYTES + MAX_TENSOR_NAME_BYTES];
    format_prefix(plan, part, name);
    copy_text(name + strlen(name), MAX_TENSOR_NAME_BYTES, tensor->name);
    const struct file_tensor *found = tensor_file_find(checkpoint->file, name);
    return found && found->type == ELEMENT_F32 && found->count == tensor->count ? found : NULL;
}

/* Returns how many tensors had this part in the file. */
static int restore_part(const struct checkpoint *checkpoint, const struct plan *plan, uint32_t part,
                        struct snapshot *snapshot)
{
    int restored = 0;
    for (const struct layout_tensor *tensor = plan->layout->tensors; tensor->rule != RULE_REPORT; tensor++) {
        const struct file_tensor *found =
            has_part(tensor, part) ? find_part(checkpoint, plan, tensor, part) : NULL;
        restored += found != NULL;
        for (struct segment segment = {0}; found && next_segment(plan, snapshot, tensor, part, &segment);)
            file_tensor_read(found, segment.first, segment.count, segment.values);
    }
    return restored;
}

/* A tensor whose moments the file lacks was frozen, and has missed every update so far. */
static void restore_missed_updates(const struct checkpoint *checkpoint, const struct plan *plan,
                                   struct snapshot *snapshot)
{
    for (const struct layout_tensor *tensor = plan->layout->tensors; tensor->rule != RULE_REPORT; tensor++) {
        if (!has_part(tensor, 1)) continue;
        char name[sizeof MISSED_UPDATES_PREFIX + MAX_TENSOR_NAME_BYTES];
        snprintf(name, sizeof name, MISSED_UPDATES_PREFIX "%s", tensor->name);
        const struct file_tensor *stated = tensor_file_find(checkpoint->file, name);
        uint64_t missed = find_part(checkpoint, plan, tensor, 1) ? 0 : snapshot->progress.updates;
        if (stated && stated->bytes == sizeof missed) memcpy(&missed, stated->data, sizeof missed);
        missed = MIN_OF(missed, snapshot->progress.updates);
        for (struct segment segment = {0}; next_segment(plan, snapshot, tensor, 0, &segment);)
            memcpy(missed_updates_in(plan, snapshot, tensor, &segment), &missed, sizeof missed);
    }
}

/* A finished job's model can stand in for its checkpoint, though it is a backbone alone. */
static int needed_tensors(const struct checkpoint *checkpoint, const struct plan *plan)
{
    bool stands_in = checkpoint->job.objective.kind == plan->job.objective.kind &&
                     !tensor_file_find(checkpoint->file, MOCO_PREFIX "queue") &&
                     schedule_finished(plan->layout, &checkpoint->progress);
    int needed = 0;
    for (const struct layout_tensor *tensor = plan->layout->tensors; tensor->rule != RULE_REPORT; tensor++)
        needed += !(stands_in && tensor->checkpoint_only);
    return needed;
}

struct description {
    char text[160];
};

static struct description describe_tensors(const struct job *job)
{
    struct description result;
    const struct objective_settings *moco = &job->objective;
    if (moco->kind == OBJECTIVE_MOCO)
        snprintf(result.text, sizeof result.text, "%.64s, %s projection, a queue of %" PRId64,
                 job->model.name, moco->projection == PROJECTION_MLP ? "mlp" : "linear", moco->queue_size);
    else
        snprintf(result.text, sizeof result.text, "%.64s, %" PRId64 " classes", job->model.name,
                 job->model.num_classes);
    return result;
}

struct snapshot *checkpoint_restore(const struct checkpoint *checkpoint, const struct plan *plan,
                                    struct error *err)
{
    struct snapshot *snapshot = zeroed_snapshot(plan, err);
    if (!snapshot) return NULL;
    if (strcmp(checkpoint->job.model.name, plan->job.model.name) != 0 ||
        restore_part(checkpoint, plan, 0, snapshot) < needed_tensors(checkpoint, plan)) {
        error_usage(err,
                    "its tensors (%s) do not fit the job's (%s); choose another --dir, or start again with "
                    "--overwrite",
                    describe_tensors(&checkpoint->job).text, describe_tensors(&plan->job).text);
        snapshot_destroy(snapshot);
        return NULL;
    }
    snapshot->progress = checkpoint->progress;
    int with_state = 0;
    for (uint32_t slot = 0; slot < optimizer_slots(plan->layout); slot++)
        with_state += restore_part(checkpoint, plan, 1 + slot, snapshot);
    if (with_state == 0 && !schedule_finished(plan->layout, &snapshot->progress)) {
        log_warning("the checkpoint has no state for this optimizer, which starts from zero");
        snapshot->progress.updates = 0;
    }
    if (optimizer_counts_updates(plan->layout)) restore_missed_updates(checkpoint, plan, snapshot);
    return snapshot;
}
