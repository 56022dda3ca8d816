#include "feeder/data/classes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/utf8.h"
#include "common/util.h"
#include "feeder/data/class_lists.h"
#include "feeder/data/table/columns.h"
#include "feeder/data/text.h"

struct decimal {
    char text[24];
};

static struct decimal decimal(int64_t number)
{
    struct decimal result;
    snprintf(result.text, sizeof result.text, "%" PRId64, number);
    return result;
}

/* Names are compared in one Unicode form, since macOS writes accents in another than most. */
static const int64_t *find_name(const struct string_map *map, const char *name)
{
    return string_map_find(map, text_normalise(name, TEXT_COMPOSED).text);
}

static bool add_name(struct string_map *map, const char *name, size_t value, struct error *err)
{
    return string_map_add(map, text_normalise(name, TEXT_COMPOSED).text, (int64_t)value, err);
}

static bool give_name(struct label *label, const char *name, struct error *err)
{
    label->name = strdup(name);
    return label->name || error_fail(err, "no memory for class names; free some memory");
}

static bool out_of_range(const struct label *label, int64_t first, size_t count, struct error *err)
{
    bool one_past = first == 0 && label->number == (int64_t)count;
    return error_usage(
        err, "%s: label %" PRId64 " is out of range for %zu classes counted from %" PRId64 "; correct it%s",
        label->origin, label->number + first, count, first,
        one_past ? ", or give --first-label 1 if the labels count from 1" : " or the number of classes");
}

static bool has_number(const struct sample_set *set, int64_t number)
{
    for (size_t i = 0; i < set->label_count; i++)
        if (set->labels[i].number == number) return true;
    return false;
}

static bool is_numbered(const struct sample_set *set)
{
    return !has_number(set, NO_NUMBER);
}

/* Among names, such as the characters 0-9 and A-Z, a number is one more name. A lone word among numbers is
 * more likely a missing value or a slip. */
static bool make_all_names(struct sample_set *set, bool names_given, struct error *err)
{
    const struct label *named = NULL, *numbered = NULL;
    size_t names = 0;
    for (size_t i = 0; i < set->label_count; i++) {
        struct label *label = &set->labels[i];
        names += label->name != NULL;
        *(label->name ? &named : &numbered) = label;
        if (!label->name && !give_name(label, decimal(label->number).text, err)) return false;
        label->number = NO_NUMBER;
    }
    if (!named || !numbered || names_given) return true;
    if (names == 1 && set->label_count > 2 && !set->trusts_labels)
        return error_usage(err,
                           "%s: \"%s\" is the only label that is no number; correct it, or if it is a class, "
                           "list the classes with --classes FILE",
                           named->origin, named->name);
    log_warning("labels are both numbers (%s, %s) and names (%s, %s); all are taken as names", numbered->name,
                numbered->origin, named->name, named->origin);
    return true;
}

/* Afterwards either all labels have a number, counted from 0, or none has. */
static bool normalise(struct sample_set *set, int64_t first, bool names_given, struct error *err)
{
    if (!is_numbered(set)) return make_all_names(set, names_given, err);
    const struct names *names = &set->class_names;
    for (size_t i = 0; i < set->label_count; i++) {
        struct label *label = &set->labels[i];
        if (label->number < first)
            return error_usage(err,
                               "%s: label 0 is out of range for classes counted from 1; give --first-label 0",
                               label->origin);
        label->number -= first;
        if (label->name || names->count == 0) continue;
        if ((size_t)label->number >= names->count) {
            if (names_given) continue;
            return out_of_range(label, first, names->count, err);
        }
        if (!give_name(label, names->items[label->number], err)) return false;
    }
    return true;
}

static size_t numbers_used(const struct sample_set *set)
{
    int64_t greatest = -1;
    for (size_t i = 0; i < set->label_count; i++) greatest = MAX_OF(greatest, set->labels[i].number);
    return (size_t)(greatest + 1);
}

