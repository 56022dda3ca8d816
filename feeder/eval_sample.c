#include "feeder/eval_sample.h"

#include <stdlib.h>

#include "feeder/identity.h"

bool eval_sample_put_first(struct split_index *split, size_t count, struct error *err)
{
    size_t all = split->count;
    if (!split->set || count == 0 || count >= all) return true;
    struct keyed_sample *by_class = malloc(all * sizeof *by_class);
    uint32_t *picks = malloc(all * sizeof *picks);
    bool ok = (by_class && picks) || error_fail(err, "no memory to sample %zu images; free some memory", all);
    for (size_t i = 0; ok && i < all; i++)
        by_class[i] = (struct keyed_sample){(uint64_t)(split_sample(split, i)->label + 1),
                                            (uint32_t)split_place(split, i)};
    ok = ok && keyed_samples_sort(by_class, all, err);
    for (size_t i = 0, taken = 0, passed = count; ok && i < all; i++) {
        bool takes = taken < count && i == (2 * taken + 1) * all / (2 * count);
        picks[takes ? taken++ : passed++] = by_class[i].index;
    }
    free(by_class);
    free(ok ? split->picks : picks);
    if (ok) split->picks = picks;
    return ok;
}
