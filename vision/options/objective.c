#include <inttypes.h>
#include <stdlib.h>

#include "common/util.h"
#include "vision/options/options.h"

/* A step's keys travel as one message, and are one chunk of the queue. */
enum { MAX_KEYS_IN_A_STEP = 1 << 16, MAX_QUEUED_STEPS = 1 << 14, USUAL_SUB_BATCH_IMAGES = 16 };

enum { PLANNERS = COMMANDS_WITH_JOB | COMMAND_INSPECT | COMMAND_BENCH };

static const char *const objectives[] = {"classify", "moco", NULL};
static const char *const projections[] = {"linear", "mlp", NULL};

#define OBJECTIVE(member) .offset = VISION(objective.member), .role = OPTION_JOB
#define MOCO(member) OBJECTIVE(member), .commands = PLANNERS, .only_with = "objective=moco"

/* clang-format off */
static const struct option options[] = {
    {.name = "objective", .type = OPTION_CHOICE, OBJECTIVE(kind), .commands = PLANNERS | COMMAND_DATA,
     .initial = "classify", .choices = objectives,
     .help = "predict labels, or pre-train without them by momentum contrast"},
    {.name = "projection", .type = OPTION_CHOICE, MOCO(projection), .initial = "mlp", .choices = projections,
     .help = "the head that makes keys and queries: one layer as in MoCo v1, or two as in v2"},
    {.name = "queue-size", .type = OPTION_INTEGER, MOCO(queue_size), .initial = "65536", .min = 1, .max = 1 << 20,
     .value_name = "N", .help = "the earlier keys that each query is told from; rounded down to whole batches"},
    {.name = "temperature", .type = OPTION_REAL, MOCO(temperature), .initial = "0.2", .min = 0.001, .max = 1e3,
     .value_name = "X", .help = "divides the cosines before the softmax"},
    {.name = "key-momentum", .type = OPTION_REAL, MOCO(key_momentum), .initial = "0.999", .max = 1,
     .value_name = "X", .help = "the share of itself that the key encoder keeps in each step"},
    {.name = "sub-batches", .type = OPTION_INTEGER, MOCO(sub_batches), .min = 1, .max = 4096,
     .initial_help = "of about 16 images, and at least 2", .value_name = "N",
     .help = "equal parts of a tower that batch norm treats apart; queries and keys are grouped differently"},
};
/* clang-format on */

const struct option_group objective_options = {"Objective", options, COUNT_OF(options)};

static bool resolve_queue(struct objective_settings *moco, int64_t batch, struct error *err)
{
    if (batch > MAX_KEYS_IN_A_STEP)
        return error_usage(err, "MoCo takes at most %d images in a step; give a smaller --batch",
                           MAX_KEYS_IN_A_STEP);
    if (moco->queue_size < batch)
        return error_usage(err,
                           "a queue of %" PRId64 " cannot take a step's %" PRId64
                           " keys; raise --queue-size or lower --batch",
                           moco->queue_size, batch);
    if (moco->queue_size / batch > MAX_QUEUED_STEPS)
        return error_usage(err,
                           "the queue holds at most %d steps' keys; give --queue-size %" PRId64 " or less",
                           MAX_QUEUED_STEPS, MAX_QUEUED_STEPS * batch);
    moco->queue_size -= moco->queue_size % batch;
    return true;
}

/* 0 if the tower has no two equal parts of several images. */
static int64_t usual_sub_batches(int64_t images)
{
    int64_t best = 0;
    for (int64_t count = 2; count <= images / 2; count++)
        if (images % count == 0 && (best == 0 || llabs(images / count - USUAL_SUB_BATCH_IMAGES) <
                                                     llabs(images / best - USUAL_SUB_BATCH_IMAGES)))
            best = count;
    return best;
}

static bool resolve_sub_batches(struct objective_settings *moco, int64_t towers, int64_t images,
                                struct error *err)
{
    int64_t usual = usual_sub_batches(images), count = moco->sub_batches ? moco->sub_batches : usual;
    if (count == 1 || (count > 0 && images % count == 0 && images / count >= 2)) {
        moco->sub_batches = count;
        return true;
    }
    if (usual)
        return error_usage(err,
                           "a tower of %" PRId64 " images does not divide into %" PRId64
                           " sub-batches of two or more; give --sub-batches %" PRId64,
                           images, count, usual);
    int64_t even = MAX_OF(images + images % 2, 4);
    return error_usage(err,
                       "towers of %" PRId64
                       " do not divide into sub-batches, which keep batch norm from leaking "
                       "MoCo's answer; give --batch %" PRId64 " --towers %" PRId64,
                       images, even * towers, towers);
}

bool objective_resolve(struct objective_settings *objective, int64_t batch, int64_t tower_images,
                       struct error *err)
{
    return objective->kind != OBJECTIVE_MOCO ||
           (resolve_queue(objective, batch, err) &&
            resolve_sub_batches(objective, batch / tower_images, tower_images, err));
}
