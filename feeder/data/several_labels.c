#include "feeder/data/several_labels.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/util.h"
#include "feeder/data/text.h"

static bool is_list_of_values(const char *name)
{
    if (name[0] == '[' && strchr(name, ',') && has_suffix(name, "]")) return true;
    size_t first = strspn(name, "0123456789");
    return first > 0 && name[first] && !name[strspn(name, "0123456789 \t,;|")];
}

/* For one separator: the labels, and in how many places each of their parts stands. */
struct vocabulary {
    const char *separator;
    struct string_map labels, parts;
};

static bool learn(struct vocabulary *words, const char *name, struct error *err)
{
    struct path copy = path_join("", name);
    bool ok = string_map_add(&words->labels, name, 0, err);
    for (char *rest = copy.text, *part; ok && (part = strsep(&rest, words->separator));) {
        part = text_trim(part);
        ok = string_map_add(&words->parts, part, 0, err);
        int64_t *uses = string_map_find(&words->parts, part);
        if (uses) ++*uses;
    }
    return ok;
}

/* Whether every part is a label by itself. With `expected`, it is enough that the parts recur and that the
 * name less its first or last part is a label. */
static bool is_combination(const struct vocabulary *words, const char *name, bool expected)
{
    struct path copy = path_join("", name), head = copy,
                tail = path_join("", strchr(name, words->separator[0]) + 1);
    *strrchr(head.text, words->separator[0]) = '\0';
    bool alone = true, recur = true;
    for (char *rest = copy.text, *part; (part = strsep(&rest, words->separator));) {
        part = text_trim(part);
        alone &= string_map_find(&words->labels, part) != NULL;
        const int64_t *uses = string_map_find(&words->parts, part);
        recur &= uses && *uses > 1;
    }
    return alone || (expected && recur &&
                     (string_map_find(&words->labels, text_trim(head.text)) ||
                      string_map_find(&words->labels, text_trim(tail.text))));
}

static bool check_separator(const struct sample_set *set, const char *separator, bool expected,
                            struct error *err)
{
    struct vocabulary words = {.separator = separator};
    const struct label *example = NULL;
    size_t with_separator = 0, combinations = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < set->label_count; i++)
        ok = !set->labels[i].name || learn(&words, set->labels[i].name, err);
    for (size_t i = set->label_count; ok && i-- > 0;) {
        const struct label *label = &set->labels[i];
        if (!label->name || !strchr(label->name, separator[0])) continue;
        with_separator++;
        if (!is_combination(&words, label->name, expected)) continue;
        combinations++;
        example = label;
    }
    string_map_free(&words.labels);
    string_map_free(&words.parts);
    /* One "orange juice" among many names of two words is chance. */
    if (!example || (expected ? 4 : 2) * combinations < with_separator) return ok;
    (void)refuse_several_labels(err, "%s has \"%s\"", example->origin, example->name);
    return error_usage(err, "%s, or if such names are classes, list them with --classes FILE", err->message);
}

bool check_single_labels(const struct sample_set *set, const char *heading, bool trust_names,
                         struct error *err)
{
    for (size_t i = 0; i < set->label_count; i++) {
        const struct label *label = &set->labels[i];
        if (label->name && is_list_of_values(label->name))
            return refuse_several_labels(err, "%s has \"%s\"", label->origin, label->name);
    }
    return trust_names || (check_separator(set, "|", true, err) && check_separator(set, ";", true, err) &&
                           check_separator(set, ",", true, err) &&
                           check_separator(set, " ", has_word(heading, "labels tags classes"), err));
}

bool check_one_label_each(const struct sample_set *set, size_t first, const char *table, struct error *err)
{
    /* A hash table of samples, counted from 1. A part of the hash spares most looks at their names. */
    size_t size = 2 * (set->count - first) + 1;
    struct {
        uint32_t sample, hash;
    } *slots = calloc(size, sizeof *slots);
    bool ok = slots || error_fail(err, "no memory for %s; free some memory", table);
    for (size_t i = first; ok && i < set->count; i++) {
        const char *name = set->text + set->samples[i].name;
        uint64_t hash = XXH3_64bits(name, strlen(name));
        size_t at = hash % size;
        while (slots[at].sample && (slots[at].hash != hash >> 32 ||
                                    strcmp(set->text + set->samples[slots[at].sample - 1].name, name) != 0))
            at = (at + 1) % size;
        if (!slots[at].sample) {
            slots[at].sample = (uint32_t)i + 1;
            slots[at].hash = (uint32_t)(hash >> 32);
        }
        const struct label *one = &set->labels[set->samples[slots[at].sample - 1].label],
                           *other = &set->labels[set->samples[i].label];
        if (one != other && !(one->name && other->name && strcmp(one->name, other->name) == 0))
            ok = refuse_several_labels(err, "%s names %s twice, in different classes", table, name);
    }
    free(slots);
    return ok;
}
