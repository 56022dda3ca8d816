/* suggest.h: the known name that a mistyped one was probably meant to be. */
#pragma once
#include <stddef.h>

/* Start as {.typed = name}, offer every known name, then read `nearest`. Borrows all strings. */
struct suggestion {
    const char *typed;
    const char *nearest; /* NULL while no name has come close. */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *known);
