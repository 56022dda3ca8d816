#include "cli/supervisor/relay.h"

#include <xxhash.h>

#include "common/util.h"

static bool skip_prefix(const char **text, const char *prefix)
{
    bool found = has_prefix(*text, prefix);
    if (found) *text += strlen(prefix);
    return found;
}

struct relay_line relay_parse(const char *speaker, const char *line)
{
    const char *text = line;
    /* A process that cannot parse its options does not know its name yet. */
    bool named = skip_prefix(&text, speaker) || skip_prefix(&text, "belfry");
    if (!named || !skip_prefix(&text, ": ")) return (struct relay_line){.foreign = true, .text = line};
    enum log_level level = LOG_INFO;
    if (skip_prefix(&text, "warning: "))
        level = LOG_WARNING;
    else if (skip_prefix(&text, "error: "))
        level = LOG_ERROR;
    return (struct relay_line){.level = level, .text = text};
}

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
