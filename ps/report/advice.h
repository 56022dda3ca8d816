/* advice.h: notices when the devices mostly wait, and says once for what, and what to add. */
#pragma once
#include <stddef.h>

#include "ps/run/records.h"

/* Zeros make a fresh one. */
struct advisor {
    struct time_split window;
    uint64_t steps;
    unsigned said;
};

/* Returns NULL, or a line for the log in `text`. */
const char *advisor_note(struct advisor *advisor, const struct step_record *record, char *text,
                         size_t capacity);
