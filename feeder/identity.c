/* Records hold these keys for good, so what goes into them must never change. */
#include "feeder/identity.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/host.h"
#include "common/parallel.h"
#include "common/util.h"
#include "feeder/data/read.h"

enum { EXCERPTS = 4, EXCERPT_BYTES = 16 << 10 };
enum { LEAST_THREADS = 4, MAX_THREADS = 16 };
/* What a job can afford when it starts: to look up so many images on a disk, and to read so many bytes. */
enum { MAX_SEEKS = 250000 };
#define MAX_READ_BYTES (UINT64_C(4) << 30)

enum key_level identity_level(const struct sample_set *sets, size_t set_count)
{
    uint64_t images = 0, files = 0, bytes = 0;
    bool has_records = false; /* The image in a TFRecord is found only by reading all of the record. */
    for (const struct sample_set *set = sets; set < sets + set_count; set++) {
        for (size_t i = 0; i < set->count; i++) {
            const struct sample *sample = &set->samples[i];
            const struct data_source *source = &set->sources[sample->source];
            if (source->memory || sample->size > MAX_SAMPLE_BYTES) continue;
            images++;
            files += source->kind == SOURCE_FOLDER;
            bytes += sample->size;
            has_records |= source->kind == SOURCE_TFRECORD;
        }
    }
    if (files <= MAX_SEEKS && bytes <= MAX_READ_BYTES) return KEY_OF_ALL_BYTES;
    return images <= MAX_SEEKS && !has_records ? KEY_OF_EXCERPTS : KEY_OF_NAME;
}

/* Of the size and the path's last part. A sample without a name goes by its place in its shard. */
static uint64_t name_key(const struct sample_set *set, const struct sample *sample)
{
    const char *name = set->text + sample->name;
    uint64_t seed = name[0] ? sample->size : sample->size ^ sample->offset << 24;
    name = path_name(name[0] ? name : set->sources[sample->source].path);
    return XXH3_64bits_withSeed(name, strlen(name), seed);
}

static size_t excerpt_offset(size_t size, size_t excerpt)
{
    return (size - EXCERPT_BYTES) * excerpt / (EXCERPTS - 1);
}

static bool has_excerpts(size_t size)
{
    return size > (size_t)EXCERPTS * EXCERPT_BYTES;
}

static enum outcome hash_excerpts(const struct sample_set *set, const struct sample *sample,
                                  struct scratch *scratch, struct identity *identity, struct error *err)
{
    uint64_t key = sample->size;
    for (size_t i = 0; i < EXCERPTS; i++) {
        struct bytes bytes;
        enum outcome outcome = sample_read_part(set, sample, excerpt_offset(sample->size, i), EXCERPT_BYTES,
                                                scratch, &bytes, err);
        if (outcome != OUTCOME_OK) return outcome;
        key = XXH3_64bits_withSeed(bytes.data, bytes.size, key);
    }
    identity->keys[KEY_OF_EXCERPTS] = key;
    return OUTCOME_OK;
}

static enum outcome hash_whole(const struct sample_set *set, const struct sample *sample,
                               struct scratch *scratch, struct identity *identity, struct error *err)
{
    struct bytes bytes;
    enum outcome outcome = sample_read(set, sample, scratch, &bytes, err);
    if (outcome != OUTCOME_OK) return outcome;
    uint64_t key = identity->keys[KEY_OF_ALL_BYTES] = XXH3_64bits(bytes.data, bytes.size);
    for (size_t i = 0; has_excerpts(bytes.size) && i < EXCERPTS; i++)
        key = XXH3_64bits_withSeed(bytes.data + excerpt_offset(bytes.size, i), EXCERPT_BYTES,
                                   i ? key : bytes.size);
    identity->keys[KEY_OF_EXCERPTS] = key;
    return OUTCOME_OK;
}

bool identify(const struct sample_set *set, const struct sample *sample, enum key_level level,
              struct scratch *scratch, struct identity *identity, struct error *err)
{
    uint64_t key = name_key(set, sample);
    *identity = (struct identity){{key, key, key}};
    if (level == KEY_OF_NAME) return true;
    bool in_part = level == KEY_OF_EXCERPTS && has_excerpts(sample->size) &&
                   set->sources[sample->source].kind != SOURCE_TFRECORD;
    for (int tries = 1;; tries++) {
        if ((in_part ? hash_excerpts : hash_whole)(set, sample, scratch, identity, err) != OUTCOME_FAILED)
            return true;
        if (!read_again_after_pause(set, sample, tries, err)) return false;
    }
}

struct identification {
    const struct sample_set *set;
    enum key_level level;
    bool tolerant;
    struct identity *identities;
    struct scratch scratches[MAX_THREADS];
};

static bool identify_one(void *context, int thread, size_t index, struct error *err)
{
    struct identification *all = context;
    const struct sample *sample = &all->set->samples[index];
    struct scratch *scratch = &all->scratches[thread];
    struct bytes bytes;
    bool hopeless = all->tolerant && all->level > KEY_OF_NAME &&
                    sample_read_part(all->set, sample, 0, MIN_OF(sample->size, 1), scratch, &bytes, err) ==
                        OUTCOME_FAILED;
    return identify(all->set, sample, hopeless ? KEY_OF_NAME : all->level, scratch, &all->identities[index],
                    err);
}

struct identity *identify_all(const struct sample_set *set, enum key_level level, bool tolerant,
                              struct error *err)
{
    struct identification all = {set, level, tolerant, calloc(set->count + 1, sizeof *all.identities), {{0}}};
    int threads = level == KEY_OF_NAME ? 1 : MIN_OF(MAX_OF(host_cpu_count(), LEAST_THREADS), MAX_THREADS);
    bool ok = all.identities
                  ? parallel_for(threads, set->count, identify_one, &all, err)
                  : error_fail(err, "no memory to tell %zu images apart; free some memory", set->count);
    for (int i = 0; i < threads; i++) scratch_free(&all.scratches[i]);
    if (ok) return all.identities;
    free(all.identities);
    return NULL;
}

/* A radix sort, since qsort would take a tenth of the time that indexing a million files does. */
bool keyed_samples_sort(struct keyed_sample *samples, size_t count, struct error *err)
{
    /* That makes an even number of passes, so the result ends up in `samples`. */
    enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };
    struct keyed_sample *spare = malloc((count + 1) * sizeof *spare), *from = samples, *to = spare;
    if (!spare) return error_fail(err, "no memory to sort %zu images; free some memory", count);
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        size_t places[DIGITS + 1] = {0};
        for (size_t i = 0; i < count; i++) places[(from[i].key >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++) places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++) to[places[(from[i].key >> shift) % DIGITS]++] = from[i];
        struct keyed_sample *sorted = to;
        to = from;
        from = sorted;
    }
    free(spare);
    return true;
}
