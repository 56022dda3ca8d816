#include "feeder/hold_out.h"

#include <stdlib.h>

#include "common/random.h"
#include "common/util.h"

/* One for each class, after one for NO_LABEL. */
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

static bool no_memory(const struct sample_set *set, struct error *err)
{
    return error_fail(err, "no memory to split %zu images; free some memory", set->count);
}

/* One pass over the samples, which are in a random order with copies side by side. The first copy in the
 * index stands for all. */
static bool take(const struct hold_out_request *request, const struct keyed_sample *order,
                 struct stratum *strata, bool only_held_before, bool *held, struct error *err)
{
    for (size_t first = 0, end = 0; first < request->set->count; first = end) {
        while (end < request->set->count && order[end].key == order[first].key) end++;
        struct stratum *stratum = &strata[request->set->samples[order[first].index].label + 1];
        bool fits = stratum->wanted > 0 && !held[order[first].index], held_before = false;
        for (size_t i = first; fits && i < end; i++) {
            enum exposure exposure;
            if (!request->exposure(request->context, order[i].index, !only_held_before, &exposure, err))
                return false;
            fits = exposure != EXPOSURE_TRAINED;
            held_before |= exposure == EXPOSURE_HELD_OUT;
        }
        if (!fits || (only_held_before && !held_before)) continue;
        stratum->wanted--;
        for (size_t i = first; i < end; i++) held[order[i].index] = true;
    }
    return true;
}

bool hold_out_draw(const struct hold_out_request *request, bool *held, struct error *err)
{
    const struct sample_set *set = request->set;
    struct stratum *strata = calloc(request->class_count + 1, sizeof *strata);
    struct keyed_sample *order = malloc((set->count + 1) * sizeof *order);
    bool ok = (strata && order) || no_memory(set, err);
    /* random_at is one-to-one, so only copies get the same place in the order. */
    uint64_t shuffle = random_stream(request->seed, RANDOM_VAL_SPLIT, 0, 0).key;
    for (size_t i = 0; ok && i < set->count; i++)
        order[i] = (struct keyed_sample){random_at(shuffle, request->identities[i].keys[request->level]),
                                         (uint32_t)i};
    ok = ok && keyed_samples_sort(order, set->count, err);
    for (size_t i = 0; ok && i < set->count; i++)
        strata[set->samples[order[i].index].label + 1].left += i == 0 || order[i].key != order[i - 1].key;
    if (ok) choose_shares(strata, request->class_count + 1, request->fraction);
    ok =
        ok && take(request, order, strata, true, held, err) && take(request, order, strata, false, held, err);
    free(order);
    free(strata);
    return ok;
}

bool hold_out_draw_first(const struct hold_out_request *request, bool *held, size_t *count, struct error *err)
{
    const struct sample_set *set = request->set;
    struct stratum *strata = calloc(request->class_count + 1, sizeof *strata);
    if (!strata) return no_memory(set, err);
    for (size_t i = 0; i < set->count; i++) strata[set->samples[i].label + 1].left++;
    *count = choose_shares(strata, request->class_count + 1, request->fraction);
    struct random random = random_stream(request->seed, RANDOM_VAL_SPLIT, 0, 0);
    for (size_t i = 0; held && i < set->count; i++) {
        struct stratum *stratum = &strata[set->samples[i].label + 1];
        held[i] = random_below(&random, stratum->left--) < stratum->wanted;
        stratum->wanted -= held[i];
    }
    free(strata);
    return true;
}