static bool list_by_number(struct names *classes, const struct sample_set *set, size_t count,
                           struct error *err)
{
    const char **names = calloc(count + 1, sizeof *names);
    if (!names) return error_fail(err, "no memory for %zu classes; free some memory", count);
    for (size_t i = 0; i < MIN_OF(count, set->class_names.count); i++) names[i] = set->class_names.items[i];
    for (size_t i = set->label_count; i-- > 0;)
        if ((size_t)set->labels[i].number < count) names[set->labels[i].number] = set->labels[i].name;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = names_add(classes, names[i] ? names[i] : decimal((int64_t)i).text, err);
    free(names);
    return ok;
}

static bool list_by_name(struct names *classes, const struct sample_set *set, bool even_empty,
                         struct error *err)
{
    struct string_map seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < set->label_count; i++) {
        const char *name = set->labels[i].name;
        if (set->labels[i].samples == 0 && !even_empty) {
            log_warning("%s has no images, so it is not a class", set->labels[i].origin);
            continue;
        }
        ok = find_name(&seen, name) || (add_name(&seen, name, 0, err) && names_add(classes, name, err));
    }
    string_map_free(&seen);
    names_sort(classes);
    return ok;
}

/* Refuses "cat" beside "Cat", "cat " or "cat.". Single letters may well differ by case alone. */
static bool check_spelling(const struct names *classes, struct error *err)
{
    struct string_map seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < classes->count; i++) {
        struct path folded = text_normalise(classes->items[i], TEXT_FOLDED);
        for (size_t end = strlen(folded.text); end > 0 && strchr(" .,;", folded.text[end - 1]);)
            folded.text[--end] = '\0';
        const char *key = text_plain_spaces(text_trim(folded.text));
        uint32_t letter;
        if (!key[0] || !key[utf8_read(key, &letter)]) continue;
        const int64_t *twin = string_map_find(&seen, key);
        ok =
            twin
                ? error_usage(
                      err,
                      "the classes \"%s\" and \"%s\" differ only in case, spacing or punctuation; spell them "
                      "alike, or if they are two, "
                      "list all classes, in quotes, with --classes FILE",
                      classes->items[*twin], classes->items[i])
                : string_map_add(&seen, key, (int64_t)i, err);
    }
    string_map_free(&seen);
    return ok;
}

static bool list_from_training(struct names *classes, const struct sample_set *train,
                               const struct sample_set *val, uint32_t outputs, struct error *err)
{
    if (!is_numbered(train))
        return list_by_name(classes, train, false, err) &&
               (train->trusts_labels || check_spelling(classes, err));
    size_t count = MAX_OF(numbers_used(train), train->class_names.count);
    /* A class that only validation has is a mistake, unless --num-classes allows for it. */
    if (outputs > 0) count = MIN_OF(MAX_OF(count, numbers_used(val)), outputs);
    return list_by_number(classes, train, MIN_OF(count, MAX_CLASSES), err);
}

/* For weights that name no classes. */
static bool list_from_validation(struct names *classes, const struct sample_set *val, uint32_t outputs,
                                 struct error *err)
{
    if (is_numbered(val)) return list_by_number(classes, val, outputs, err);
    if (!list_by_name(classes, val, true, err)) return false;
    return classes->count == outputs ||
           error_usage(err,
                       "the data has %zu classes and the weights have %u, without names; give --classes FILE "
                       "with the weights' classes in order",
                       classes->count, outputs);
}

/* The length of a class id such as "n01440764" in "n01440764 tench", or 0 if the name does not begin with
 * one. */
static size_t id_length(const char *name)
{
    size_t length = strcspn(name, " \t,;:");
    return name[length] && strcspn(name, "0123456789") < length ? length : 0;
}

struct matcher {
    const struct names *classes;
    struct string_map places;
};

