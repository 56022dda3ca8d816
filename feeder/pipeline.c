#include "feeder/pipeline.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/host.h"
#include "common/log.h"
#include "common/util.h"
#include "feeder/balance.h"
#include "feeder/cache.h"
#include "feeder/data/arrays.h"
#include "feeder/data/read.h"
#include "feeder/order.h"
#include "feeder/synthetic.h"

enum { LEAST_DAMAGE_LIMIT = 10, MAX_REPLACEMENTS = 100, RETRY_MICROSECONDS = 200000 };

struct pipeline {
    const struct dataset *dataset;
    const struct data_settings *data;
    struct data_settings evaluation; /* The same, with evaluation's image_size. */
    uint64_t seed, batch;
    struct balance *balance; /* NULL without --balance. */
    double retry_seconds;
    /* Training images whole, then validation images as finished crops. May be NULL. */
    struct cache *cache;
    atomic_bool *damaged; /* By the cache's slots: whether the image has been logged as damaged. */
    atomic_size_t damaged_in_training;
    size_t damage_limit;
    atomic_bool stopping;
};

struct wanted_image {
    const struct data_settings *data;
    enum split split;
    size_t index;
    struct views views;
};

static size_t slot_of(const struct pipeline *pipeline, enum split split, size_t index)
{
    return split == SPLIT_VAL ? pipeline->dataset->splits[SPLIT_TRAIN].count + index : index;
}

static uint64_t affordable_cache(int64_t wanted)
{
    uint64_t most = host_available_memory() / 4 * 3;
    if ((uint64_t)wanted <= most) return (uint64_t)wanted;
    log_warning("--cache is more than this host can spare; keeping %.1f GiB", (double)most / (1 << 30));
    return most;
}

struct pipeline *pipeline_create(const struct dataset *dataset, const struct job *job,
                                 const struct feeder_settings *settings, struct error *err)
{
    size_t train = dataset->splits[SPLIT_TRAIN].count;
    size_t slots = dataset->splits[SPLIT_TRAIN].set ? train + dataset->splits[SPLIT_VAL].count : 0;
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    atomic_bool *damaged = calloc(slots + 1, sizeof *damaged);
    if (!pipeline || !damaged) {
        free(pipeline);
        free(damaged);
        error_fail(err, "no memory to keep track of %zu images; free some memory", slots);
        return NULL;
    }
    *pipeline = (struct pipeline){.dataset = dataset,
                                  .data = &vision_of(job)->data,
                                  .evaluation = vision_of(job)->data,
                                  .seed = (uint64_t)job->training.seed,
                                  .batch = (uint64_t)job->training.batch,
                                  .retry_seconds = settings->retry_seconds,
                                  .damaged = damaged,
                                  .damage_limit = settings->max_damaged >= 0
                                                      ? (size_t)settings->max_damaged
                                                      : MAX_OF(train / 100, LEAST_DAMAGE_LIMIT)};
    data_settings_for_evaluation(&pipeline->evaluation);
    bool ok = true;
    /* Synthetic images have even classes as they are. */
    if (pipeline->data->balance && dataset->splits[SPLIT_TRAIN].set && train > 0) {
        pipeline->balance = balance_create(&dataset->splits[SPLIT_TRAIN], dataset->data_info.class_counts,
                                           dataset->data_info.class_count, pipeline->data->balance_power,
                                           pipeline->seed, err);
        ok = pipeline->balance != NULL;
    }
    if (ok && settings->cache_bytes) {
        pipeline->cache = cache_create(slots, affordable_cache(settings->cache_bytes), err);
        ok = pipeline->cache != NULL;
    }
    if (ok) return pipeline;
    pipeline_destroy(pipeline);
    return NULL;
}

void pipeline_destroy(struct pipeline *pipeline)
{
    if (!pipeline) return;
    size_t damaged = pipeline->damaged_in_training;
    if (damaged > 0 && damaged <= pipeline->damage_limit)
        log_warning("%zu damaged training image(s) were replaced", damaged);
    cache_destroy(pipeline->cache);
    balance_destroy(pipeline->balance);
    free(pipeline->damaged);
    free(pipeline);
}

void pipeline_stop(struct pipeline *pipeline)
{
    pipeline->stopping = true;
}

/* A read that fails is retried, and then ends the job. The image is not replaced: another feeder might read
 * it, and the result would then depend on which feeder was asked. */
