#include "vision/facts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/dataset_info.h"
#include "common/json_text.h"
#include "common/util.h"
#include "vision/image_record.h"

json_t *class_names_to_metadata(char *const *names, uint32_t count)
{
    json_t *array = json_from_texts(names, count);
    char *text = array ? json_dumps(array, JSON_COMPACT) : NULL;
    json_t *string = json_string(text);
    free(text);
    json_decref(array);
    return string;
}

struct dataset_info data_facts_to_info(const struct data_facts *facts, bool val_name)
{
    json_t *details =
        json_pack("{so so so ss}", "classes", class_names_to_metadata(facts->class_names, facts->class_count),
                  "data-image-size", json_sprintf("%u", facts->image_size), "data-index-fingerprint",
                  json_sprintf("%" PRIu64, facts->index_fingerprint), IMAGE_RECORD_KEY,
                  facts->image_record ? facts->image_record : "");
    /* Validation data without a label 0 could not tell how labels are numbered. */
    int failed = facts->zero_based && json_object_set_new(details, "first-label", json_string("0"));
    failed |= val_name && json_object_set_new(details, "val-name", json_from_text(facts->val_name));
    failed |= val_name && json_object_set_new(details, "val-is-test", json_sprintf("%d", facts->val_is_test));
    if (failed) json_decref(details);
    return (struct dataset_info){facts->train_samples, facts->val_samples, facts->fingerprint,
                                 failed ? NULL : details, NULL};
}

static uint64_t number_at(const json_t *details, const char *key)
{
    return strtoull(json_string_at(details, key), NULL, 10);
}

bool data_facts_from_info(struct data_facts *facts, const struct dataset_info *info, struct error *err)
{
    const json_t *details = info->details;
    uint64_t index = number_at(details, "data-index-fingerprint");
    *facts = (struct data_facts){.train_samples = info->train_samples,
                                 .val_samples = info->val_samples,
                                 .image_size =
                                     (uint32_t)MIN_OF(number_at(details, "data-image-size"), MAX_IMAGE_SIZE),
                                 .fingerprint = info->fingerprint,
                                 .index_fingerprint = index ? index : info->fingerprint,
                                 .zero_based = strcmp(json_string_at(details, "first-label"), "0") == 0,
                                 .val_is_test = number_at(details, "val-is-test") != 0,
                                 .image_record = strdup(json_string_at(details, IMAGE_RECORD_KEY))};
    char *val_name = json_to_text(json_object_get(details, "val-name"));
    if (val_name) copy_text(facts->val_name, sizeof facts->val_name, val_name);
    free(val_name);
    json_t *names = json_loads(json_string_at(details, "classes"), 0, NULL);
    bool read = facts->image_record && json_is_array(names) && json_array_size(names) <= MAX_CLASSES &&
                json_to_texts(names, &facts->class_names, &facts->class_count);
    json_decref(names);
    if (!read) data_facts_free(facts);
    return read ||
           error_fail(err, "the data's description has no list of classes; run the same build everywhere");
}

bool data_facts_copy(struct data_facts *to, const struct data_facts *from, struct error *err)
{
    *to = *from;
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
