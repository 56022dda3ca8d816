/* How a job differs from the one that wrote a checkpoint. */
#include <inttypes.h>

#include "common/util.h"
#include "ps/optimizer/learning_rate.h"
#include "ps/run/checkpoint.h"
#include "ps/run/schedule.h"

static void list_count(char *list, size_t capacity, const char *split, const char *samples, uint64_t old,
                       uint64_t new)
{
    if (old != new)
        append_text(list, capacity, "%s%s %s %" PRIu64 " -> %" PRIu64, *list ? ", " : "", split, samples, old,
                    new);
}

static void list_job_changes(const struct checkpoint *checkpoint, const struct settled_job *settled,
                             char *list, size_t capacity)
{
    struct job old = checkpoint->job;
    if (checkpoint->total_steps == settled->layout->total_steps || tables_give_rates(settled->layout) ||
        !rate_depends_on_length(&settled->job.training.schedule)) {
        old.training.epochs = settled->job.training.epochs;
        old.training.steps = settled->job.training.steps;
    }
    job_list_changes(&old, &settled->job, list, capacity);
    if (checkpoint->tables != tables_digest(settled->layout, checkpoint->progress.step))
        append_text(list, capacity, "%sother learning rates or momenta in the steps so far",
                    *list ? ", " : "");
}

static void list_changes(const struct checkpoint *checkpoint, const struct settled_job *settled,
                         bool unbriefed, char *list, size_t capacity)
{
    const struct task *task = settled->task;
    const struct dataset_info *old = &checkpoint->data, *new = &settled->data;
    list[0] = '\0';
    if (checkpoint->job.brought == settled->job.brought) {
        char details[CHANGE_LIST_BYTES] = "";
        if (!task->list_data_changes || !task->list_data_changes(checkpoint, settled, unbriefed, details)) {
            list_count(list, capacity, "training", task->samples, old->train_samples, new->train_samples);
            list_count(list, capacity, "validation", task->samples, old->val_samples, new->val_samples);
        }
        if (!list[0] && !details[0] && old->fingerprint != new->fingerprint)
            snprintf(details, sizeof details, "fingerprint %" PRIx64 " -> %" PRIx64, old->fingerprint,
                     new->fingerprint);
        append_text(list, capacity, "%s%s", *list && details[0] ? ", " : "", details);
    }
    list_job_changes(checkpoint, settled, list, capacity);
}

void checkpoint_list_changes(const struct checkpoint *checkpoint, const struct settled_job *settled,
                             char *list, size_t capacity)
{
    list_changes(checkpoint, settled, false, list, capacity);
}

void checkpoint_list_changes_of_copy(const struct checkpoint *checkpoint, const struct settled_job *settled,
                                     char *list, size_t capacity)
{
    list_changes(checkpoint, settled, true, list, capacity);
}

bool checkpoint_has_same_data(const struct checkpoint *checkpoint, const struct settled_job *settled)
{
    char details[CHANGE_LIST_BYTES] = "";
    if (settled->task->list_data_changes)
        settled->task->list_data_changes(checkpoint, settled, false, details);
    return !details[0] && checkpoint->data.fingerprint == settled->data.fingerprint &&
           checkpoint->data.train_samples == settled->data.train_samples &&
           checkpoint->data.val_samples == settled->data.val_samples;
}

bool checkpoint_is_of_job(const struct checkpoint *checkpoint, const struct settled_job *settled)
{
    char changes[CHANGE_LIST_BYTES];
    checkpoint_list_changes(checkpoint, settled, changes, sizeof changes);
    return !changes[0];
}
