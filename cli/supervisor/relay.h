/* relay.h: merges the children's logs into one. A line that several children log is shown once. */
#pragma once
#include <stdint.h>

#include "common/log.h"

enum { RELAY_MEMORY = 256 };

/* Starts zeroed. */
struct relay {
    struct relay_entry {
        uint64_t text_hash, speaker_hash;
    } recent[RELAY_MEMORY];
    uint64_t shown;
};

/* Logs the text under the speaker's name, unless another speaker has just said it. */
void relay_show(struct relay *relay, const char *speaker, enum log_level level, const char *text);

/* Logs the text under the speaker's name. */
void relay_quote(const char *speaker, enum log_level level, const char *text);