static enum outcome read_with_retries(struct pipeline *pipeline, struct workspace *workspace,
                                      const struct wanted_image *wanted, struct bytes *bytes,
                                      struct error *err)
{
    const struct split_index *split = &pipeline->dataset->splits[wanted->split];
    const struct sample *sample = split_sample(split, wanted->index);
    enum outcome outcome = sample_read(split->set, sample, &workspace->file, bytes, err);
    if (outcome != OUTCOME_FAILED) return outcome;
    /* The user may well have deleted a file that the log called damaged. */
    if (pipeline->damaged[slot_of(pipeline, wanted->split, wanted->index)]) return OUTCOME_DAMAGED;

    if (pipeline->retry_seconds > 0)
        log_warning("cannot read %s (%s); trying for %g s", sample_title(split->set, sample).text,
                    err->message, pipeline->retry_seconds);
    double deadline = monotonic_seconds() + pipeline->retry_seconds;
    while (outcome == OUTCOME_FAILED && !pipeline->stopping && monotonic_seconds() < deadline) {
        usleep(RETRY_MICROSECONDS);
        outcome = sample_read(split->set, sample, &workspace->file, bytes, err);
    }
    if (outcome == OUTCOME_FAILED)
        error_fail(err, "cannot read %s (%s); restore it and run the command again",
                   sample_title(split->set, sample).text, err->message);
    return outcome;
}

static enum outcome render_file(struct pipeline *pipeline, struct workspace *workspace,
                                const struct wanted_image *wanted, struct bytes file, struct error *err)
{
    const struct data_settings *data = wanted->data;
    size_t slot = slot_of(pipeline, wanted->split, wanted->index);
    bool augments = wanted->views.random[0] != NULL;
    struct image image;
    enum outcome outcome = image_open(&image, file, data, augments, err);
    if (outcome != OUTCOME_OK) return outcome;
    struct pixels whole;
    /* If the whole image does not decode, the crop still may. Trying that gives the same result as without a
     * cache. */
    if (augments && cache_has_room(pipeline->cache, image.width, image.height) &&
        image_decode(&workspace->decoder, &image, (struct rect){0, 0, image.width, image.height}, &whole,
                     err) == OUTCOME_OK) {
        cache_store(pipeline->cache, slot, whole);
        return render_pixels(workspace, data, whole, &wanted->views, err);
    }
    outcome = render_image(workspace, data, &image, &wanted->views, err);
    uint32_t side = (uint32_t)data->image_size;
    if (outcome == OUTCOME_OK && wanted->split == SPLIT_VAL)
        cache_store(pipeline->cache, slot, pixels_packed(wanted->views.to[0], side, side));
    return outcome;
}

static enum outcome load_image(struct pipeline *pipeline, struct workspace *workspace,
                               const struct wanted_image *wanted, int32_t *label, struct error *err)
{
    const struct data_settings *data = wanted->data;
    const struct split_index *split = &pipeline->dataset->splits[wanted->split];
    if (!split->set) {
        for (size_t i = 0; i < wanted->views.count; i++)
            *label = synthetic_image(pipeline->seed, wanted->split, wanted->index,
                                     pipeline->dataset->data_info.class_count, (uint32_t)data->image_size,
                                     wanted->views.to[i]);
        return OUTCOME_OK;
    }
    const struct sample *sample = split_sample(split, wanted->index);
    *label = split->set->several_labels ? (int32_t)(sample - split->set->samples) : sample->label;
    struct pixels pixels;
    if (cache_find(pipeline->cache, slot_of(pipeline, wanted->split, wanted->index), &pixels)) {
        if (wanted->split == SPLIT_TRAIN) return render_pixels(workspace, data, pixels, &wanted->views, err);
        memcpy(wanted->views.to[0], pixels.data, pixels.stride * pixels.height);
        return OUTCOME_OK;
    }
    struct bytes bytes;
    enum outcome outcome = read_with_retries(pipeline, workspace, wanted, &bytes, err);
    if (outcome != OUTCOME_OK) return outcome;
    const struct data_source *source = &split->set->sources[sample->source];
    if (sample->label == NO_LABEL && source->kind != SOURCE_FOLDER)
        return outcome_damaged(err, "the record failed its CRC when it was indexed");
    if (source->kind != SOURCE_ARRAY) {
        outcome = render_file(pipeline, workspace, wanted, bytes, err);
        if (outcome == OUTCOME_FAILED) error_prefix(err, "%s", sample_title(split->set, sample).text);
        return outcome;
    }
    if (!array_pixels(source, bytes, &workspace->expanded, &pixels, err)) return OUTCOME_FAILED;
    return render_pixels(workspace, data, pixels, &wanted->views, err);
}

static struct path title_of(const struct pipeline *pipeline, const struct wanted_image *wanted)
{
    const struct split_index *split = &pipeline->dataset->splits[wanted->split];
    return sample_title(split->set, split_sample(split, wanted->index));
}

