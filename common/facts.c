#include "common/facts.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

bool data_facts_copy(struct data_facts *to, const struct data_facts *from, struct error *err)
{
    *to = *from;
    to->reading = NULL;
    to->reading_lines = 0;
    to->class_names = calloc((size_t)from->class_count + 1, sizeof *to->class_names);
    to->image_record = strdup(from->image_record ? from->image_record : "");
    bool copied = to->class_names && to->image_record;
    for (uint32_t i = 0; copied && i < from->class_count; i++) {
        to->class_names[i] = strdup(from->class_names[i]);
        copied = to->class_names[i] != NULL;
    }
    if (copied) return true;
    data_facts_free(to);
    return error_fail(err, "no memory for %u class names; free some memory", from->class_count);
}

void data_facts_free(struct data_facts *facts)
{
    for (uint32_t i = 0; facts->class_names && i < facts->class_count; i++) free(facts->class_names[i]);
    free(facts->class_names);
    free(facts->image_record);
    *facts = (struct data_facts){0};
}

bool data_facts_equal(const struct data_facts *a, const struct data_facts *b)
{
    bool equal = a->train_samples == b->train_samples && a->val_samples == b->val_samples &&
                 a->image_size == b->image_size && a->fingerprint == b->fingerprint &&
                 a->class_count == b->class_count;
    for (uint32_t i = 0; equal && i < a->class_count; i++)
        equal = strcmp(a->class_names[i], b->class_names[i]) == 0;
    return equal;
}

bool data_facts_keep_labels(const struct data_facts *old, const struct data_facts *new, struct error *err)
{
    json_t *labels = json_object();
    bool kept = true;
    for (uint32_t i = 0; kept && i < old->class_count; i++)
        kept = json_object_set_new_nocheck(labels, old->class_names[i], json_integer(i)) == 0 ||
               error_fail(err, "no memory to compare the classes; free some");
    for (uint32_t i = 0; kept && i < new->class_count; i++) {
        const char *name = new->class_names[i];
        const json_t *label = json_object_get(labels, name);
        if (!label || (i < old->class_count && strcmp(old->class_names[i], name) == 0)) continue;
        kept =
            error_usage(err,
                        "class '%.80s' had label %u and now has %u, which would scramble the trained head; "
                        "list the classes in their old order with --classes FILE, or choose another --dir",
                        name, (unsigned)json_integer_value(label), i);
    }
    json_decref(labels);
    return kept;
}
