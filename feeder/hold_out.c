/* A validation split drawn from the training images, class by class. */
#include <stdlib.h>

#include "common/random.h"
#include "common/util.h"
#include "feeder/dataset.h"

struct stratum {
    size_t left, wanted;
};

/* Rounds each class's share up or down so that the total is right too. Every class keeps a training image. */
static size_t choose_shares(struct stratum *strata, size_t count, double fraction)
{
    size_t seen = 0, taken = 0;
    for (struct stratum *s = strata; s < strata + count; s++) {
        if (s->left == 0) continue;
        seen += s->left;
        size_t least = (size_t)(fraction * (double)s->left + 1e-9);
        bool behind = (double)(taken + least) + 0.5 <= fraction * (double)seen &&
                      (double)least + 1e-9 < fraction * (double)s->left;
        s->wanted = MIN_OF(least + behind, s->left - 1);
        taken += s->wanted;
    }
    return taken;
}

bool dataset_hold_out(struct dataset *dataset, size_t class_count, double fraction, const struct job *job,
                      struct error *err)
{
    const struct sample_set *set = &dataset->sets[SPLIT_TRAIN];
    struct stratum *strata = calloc(class_count + 1, sizeof *strata); /* The first is for NO_LABEL. */
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset->splits[split] =
            (struct split_index){.set = set, .picks = calloc(set->count, sizeof(uint32_t))};
    bool ok = (strata && dataset->splits[SPLIT_TRAIN].picks && dataset->splits[SPLIT_VAL].picks) ||
              error_fail(err, "no memory to split %zu images; free some memory", set->count);
    for (size_t i = 0; ok && i < set->count; i++) strata[set->samples[i].label + 1].left++;
    if (ok && choose_shares(strata, class_count + 1, fraction) == 0 && job->data.val_split > 0)
        ok = error_usage(
            err, "--val-split %g holds out none of the %zu images in %zu classes; raise it, or give --val",
            job->data.val_split, set->count, class_count);
    struct random random = random_stream((uint64_t)job->training.seed, RANDOM_VAL_SPLIT, 0, 0);
    for (size_t i = 0; ok && i < set->count; i++) {
        struct stratum *stratum = &strata[set->samples[i].label + 1];
        bool held = random_below(&random, stratum->left--) < stratum->wanted;
        stratum->wanted -= held;
        struct split_index *split = &dataset->splits[held ? SPLIT_VAL : SPLIT_TRAIN];
        split->picks[split->count++] = (uint32_t)i;
    }
    free(strata);
    return ok;
}