/* A class goes by its whole name, or else by its id or what follows that. */
static bool matcher_init(struct matcher *matcher, const struct names *classes, struct error *err)
{
    *matcher = (struct matcher){.classes = classes};
    for (size_t i = 0; i < classes->count; i++)
        if (!add_name(&matcher->places, classes->items[i], i, err)) return false;
    for (size_t i = 0; i < classes->count; i++) {
        const char *name = classes->items[i], *rest = name + id_length(name);
        if (rest == name) continue;
        char id[256];
        copy_text(id, MIN_OF(sizeof id, (size_t)(rest - name) + 1), name);
        if (!add_name(&matcher->places, id, i, err) ||
            !add_name(&matcher->places, rest + strspn(rest, " \t,;:"), i, err))
            return false;
    }
    return true;
}

/* Folders called "0", "1", "10", "2" are sorted as names, so that numbers which stand for them must be too.
 */
static bool numbers_are_names(const struct matcher *matcher, const struct sample_set *set)
{
    for (size_t i = 0; i < matcher->classes->count; i++)
        if (matcher->classes->items[i][strspn(matcher->classes->items[i], "0123456789")]) return false;
    for (size_t i = 0; i < set->label_count; i++)
        if (!string_map_find(&matcher->places, decimal(set->labels[i].number).text)) return false;
    return true;
}

/* Negative if there is none. */
static int64_t match(const struct matcher *matcher, const struct label *label, bool by_decimal)
{
    bool fits = label->number >= 0 && (size_t)label->number < matcher->classes->count;
    const char *there = fits ? matcher->classes->items[label->number] : "";
    if (!label->name && by_decimal) return *string_map_find(&matcher->places, decimal(label->number).text);
    /* The number decides between classes of one name, such as ImageNet's two cranes. */
    if (!label->name || strcmp(there, label->name) == 0) return fits ? label->number : -1;
    const int64_t *place = find_name(&matcher->places, label->name);
    if (!place && id_length(label->name)) {
        char id[256];
        copy_text(id, MIN_OF(sizeof id, id_length(label->name) + 1), label->name);
        place = find_name(&matcher->places, id);
    }
    if (place) return *place;
    return strcmp(there, decimal(label->number).text) == 0 ? label->number : -1;
}

static void drop_unknown_names(struct sample_set *set, const struct matcher *matcher)
{
    for (size_t i = 0; i < set->label_count; i++)
        if (set->labels[i].number == NO_NUMBER ||
            (set->labels[i].name && match(matcher, &set->labels[i], false) >= 0))
            return;
    for (size_t i = 0; i < set->label_count; i++) {
        free(set->labels[i].name);
        set->labels[i].name = NULL;
    }
}

/* The class that a heading such as "dog", "Dog" or "is_dog" names. Negative if there is none. */
static int64_t class_of_heading(const struct matcher *matcher, const char *heading)
{
    const int64_t *place = find_name(&matcher->places, heading);
    if (place) return *place;
    struct path folded = text_normalise(heading, TEXT_FOLDED);
    for (size_t i = 0; i < matcher->classes->count; i++)
        if (strcmp(text_normalise(matcher->classes->items[i], TEXT_FOLDED).text, folded.text) == 0)
            return (int64_t)i;
    size_t verb = has_prefix(folded.text, "is") ? 2 : has_prefix(folded.text, "has") ? 3 : 0;
    if (verb == 0 || !folded.text[verb] || !strchr("_- ", folded.text[verb])) return -1;
    return class_of_heading(matcher, folded.text + verb + 1);
}

/* Under a class's name, 1 means that class and not the class numbered 1, and 0 means the other of two. */
static bool settle_answer(struct label *label, const struct matcher *matcher, bool trusts_labels,
                          struct error *err)
{
    const struct names *classes = matcher->classes;
    int64_t asked = label->question ? class_of_heading(matcher, label->question) : -1;
    if (asked < 0) return true;
    bool differs_from_number = classes->count != 2 || asked != 1;
    if (trusts_labels) {
        if (differs_from_number)
            log_warning("%s: with --layout likeliest, column %s holds classes' numbers, and does not say "
                        "whether an image is in that class",
                        label->origin, label->question);
        return true;
    }
    if (differs_from_number && heading_is_of_labels(label->question))
        return error_usage(err,
                           "%s: column %s may hold classes' numbers, or say whether an image is in the class "
                           "of that name; write the classes' names in it",
                           label->origin, label->question);
    if (!label->says_yes && classes->count != 2)
        return error_usage(err,
                           "%s: column %s says that the image is not in that class, but not which of the %zu "
                           "classes it is in; write each image's class in a column called label",
                           label->origin, label->question, classes->count);
    label->number = label->says_yes ? asked : 1 - asked;
    free(label->name);
    return give_name(label, classes->items[label->number], err);
}

