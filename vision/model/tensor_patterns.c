#include "vision/model/tensor_patterns.h"

#include <fnmatch.h>

#include "common/settings/value.h"
#include "common/util.h"

#define SEPARATORS ", "

bool pattern_names_tensor(const char *pattern, const char *name)
{
    char within[OPTION_TEXT_BYTES + 2];
    snprintf(within, sizeof within, "%s.*", pattern);
    return fnmatch(pattern, name, 0) == 0 || fnmatch(within, name, 0) == 0;
}

/* An option's text, as entries of the form PATTERN=X or PATTERN=LOW:HIGH. */
struct list {
    const char *option, *text;
    bool has_bounds;
};

struct entry {
    char pattern[OPTION_TEXT_BYTES];
    double values[2];
};

/* Reads the entry at the cursor, and moves on to the next. False if it is malformed. */
static bool take_entry(struct list list, const char **cursor, struct entry *entry)
{
    size_t length = strcspn(*cursor, "=" SEPARATORS);
    copy_text(entry->pattern, length + 1, *cursor);
    *cursor += length;
    if (length == 0 || *(*cursor)++ != '=' || !value_take_real(cursor, &entry->values[0])) return false;
    if (list.has_bounds && (*(*cursor)++ != ':' || !value_take_real(cursor, &entry->values[1]))) return false;
    bool ends = !**cursor || strchr(SEPARATORS, **cursor);
    *cursor += strspn(*cursor, SEPARATORS);
    return ends && (list.has_bounds ? entry->values[0] <= entry->values[1] : entry->values[0] >= 0);
}

static bool matches(const struct entry *entry, const struct layout_tensor *tensor)
{
    return tensor->rule == RULE_TRAINED && fnmatch(entry->pattern, tensor->name, 0) == 0;
}

static bool check_list(const struct layout *description, struct list list, struct error *err)
{
    struct entry entry;
    for (const char *cursor = list.text; *cursor;) {
        if (!take_entry(list, &cursor, &entry))
            return error_usage(err, "--%s cannot be '%.200s'; write it like %s", list.option, list.text,
                               list.has_bounds ? "fc.*=-1:1,layer4.*=-2:2" : "fc.*=0.5,layer4.*=0");
        bool used = false;
        for (uint32_t i = 0; i < description->tensor_count; i++)
            used |= matches(&entry, &description->tensors[i]);
        if (!used)
            return error_usage(
                err,
                "'%.200s' in --%s matches no tensor that is trained; `belfry inspect MODEL` names the layers",
                entry.pattern, list.option);
    }
    return true;
}

/* The first entry of a checked list that matches. */
static bool find_entry(struct list list, const struct layout_tensor *tensor, struct entry *entry)
{
    for (const char *cursor = list.text; *cursor && take_entry(list, &cursor, entry);)
        if (matches(entry, tensor)) return true;
    return false;
}

bool tensor_patterns_apply(struct layout *description, const struct vision_training *options,
                           struct error *err)
{
    const struct list factors = {"lr-factors", options->lr_factors, false};
    const struct list decays = {"weight-decays", options->weight_decays, false};
    const struct list bounds = {"clamp", options->clamp, true};
    if (!check_list(description, factors, err) || !check_list(description, decays, err) ||
        !check_list(description, bounds, err))
        return false;
    struct entry entry;
    for (uint32_t i = 0; i < description->tensor_count; i++) {
        struct layout_tensor *tensor = &description->tensors[i];
        struct parameter_group group = description->groups[tensor->group];
        bool has_factor = find_entry(factors, tensor, &entry);
        if (has_factor) group.rate_factor *= entry.values[0];
        bool has_decay = find_entry(decays, tensor, &entry);
        if (has_decay) group.weight_decay = entry.values[0];
        if (has_factor || has_decay) {
            tensor->group = description->group_count++;
            description->groups[tensor->group] = group;
        }
        tensor->bounded = find_entry(bounds, tensor, &entry);
        if (!tensor->bounded) continue;
        tensor->low = entry.values[0];
        tensor->high = entry.values[1];
    }
    return true;
}
