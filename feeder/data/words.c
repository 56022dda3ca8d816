#include "feeder/data/words.h"

#include <ctype.h>

#include "common/util.h"
#include "feeder/data/text.h"

/* This runs several times for each row of a table, so it passes over most words by their first letter. */
static bool is_among(const char *word, size_t length, const char *words)
{
    for (const char *at = words; length > 0 && *at; at += *at == ' ') {
        const char *start = at;
        while (*at && *at != ' ') at++;
        if ((size_t)(at - start) == length && (*start | 0x20) == (*word | 0x20) &&
            strncasecmp(word, start, length) == 0)
            return true;
    }
    return false;
}

bool is_one_of(const char *name, const char *words)
{
    return is_among(name, strlen(name), words);
}

bool is_listed(const char *name, const char *flag)
{
    if (!flag[0]) return false;
    struct path one = text_normalise(name, TEXT_COMPOSED), all = text_normalise(flag, TEXT_COMPOSED);
    size_t length = strlen(one.text);
    for (const char *at = all.text; length > 0 && at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        if (strncasecmp(at, one.text, length) == 0 && (!at[length] || at[length] == ',')) return true;
    return false;
}

/* The length of the run of letters at the start. A capital after a small letter begins another word. */
static size_t word_length(const char *name)
{
    size_t length = 0;
    while (isalpha((unsigned char)name[length]) &&
           !(length > 0 && islower((unsigned char)name[length - 1]) && isupper((unsigned char)name[length])))
        length++;
    return length;
}

bool has_word(const char *name, const char *words)
{
    for (size_t length; *name; name += MAX_OF(length, 1))
        if (is_among(name, length = word_length(name), words)) return true;
    return false;
}

static _Thread_local bool knows_later_words = true;

void split_hints_know_later_words(bool known)
{
    knows_later_words = known;
}

static enum split_hint word_hint(const char *word, size_t length)
{
    if (length < strlen("val")) return HINT_NONE;
    if (is_among(word, length, "train training trainval trainset")) return HINT_TRAIN;
    if (is_among(word, length, "val valid validation valset dev")) return HINT_VAL;
    if (knows_later_words && is_among(word, length, "validate")) return HINT_VAL;
    return is_among(word, length, "test testing testset holdout") ? HINT_TEST : HINT_NONE;
}

enum split_hint split_hint_within(const char *name)
{
    enum split_hint last = strcasestr(name, "t10k") ? HINT_TEST : HINT_NONE;
    /* The last word decides, since a data set's own name comes first. */
    for (size_t length; *name; name += MAX_OF(length, 1)) {
        enum split_hint hint = word_hint(name, length = word_length(name));
        if (hint != HINT_NONE) last = hint;
    }
    return last;
}

enum split_hint split_hint_exact(const char *name)
{
    return word_hint(name, strlen(name));
}

enum split_hint split_hint_of_path(const char *path)
{
    size_t length;
    for (const char *at = path; at[length = strcspn(at, "/\\")]; at += length + 1)
        if (word_hint(at, length) != HINT_NONE) return word_hint(at, length);
    return split_hint_within(path);
}

struct path without_split_words(const char *name)
{
    struct path rest = {""};
    for (size_t length; *name; name += length) {
        length = MAX_OF(word_length(name), 1);
        if (word_hint(name, length) == HINT_NONE)
            append_text(rest.text, sizeof rest.text, "%.*s", (int)length, name);
    }
    return rest;
}

const char *split_hint_name(enum split_hint hint)
{
    static const char *const names[HINT_COUNT] = {"", "train", "val", "test"};
    return names[hint];
}
