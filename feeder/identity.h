/* identity.h: keys that tell images apart, wherever they lie and whatever they are called. */
#pragma once
#include "feeder/data/samples.h"
#include "vision/image_record.h"

struct identity {
    uint64_t keys[KEY_LEVELS]; /* Up to the level to which the image was read. */
};

/* The finest level at which all samples of these sets can be read while a job starts. */
enum key_level identity_level(const struct sample_set *sets, size_t set_count);

/* Fails if the file cannot be read. A damaged record or an empty file is known by its name at all levels. */
bool identify(const struct sample_set *set, const struct sample *sample, enum key_level level,
              struct scratch *scratch, struct identity *identity, struct error *err);

/* One for each sample, which the caller frees. If `tolerant`, a file that cannot be read counts as damaged.
 */
struct identity *identify_all(const struct sample_set *set, enum key_level level, bool tolerant,
                              struct error *err);

struct keyed_sample {
    uint64_t key;
    uint32_t index;
};

/* By key; equal keys keep their order. */
bool keyed_samples_sort(struct keyed_sample *samples, size_t count, struct error *err);
