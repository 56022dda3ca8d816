#include "common/facts.h"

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
