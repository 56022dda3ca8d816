#include "cli/supervisor/relay.h"

#include <xxhash.h>

#include "common/util.h"

void relay_quote(const char *speaker, enum log_level level, const char *text)
{
    log_set_name(speaker);
    log_line(level, "%s", text);
    log_set_name("belfry");
}

void relay_show(struct relay *relay, const char *speaker, enum log_level level, const char *text)
{
    struct relay_entry entry = {.text_hash = XXH3_64bits(text, strlen(text)),
                                .speaker_hash = XXH3_64bits(speaker, strlen(speaker))};
    for (uint64_t i = 0; i < MIN_OF(relay->shown, RELAY_MEMORY); i++)
        if (relay->recent[i].text_hash == entry.text_hash &&
            relay->recent[i].speaker_hash != entry.speaker_hash)
            return;
    relay->recent[relay->shown++ % RELAY_MEMORY] = entry;
    relay_quote(speaker, level, text);
}
