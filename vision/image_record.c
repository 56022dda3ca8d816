/* The text is a JSON object. Each set of keys is a string in Z85, ten characters for a key. */
#include "vision/image_record.h"

#include <stdlib.h>
#include <xxhash.h>
#include <zmq.h>

#include "common/json_text.h"
#include "common/util.h"

enum { KEY_CHARACTERS = 10 };

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory for the record of trained images; free some memory");
}

static int compare_keys(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

bool key_set_has(const struct key_set *set, uint64_t key)
{
    return set->count > 0 && bsearch(&key, set->keys, set->count, sizeof key, compare_keys);
}

bool key_set_add(struct key_set *set, const uint64_t *keys, size_t count, struct error *err)
{
    struct key_set merged = {.keys = malloc((set->count + count + 1) * sizeof *keys)};
    if (!merged.keys) return no_memory(err);
    for (size_t old = 0, added = 0; old < set->count || added < count;) {
        bool takes_old = added == count || (old < set->count && set->keys[old] < keys[added]);
        uint64_t key = takes_old ? set->keys[old++] : keys[added++];
        if (merged.count == 0 || merged.keys[merged.count - 1] != key) merged.keys[merged.count++] = key;
    }
    free(set->keys);
    *set = merged;
    return true;
}

bool key_set_add_unsorted(struct key_set *set, uint64_t *keys, size_t count, struct error *err)
{
    if (count > 0) qsort(keys, count, sizeof *keys, compare_keys);
    return key_set_add(set, keys, count, err);
}

void key_set_free(struct key_set *set)
{
    free(set->keys);
    *set = (struct key_set){0};
}

uint64_t class_key(const char *name)
{
    return XXH3_64bits(name, strlen(name));
}

static bool malformed(struct error *err)
{
    return error_fail(err, "the weights' record of trained images is malformed; copy the file again, or save "
                           "it without \"" IMAGE_RECORD_KEY "\" in its metadata");
}

static bool decode_keys(struct key_set *set, const char *text, struct error *err)
{
    size_t length = strlen(text);
    if (length == 0) return true;
    if (length % KEY_CHARACTERS != 0) return malformed(err);
    set->keys = malloc(length / KEY_CHARACTERS * sizeof *set->keys);
    if (!set->keys) return no_memory(err);
    if (!zmq_z85_decode((uint8_t *)set->keys, text)) return malformed(err);
    set->count = length / KEY_CHARACTERS;
    for (size_t i = 1; i < set->count; i++)
        if (set->keys[i - 1] >= set->keys[i]) return malformed(err);
    return true;
}

static json_t *encode_keys(const struct key_set *set)
{
    char *text = calloc(set->count * KEY_CHARACTERS + 1, 1);
    if (text) zmq_z85_encode(text, (const uint8_t *)set->keys, set->count * sizeof *set->keys);
    json_t *string = json_string_nocheck(text);
    free(text);
    return string;
}

bool image_record_parse(struct image_record *record, const char *text, struct error *err)
{
    *record = (struct image_record){0};
    if (!text || !text[0]) return true;
    json_t *object = json_loads(text, 0, NULL);
    const char *trained = "", *held_out = "", *unlisted = "";
    int finest = 0, drawn = 0, use = 0;
    json_int_t fingerprint = 0, seed = 0;
    double fraction = 0;
    bool valid = json_unpack(object, "{ss ss ss si sb s[iIIF]}", "trained", &trained, "held-out", &held_out,
                             "unlisted-classes", &unlisted, "finest", &finest, "drawn", &drawn, "first-split",
                             &use, &fingerprint, &seed, &fraction) == 0 &&
                 finest >= 0 && finest < KEY_LEVELS && use >= 0 && use <= FIRST_SPLIT_OF_RUN &&
                 fraction >= 0 && fraction < 1;
    if (valid)
        *record = (struct image_record){
            .finest = (enum key_level)finest,
            .drawn = drawn,
            .first = {(enum first_split_use)use, (uint64_t)fingerprint, (uint64_t)seed, fraction}};
    valid = (valid || malformed(err)) && decode_keys(&record->trained, trained, err) &&
            decode_keys(&record->held_out, held_out, err) &&
            decode_keys(&record->unlisted_classes, unlisted, err);
    json_decref(object);
    if (!valid) image_record_free(record);
    return valid;
}

char *image_record_format(const struct image_record *record, struct error *err)
{
    const struct first_split *first = &record->first;
    json_t *object =
        json_pack("{so so so si sb s[iIIf]}", "trained", encode_keys(&record->trained), "held-out",
                  encode_keys(&record->held_out), "unlisted-classes", encode_keys(&record->unlisted_classes),
                  "finest", (int)record->finest, "drawn", (int)record->drawn, "first-split", (int)first->use,
                  (json_int_t)first->fingerprint, (json_int_t)first->seed, first->fraction);
    char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    if (!text) no_memory(err);
    return text;
}

static bool note_unlisted_classes(struct image_record *record, const json_t *metadata, struct error *err)
{
    json_t *names = json_loads(json_string_at(metadata, "classes"), 0, NULL);
    size_t count = json_array_size(names);
    uint64_t *keys = calloc(count + 1, sizeof *keys);
    for (size_t i = 0; keys && i < count; i++) {
        char *name = json_to_text(json_array_get(names, i));
        keys[i] = class_key(name ? name : "");
        free(name);
    }
    bool noted = keys ? key_set_add_unsorted(&record->unlisted_classes, keys, count, err) : no_memory(err);
    free(keys);
    json_decref(names);
    return noted;
}

/* A checkpoint or model of 0.1.0. */
static bool read_first_split(struct image_record *record, const json_t *metadata, struct error *err)
{
    json_t *job = json_loads(json_string_at(metadata, "job"), 0, NULL);
    bool synthetic = strcmp(json_string_at(job, "data"), "synthetic") == 0;
    double fraction = strtod(json_string_at(job, "val-split"), NULL);
    if (fraction == 0 && !json_string_at(job, "val")[0])
        fraction = strtod(json_string_at(job, "val-split-fallback"), NULL);
    if (!synthetic)
        record->first = (struct first_split){
            FIRST_SPLIT_OF_WEIGHTS, strtoull(json_string_at(metadata, "data-fingerprint"), NULL, 10),
            strtoull(json_string_at(job, "seed"), NULL, 10), fraction > 0 && fraction < 1 ? fraction : 0};
    json_decref(job);
    return synthetic || note_unlisted_classes(record, metadata, err);
}

bool image_record_read(struct image_record *record, const json_t *metadata, struct error *err)
{
    const char *text = json_string_value(json_object_get(metadata, IMAGE_RECORD_KEY));
    if (!image_record_parse(record, text, err)) return false;
    if (record->first.use) record->first.use = FIRST_SPLIT_OF_WEIGHTS;
    return text || !json_object_get(metadata, "data-fingerprint") || read_first_split(record, metadata, err);
}

void image_record_free(struct image_record *record)
{
    key_set_free(&record->trained);
    key_set_free(&record->held_out);
    key_set_free(&record->unlisted_classes);
    *record = (struct image_record){0};
}

static bool includes(const struct key_set *whole, const struct key_set *part)
{
    size_t found = 0;
    for (size_t i = 0; i < whole->count && found < part->count; i++)
        found += whole->keys[i] == part->keys[found];
    return found == part->count;
}

bool image_record_continues(const struct image_record *later, const struct image_record *earlier)
{
    /* The images of 0.1.0 have either been found again, or are still missing. */
    return includes(&later->trained, &earlier->trained) &&
           (later->first.fingerprint == earlier->first.fingerprint ||
            includes(&later->unlisted_classes, &earlier->unlisted_classes));
}
