/* relay.h: merges children's logs into one, in which several that say the same are heard once. */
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

struct relay_line {
    enum log_level level;
    bool foreign;     /* Not from log.h: a library's or a sanitizer's own words. */
    const char *text; /* Points into the line. */
};

struct relay_line relay_parse(const char *speaker, const char *line);

/* Logs the text under the speaker's name, unless another speaker has just said it. */
void relay_show(struct relay *relay, const char *speaker, enum log_level level, const char *text);

/* Logs the text under the speaker's name. */
void relay_quote(const char *speaker, enum log_level level, const char *text);
