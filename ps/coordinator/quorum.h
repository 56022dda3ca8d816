/* quorum.h: when enough of a council's servers are together that no other part of it can be. Pure. */
#pragma once
#include "common/net/wire.h"

/* The memo's last council, which is the present one. NULL if it has none. */
static inline const Wire__Council *present_council_of(const Wire__Memo *memo)
{
    return memo->n_councils ? memo->councils[memo->n_councils - 1] : NULL;
}

/* More than half of the servers, or half of them with the heir. `is_with` says who is there. */
static inline bool is_quorum(const uint64_t *servers, size_t count, uint64_t heir,
                             bool (*is_with)(const void *context, uint64_t identity), const void *context)
{
    size_t votes = 0;
    for (size_t i = 0; i < count; i++)
        if (is_with(context, servers[i])) votes += servers[i] == heir ? 3 : 2;
    return votes > count;
}