static bool is_newly_damaged(struct pipeline *pipeline, const struct wanted_image *wanted)
{
    return !atomic_exchange(&pipeline->damaged[slot_of(pipeline, wanted->split, wanted->index)], true);
}

static uint64_t index_in_place(const struct pipeline *pipeline, uint64_t pass, uint64_t place)
{
    return pipeline->balance ? balance_index(pipeline->balance, pass, place) : place;
}

static uint64_t index_at(const struct pipeline *pipeline, uint64_t pass, uint64_t position)
{
    uint64_t count = pipeline->dataset->splits[SPLIT_TRAIN].count;
    uint64_t repeats = (uint64_t)pipeline->data->repeats;
    if (repeats > 1) {
        /* A pass reaches only a part of the order. Unless that is shuffled, the next pass goes on from there.
         */
        uint64_t done = pipeline->data->shuffle ? 0 : pass % repeats * (count - count % pipeline->batch);
        position = (done + repeated_place(position, pipeline->batch, repeats)) / repeats % count;
    }
    return index_in_place(pipeline, pass,
                          pipeline->data->shuffle ? shuffled_index(pipeline->seed, pass, position, count)
                                                  : position);
}

bool pipeline_train(struct pipeline *pipeline, struct workspace *workspace, uint64_t pass, uint64_t position,
                    int32_t *label, uint8_t *pixels, uint8_t *second_view, struct error *err)
{
    struct random augment = random_stream(pipeline->seed, RANDOM_AUGMENT, pass, position);
    struct random again = random_stream(pipeline->seed, RANDOM_SECOND_VIEW, pass, position);
    struct random replacement = random_stream(pipeline->seed, RANDOM_REPLACEMENT, pass, position);
    struct wanted_image wanted = {pipeline->data,
                                  SPLIT_TRAIN,
                                  index_at(pipeline, pass, position),
                                  {second_view ? 2 : 1, {&augment, &again}, {pixels, second_view}}};
    for (int tries = 1;; tries++) {
        enum outcome outcome = load_image(pipeline, workspace, &wanted, label, err);
        if (outcome != OUTCOME_DAMAGED) return outcome == OUTCOME_OK;
        bool fresh = is_newly_damaged(pipeline, &wanted);
        size_t count = fresh ? ++pipeline->damaged_in_training : pipeline->damaged_in_training;
        if (count > pipeline->damage_limit || tries == MAX_REPLACEMENTS)
            return error_fail(
                err,
                "too many training images are damaged, such as %s (%s); list them with `belfry data "
                "check` and mend them, or raise --max-damaged from %zu",
                title_of(pipeline, &wanted).text, err->message, pipeline->damage_limit);
        if (fresh)
            log_warning("%s: %s; other images take its place (%zu damaged so far)",
                        title_of(pipeline, &wanted).text, err->message, count);
        wanted.index = index_in_place(
            pipeline, pass, random_below(&replacement, pipeline->dataset->splits[SPLIT_TRAIN].count));
    }
}

bool pipeline_evaluate(struct pipeline *pipeline, struct workspace *workspace, enum split split, size_t index,
                       int32_t *label, uint8_t *pixels, struct error *err)
{
    struct wanted_image wanted = {&pipeline->evaluation, split, index, {.count = 1, .to = {pixels}}};
    enum outcome outcome = load_image(pipeline, workspace, &wanted, label, err);
    if (outcome != OUTCOME_DAMAGED) return outcome == OUTCOME_OK;
    if (is_newly_damaged(pipeline, &wanted))
        log_warning("%s: %s; it is left out of evaluation", title_of(pipeline, &wanted).text, err->message);
    *label = LABEL_DAMAGED;
    memset(pixels, 0, view_bytes(1, (size_t)wanted.data->image_size));
    return true;
}

struct class_list pipeline_classes(const struct dataset *dataset, enum split split, const int32_t *label)
{
    const struct sample_set *set = dataset->splits[split].set;
    if (*label < 0 || !dataset->data_info.several_labels) return (struct class_list){label, *label >= 0};
    return sample_classes(set, &set->samples[*label]);
}

void pipeline_read_ahead(const struct pipeline *pipeline, enum split split, uint64_t pass, uint64_t position)
{
    const struct split_index *samples = &pipeline->dataset->splits[split];
    size_t index = split == SPLIT_TRAIN ? index_at(pipeline, pass, position) : position;
    struct pixels cached;
    if (samples->set && !cache_find(pipeline->cache, slot_of(pipeline, split, index), &cached))
        sample_read_ahead(samples->set, split_sample(samples, index));
}
