#include "common/suggest.h"

#include <ctype.h>

#include "common/util.h"

enum { MAX_COMPARED = 64 };

static int folded(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

/* Insertions, deletions, changes and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t rows, const char *b, size_t columns)
{
    size_t cost[MAX_COMPARED + 1][MAX_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) cost[i][0] = i;
    for (size_t j = 0; j <= columns; j++) cost[0][j] = j;
    for (size_t i = 1; i <= rows; i++) {
        for (size_t j = 1; j <= columns; j++) {
            size_t best = MIN_OF(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN_OF(best, cost[i - 1][j - 1] + (folded(a[i - 1]) != folded(b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN_OF(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t typed_length = strnlen(suggestion->typed, MAX_COMPARED);
    size_t known_length = strnlen(known, MAX_COMPARED);
    size_t distance = edit_distance(suggestion->typed, typed_length, known, known_length);
    size_t allowed = MAX_OF(typed_length, known_length) / 3 + 1;
    /* A part of a name, as in "classes" for "num-classes", is as good as the worst slip that is allowed. */
    if (distance > allowed && typed_length >= 3 && strcasestr(known, suggestion->typed)) distance = allowed;
    if (distance > allowed || (suggestion->nearest && distance >= suggestion->distance)) return;
    suggestion->nearest = known;
    suggestion->distance = distance;
}
