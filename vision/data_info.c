#include "vision/data_info.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/dataset_info.h"
#include "common/json_text.h"
#include "common/util.h"
#include "vision/image_record.h"

/* Metadata holds only strings, so an array is written out as one. Releases `array`, which may be NULL. */
static json_t *array_to_metadata(json_t *array)
{
    char *text = array ? json_dumps(array, JSON_COMPACT) : NULL;
    json_t *string = json_string(text);
    free(text);
    json_decref(array);
    return string;
}

json_t *class_names_to_metadata(char *const *names, uint32_t count)
{
    return array_to_metadata(json_from_texts(names, count));
}

static json_t *counts_to_metadata(const struct image_data_info *data_info)
{
    json_t *array = json_array();
    int failed = 0;
    for (uint32_t i = 0; i < data_info->class_count; i++)
        failed |= json_array_append_new(array, json_integer((json_int_t)data_info->class_counts[i]));
    if (failed) json_decref(array);
    return failed ? NULL : array_to_metadata(array);
}

static bool counts_from_metadata(struct image_data_info *data_info, const json_t *details)
{
    if (!json_object_get(details, "class-counts")) return true;
    json_t *array = json_loads(json_string_at(details, "class-counts"), 0, NULL);
    data_info->class_counts = calloc((size_t)data_info->class_count + 1, sizeof *data_info->class_counts);
    bool valid = data_info->class_counts && json_array_size(array) == data_info->class_count;
    for (uint32_t i = 0; valid && i < data_info->class_count; i++) {
        data_info->class_counts[i] = (uint64_t)json_integer_value(json_array_get(array, i));
        valid = data_info->class_counts[i] <= data_info->train_samples;
    }
    json_decref(array);
    return valid;
}

struct dataset_info data_info_pack(const struct image_data_info *data_info, bool val_name)
{
    json_t *details = json_pack(
        "{so so so ss}", "classes", class_names_to_metadata(data_info->class_names, data_info->class_count),
        "data-image-size", json_sprintf("%u", data_info->image_size), "data-index-fingerprint",
        json_sprintf("%" PRIu64, data_info->index_fingerprint), IMAGE_RECORD_KEY,
        data_info->image_record ? data_info->image_record : "");
    /* Validation data without a label 0 could not tell how labels are numbered. */
    int failed = data_info->zero_based && json_object_set_new(details, "first-label", json_string("0"));
    failed |=
        data_info->several_labels && json_object_set_new(details, LABELS_PER_IMAGE, json_string("several"));
    failed |= data_info->class_counts &&
              json_object_set_new(details, "class-counts", counts_to_metadata(data_info));
    failed |= val_name && json_object_set_new(details, "val-name", json_from_text(data_info->val_name));
    failed |=
        val_name && json_object_set_new(details, "val-is-test", json_sprintf("%d", data_info->val_is_test));
    if (failed) json_decref(details);
    return (struct dataset_info){data_info->train_samples, data_info->val_samples, data_info->fingerprint,
                                 failed ? NULL : details, NULL};
}

static uint64_t number_at(const json_t *details, const char *key)
{
    return strtoull(json_string_at(details, key), NULL, 10);
}

bool data_info_unpack(struct image_data_info *data_info, const struct dataset_info *info, struct error *err)
{
    const json_t *details = info->details;
    uint64_t index = number_at(details, "data-index-fingerprint");
    *data_info = (struct image_data_info){
        .train_samples = info->train_samples,
        .val_samples = info->val_samples,
        .image_size = (uint32_t)MIN_OF(number_at(details, "data-image-size"), MAX_IMAGE_SIZE),
        .fingerprint = info->fingerprint,
        .index_fingerprint = index ? index : info->fingerprint,
        .zero_based = strcmp(json_string_at(details, "first-label"), "0") == 0,
        .several_labels = strcmp(json_string_at(details, LABELS_PER_IMAGE), "several") == 0,
        .val_is_test = number_at(details, "val-is-test") != 0,
        .image_record = strdup(json_string_at(details, IMAGE_RECORD_KEY))};
    char *val_name = json_to_text(json_object_get(details, "val-name"));
    if (val_name) copy_text(data_info->val_name, sizeof data_info->val_name, val_name);
    free(val_name);
    json_t *names = json_loads(json_string_at(details, "classes"), 0, NULL);
    bool read = data_info->image_record && json_is_array(names) && json_array_size(names) <= MAX_CLASSES &&
                json_to_texts(names, &data_info->class_names, &data_info->class_count) &&
                counts_from_metadata(data_info, details);
    json_decref(names);
    if (!read) data_info_free(data_info);
    return read ||
           error_fail(err, "the data's description has no list of classes; run the same build everywhere");
}

bool data_info_copy(struct image_data_info *to, const struct image_data_info *from, struct error *err)
{
    *to = *from;
    to->class_names = calloc((size_t)from->class_count + 1, sizeof *to->class_names);
    to->image_record = strdup(from->image_record ? from->image_record : "");
    size_t count_bytes = from->class_count * sizeof *from->class_counts;
    to->class_counts = from->class_counts ? malloc(count_bytes + 1) : NULL;
    if (to->class_counts) memcpy(to->class_counts, from->class_counts, count_bytes);
    bool copied = to->class_names && to->image_record && (to->class_counts || !from->class_counts);
    for (uint32_t i = 0; copied && i < from->class_count; i++) {
        to->class_names[i] = strdup(from->class_names[i]);
        copied = to->class_names[i] != NULL;
    }
    if (copied) return true;
    data_info_free(to);
    return error_fail(err, "no memory for %u class names; free some memory", from->class_count);
}

void data_info_free(struct image_data_info *data_info)
{
    for (uint32_t i = 0; data_info->class_names && i < data_info->class_count; i++)
        free(data_info->class_names[i]);
    free(data_info->class_names);
    free(data_info->class_counts);
    free(data_info->image_record);
    *data_info = (struct image_data_info){0};
}

bool data_info_equal(const struct image_data_info *a, const struct image_data_info *b)
{
    bool equal = a->train_samples == b->train_samples && a->val_samples == b->val_samples &&
                 a->image_size == b->image_size && a->fingerprint == b->fingerprint &&
                 a->class_count == b->class_count && a->several_labels == b->several_labels;
    for (uint32_t i = 0; equal && i < a->class_count; i++)
        equal = strcmp(a->class_names[i], b->class_names[i]) == 0;
    return equal;
}

bool data_info_keep_labels(const struct image_data_info *old, const struct image_data_info *new,
                           struct error *err)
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
