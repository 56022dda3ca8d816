/* image_record.h: which images a set of weights has been trained on, and which its last run held out.
 *
 * The record travels with the weights as one text in their metadata. The chief sends that of the starting
 * weights to the feeders, which split the data by it, add the job's images and send it back for the
 * checkpoints. */
#pragma once
#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define IMAGE_RECORD_KEY "image-record" /* In the metadata. */

/* So many keys still fit in one message and in a safetensors header. */
enum { MAX_RECORDED_IMAGES = 5000000 };

/* An image is known by a key: a hash of as much of it as there was time to read. */
enum key_level { KEY_OF_NAME, KEY_OF_EXCERPTS, KEY_OF_ALL_BYTES, KEY_LEVELS };

struct key_set {
    uint64_t *keys; /* Ascending, and each once. */
    size_t count;
};

bool key_set_has(const struct key_set *set, uint64_t key);
/* `keys` are ascending, and may repeat. */
bool key_set_add(struct key_set *set, const uint64_t *keys, size_t count, struct error *err);
/* Sorts `keys` first. */
bool key_set_add_unsorted(struct key_set *set, uint64_t *keys, size_t count, struct error *err);
void key_set_free(struct key_set *set);

/* A run of 0.1.0 listed no images. Its split can be drawn again, on data that still has its fingerprint. */
struct first_split {
    enum first_split_use {
        FIRST_SPLIT_NONE,
        FIRST_SPLIT_OF_WEIGHTS, /* It tells what the weights were trained on. */
        FIRST_SPLIT_OF_RUN,     /* The run goes on, and keeps the split. */
    } use;
    uint64_t fingerprint, seed;
    double fraction; /* Held out, if the data has no validation split. */
};

/* A zeroed one is that of weights that have seen nothing. */
struct image_record {
    struct key_set trained, held_out;
    enum key_level finest; /* Of the keys in `trained`. */
    bool drawn;            /* The hold-out was drawn from the training data. */
    struct first_split first;
    struct key_set unlisted_classes; /* The class_key of each class that had images which `trained` lacks. */
};

uint64_t class_key(const char *name);

/* `text` may be NULL or empty. */
bool image_record_parse(struct image_record *record, const char *text, struct error *err);
/* The caller frees the text. */
char *image_record_format(const struct image_record *record, struct error *err);
/* The record of a file of weights, as it holds for whoever starts from them or evaluates them. */
bool image_record_read(struct image_record *record, const json_t *metadata, struct error *err);
void image_record_free(struct image_record *record);

/* Whether `later` was made in the knowledge of `earlier`, so that its hold-out can be trusted. */
bool image_record_continues(const struct image_record *later, const struct image_record *earlier);