static bool relabel(struct sample_set *set, const struct matcher *matcher, int64_t first, const char *origin,
                    struct error *err)
{
    const struct names *classes = matcher->classes;
    for (size_t i = 0; i < set->label_count; i++)
        if (!settle_answer(&set->labels[i], matcher, set->trusts_labels, err)) return false;
    bool by_decimal = is_numbered(set) && numbers_are_names(matcher, set);
    for (size_t i = 0; i < set->label_count; i++) {
        struct label *label = &set->labels[i];
        int64_t place = match(matcher, label, by_decimal);
        if (place < 0 && label->samples > 0) {
            if (!label->name || (label->number >= (int64_t)classes->count && !origin))
                return out_of_range(label, first, classes->count, err);
            return error_usage(
                err,
                "%s: class \"%s\" is not among the %zu of %s (\"%s\", ...); rename or remove it, or "
                "give --classes FILE with the names that the data uses",
                label->origin, label->name, classes->count, origin ? origin : "the training images",
                classes->items[0]);
        }
        label->number = place;
    }
    for (size_t i = 0; i < set->count; i++)
        if (set->samples[i].label != NO_LABEL)
            set->samples[i].label = (int32_t)set->labels[set->samples[i].label].number;
    for (size_t i = 0; i < set->mark_count; i++)
        set->marks[i].label = (int32_t)set->labels[set->marks[i].label].number;
    return !set->several_labels || class_lists_make(set, classes->count, err);
}

static int64_t first_number(const struct sample_set *set, const struct sample_set *other,
                            enum first_label given)
{
    if (given != FIRST_LABEL_AUTO) return given == FIRST_LABEL_ONE;
    return set->usually_from_one && !has_number(set, 0) && !(other->usually_from_one && has_number(other, 0));
}

bool classes_assign(struct names *classes, struct sample_set *train, struct sample_set *val,
                    const struct class_rules *rules, struct error *err)
{
    int64_t train_first = first_number(train, val, rules->first_label),
            val_first = first_number(val, train, rules->first_label);
    train->zero_based = train->usually_from_one && train_first == 0;
    if (rules->first_label == FIRST_LABEL_AUTO && train->count == 0 && val_first == 1 && rules->outputs > 0 &&
        !has_number(val, rules->outputs))
        log_warning("the labels are taken to count from 1, since none is 0; if they count from 0, give "
                    "--first-label 0");
    bool given = classes->count > 0;
    if (!normalise(train, train_first, given, err) || !normalise(val, val_first, given, err)) return false;
    if (!given && !(train->count ? list_from_training(classes, train, val, rules->outputs, err)
                                 : list_from_validation(classes, val, rules->outputs, err)))
        return false;
    if (classes->count == 0) return error_fail(err, "every record of the data is damaged; fetch it again");
    if (classes->count > MAX_CLASSES)
        return error_usage(err, "%s has more than %d classes; give a file with one class on each line",
                           rules->origin, MAX_CLASSES);
    struct matcher matcher;
    const char *origin = given ? rules->origin : NULL;
    bool ok = matcher_init(&matcher, classes, err);
    if (ok && rules->may_rename) {
        drop_unknown_names(train, &matcher);
        drop_unknown_names(val, &matcher);
    }
    ok = ok && relabel(train, &matcher, train_first, origin, err) &&
         relabel(val, &matcher, val_first, origin, err);
    string_map_free(&matcher.places);
    return ok;
}
