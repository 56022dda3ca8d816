/* facts.h: what a feeder finds out about the data, and what a batch of it looks like. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/batch_key.h"
#include "common/error.h"

enum { IMAGE_CHANNELS = 3, MAX_IMAGE_SIZE = 4096, MAX_CLASSES = 1 << 20, SPLIT_NAME_BYTES = 64 };

struct dataset_info;

struct data_facts {
    uint64_t train_samples, val_samples;
    uint32_t image_size;        /* The side, where all images are one small square; else 0. */
    uint64_t fingerprint;       /* Of the images and their split, not of where the data lies. */
    uint64_t index_fingerprint; /* Of the index alone, whatever the weights have seen. Not compared. */
    bool zero_based; /* Labels count from 0 in a format that usually counts from 1. Not compared. */
    uint32_t class_count;
    char **class_names; /* Owned, in label order. A file system's bytes: not always UTF-8. */
    /* The rest are not compared either. */
    char val_name[SPLIT_NAME_BYTES]; /* What the data calls the validation split, if it is something else. */
    bool val_is_test;
    char *image_record; /* Owned. The text of image_record.h for the job's weights; only the chief gets it. */
};

/* What to call the validation split. */
static inline const char *data_facts_val_name(const struct data_facts *facts)
{
    return facts->val_name[0] ? facts->val_name : "validation";
}

/* A JSON array, written out as one string, since metadata holds only strings. NULL when memory is short. */
json_t *class_names_to_metadata(char *const *names, uint32_t count);

/* The facts as the servers carry them. The caller releases the details, which are NULL when memory is short.
 * They are a checkpoint's keys, and with `val_name` also what the data calls its validation split. */
struct dataset_info data_facts_to_info(const struct data_facts *facts, bool val_name);
/* Checks everything, since the info may come from a peer or a file. */
bool data_facts_from_info(struct data_facts *facts, const struct dataset_info *info, struct error *err);

bool data_facts_copy(struct data_facts *to, const struct data_facts *from, struct error *err);
void data_facts_free(struct data_facts *facts);
bool data_facts_equal(const struct data_facts *a, const struct data_facts *b);
/* Fails if a class that both have has another label in `new`, which a head trained on `old` would mistake. */
bool data_facts_keep_labels(const struct data_facts *old, const struct data_facts *new, struct error *err);

/* A batch is `images` int32 labels, then their RGB pixels as uint8 NHWC, once for each view.
 * An image that evaluation must not count has a negative label. */
enum { LABEL_PADDING = -1, LABEL_DAMAGED = -2 };

static inline size_t view_bytes(size_t images, size_t image_size)
{
    return images * image_size * image_size * IMAGE_CHANNELS;
}

static inline size_t batch_bytes(size_t images, size_t views, size_t image_size)
{
    return images * sizeof(int32_t) + views * view_bytes(images, image_size);
}

static inline int32_t *batch_labels(void *batch)
{
    return (int32_t *)batch;
}

static inline uint8_t *batch_pixels(void *batch, size_t images)
{
    return (uint8_t *)batch + images * sizeof(int32_t);
}

/* What one evaluation slice, or a sum of them, comes to. */
struct eval_counts {
    uint64_t samples, correct1, correct5, damaged;
    double loss_sum;
};

struct eval_means {
    double top1, top5, loss;
};

/* NAN without samples. */
static inline struct eval_means eval_means(const struct eval_counts *counts)
{
    double samples = (double)counts->samples;
    return (struct eval_means){(double)counts->correct1 / samples, (double)counts->correct5 / samples,
                               counts->loss_sum / samples};
}
