#include "common/plan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/settings/points.h"
#include "common/settings/value.h"
#include "common/util.h"

enum { USUAL_TOWER_IMAGES = 32, REFERENCE_BATCH = 256, FIRST_DYNAMIC_LOSS_SCALE = 1 << 16 };

/* The divisor of the batch whose towers come nearest, by ratio, to the wanted size. */
static int64_t towers_for(int64_t batch, int64_t wanted_images)
{
    int64_t best = 1;
    double least_ratio = INFINITY;
    for (int64_t towers = 1; towers <= MIN_OF(batch, MAX_TOWERS); towers++) {
        /* Batch norm needs company, so single images are never chosen unasked. */
        if (batch % towers != 0 || (towers == batch && wanted_images > 1)) continue;
        double ratio = (double)batch / (double)(towers * wanted_images);
        ratio = fmax(ratio, 1 / ratio);
        if (ratio >= least_ratio) continue;
        least_ratio = ratio;
        best = towers;
    }
    return best;
}

static int64_t towers_of(const struct training_settings *training)
{
    if (training->towers) return training->towers;
    return towers_for(training->batch, training->tower_images ? training->tower_images : USUAL_TOWER_IMAGES);
}

static bool check_towers(const struct training_settings *training, struct error *err)
{
    int64_t batch = training->batch;
    int64_t towers = training->towers;
    if (towers == 0 || batch % towers == 0) return true;
    return error_usage(err,
                       "a batch of %" PRId64 " does not divide into %" PRId64
                       " equal towers; give --towers %" PRId64 " or --batch %" PRId64,
                       batch, towers, towers_for(batch, (int64_t)divide_up(batch, towers)),
                       (int64_t)round_up(batch, towers));
}

static bool parse_loss_scale(const char *text, double *scale, bool *dynamic, struct error *err)
{
    const char *cursor = text;
    *scale = FIRST_DYNAMIC_LOSS_SCALE;
    *dynamic = strcmp(text, "dynamic") == 0;
    if (*dynamic || (value_take_real(&cursor, scale) && !*cursor && *scale >= 0x1p-32 && *scale <= 0x1p64))
        return true;
    return error_usage(err, "--loss-scale cannot be '%s'; give a positive number such as 128, or dynamic",
                       text);
}

bool job_check(const struct job *job, struct error *err)
{
    const struct training_settings *training = &job->training;
    uint32_t image_size = 0;
    if (!job->model.name[0])
        return error_usage(err, "no model is chosen; give --model (such as resnet18), --weights or --recipe");
    if (!model_usual_image_size(job->model.name, &image_size, err) || !check_towers(training, err))
        return false;
    if (!job->data.path[0])
        return error_usage(err, "no data is chosen; give --data PATH, or --data synthetic");
    if (training->epochs == 0 && training->steps == 0)
        return error_usage(err, "the job has no length; give --epochs N or --steps N");
    if (training->schedule.interpolate && !training->schedule.points[0])
        return error_usage(err, "--lr-interpolate has no points to join; give --lr-points, or drop it");
    struct points points;
    double scale = 0;
    bool dynamic = false;
    struct objective_settings objective = job->objective;
    return objective_resolve(&objective, training->batch, training->batch / towers_of(training), err) &&
           points_parse(&points, &training->schedule, err) &&
           parse_loss_scale(training->loss_scale, &scale, &dynamic, err) &&
           data_settings_check(&job->data, err);
}

static void resolve_training(struct training_settings *training)
{
    training->towers = towers_of(training);
    training->tower_images = 0;

    struct optimizer_settings *optimizer = &training->optimizer;
    bool adam = optimizer->kind == OPTIMIZER_ADAM || optimizer->kind == OPTIMIZER_ADAMW;
    if (optimizer->epsilon < 0) optimizer->epsilon = adam ? 1e-8 : 0;
    if (optimizer->form == MOMENTUM_AUTO)
        optimizer->form = optimizer->kind == OPTIMIZER_LARS ? MOMENTUM_INNER : MOMENTUM_OUTER;

    /* MLPerf's LARS spares biases too. */
    if (strcmp(optimizer->decay_on, "auto") == 0)
        copy_text(optimizer->decay_on, sizeof optimizer->decay_on,
                  optimizer->kind == OPTIMIZER_LARS ? "kernels" : "no-bn");

    struct schedule_settings *schedule = &training->schedule;
    double batches = (double)training->batch / REFERENCE_BATCH;
    if (schedule->lr_per_256 > 0) schedule->lr = schedule->lr_per_256 * batches;
    if (schedule->lr < 0) schedule->lr = adam ? 1e-3 : 0.1 * batches;
    schedule->lr_per_256 = 0;
}

static bool count_steps(struct plan *plan, struct layout *counts, struct error *err)
{
    const struct training_settings *training = &plan->job.training;
    plan->steps_per_epoch = plan->facts.train_samples / (uint64_t)training->batch;
    if (plan->steps_per_epoch == 0)
        return error_usage(
            err, "a batch of %" PRId64 " exceeds the %" PRIu64 " training images; give a smaller --batch",
            training->batch, plan->facts.train_samples);
    counts->epoch_steps = training->epoch_steps ? (uint64_t)training->epoch_steps : plan->steps_per_epoch;
    double steps =
        training->steps ? (double)training->steps : round(training->epochs * (double)counts->epoch_steps);
    counts->total_steps = plan->total_steps = (uint64_t)fmin(fmax(steps, 1), 0x1p53);

    plan->eval_samples = plan->facts.val_samples;
    if (training->eval_samples)
        plan->eval_samples = MIN_OF(plan->eval_samples, (uint64_t)training->eval_samples);
    if (plan->eval_samples > UINT32_MAX)
        return error_usage(err, "%" PRIu64 " validation images are too many; give --eval-samples",
                           plan->eval_samples);
    counts->eval_slices = plan->eval_slices = (uint32_t)divide_up(plan->eval_samples, plan->tower_images);
    return true;
}

static bool settle_classes(struct plan *plan, struct error *err)
{
    struct model_settings *model = &plan->job.model;
    if (model->num_classes == 0) model->num_classes = plan->facts.class_count;
    if (model->num_classes == 0) return error_fail(err, "the data has no classes; give other --data");
    return model->num_classes >= plan->facts.class_count ||
           error_usage(
               err, "the data has %u classes, more than --num-classes %" PRId64 "; raise it or leave it out",
               plan->facts.class_count, model->num_classes);
}

static bool build_model(struct plan *plan, const struct data_facts *facts, struct error *err)
{
    struct job *job = &plan->job;
    uint32_t usual_size = 0;
    if (!model_usual_image_size(job->model.name, &usual_size, err) ||
        !data_settings_resolve(&job->data, facts, usual_size, err) ||
        !objective_resolve(&job->objective, job->training.batch, plan->tower_images, err))
        return false;
    uint32_t size = plan->image_size = (uint32_t)job->data.image_size;
    if (job->objective.kind == OBJECTIVE_MOCO)
        plan->model =
            model_create_moco(&job->model, &job->objective, size, (uint32_t)job->training.batch, err);
    else
        plan->model = (job->model.num_classes ? model_create : model_create_backbone)(&job->model, size, err);
    return plan->model != NULL;
}

bool plan_build_model(struct plan *plan, const struct data_facts *facts, struct error *err)
{
    if (build_model(plan, facts, err)) plan->layout = model_layout(plan->model, &plan->job, NULL, err);
    return plan->layout != NULL;
}

static bool check_decay(const struct plan *plan, struct error *err)
{
    const char *decay_on = plan->job.training.optimizer.decay_on;
    bool any = false;
    for (int i = 0; i < plan->model->tensor_count; i++)
        any |= tensor_decays(&plan->model->tensors[i], decay_on);
    return any ||
           error_usage(
               err,
               "--decay-on '%s' matches no tensor of %s; give all, no-bn, kernels or a pattern such as "
               "'*conv*.weight'",
               decay_on, plan->job.model.name);
}

static uint64_t digest_of(const struct plan *plan)
{
    const struct data_facts *facts = &plan->facts;
    uint64_t numbers[] = {facts->train_samples, facts->val_samples, facts->image_size,
                          facts->fingerprint,   facts->class_count, plan->eval_samples};
    uint64_t digest = XXH3_64bits_withSeed(numbers, sizeof numbers, job_digest(&plan->job));
    for (uint32_t i = 0; i < facts->class_count; i++)
        digest = XXH3_64bits_withSeed(facts->class_names[i], strlen(facts->class_names[i]) + 1, digest);
    return digest;
}

static bool settle(struct plan *plan, struct error *err)
{
    struct training_settings *training = &plan->job.training;
    resolve_training(training);
    plan->towers = (uint32_t)training->towers;
    plan->tower_images = (uint32_t)(training->batch / training->towers);
    struct layout counts = {.towers = plan->towers, .loss_scale = 1};
    if (training->precision == PRECISION_FP16 &&
        !parse_loss_scale(training->loss_scale, &counts.loss_scale, &counts.dynamic_loss_scale, err))
        return false;
    if (!count_steps(plan, &counts, err) || !settle_classes(plan, err) ||
        !build_model(plan, &plan->facts, err) || !check_decay(plan, err))
        return false;
    counts.task_digest = plan->digest = digest_of(plan);
    counts.batch_bytes = plan_batch_bytes(plan);
    plan->layout = model_layout(plan->model, &plan->job, &counts, err);
    return plan->layout != NULL;
}

struct plan *plan_create(const struct job *job, const struct data_facts *facts, struct error *err)
{
    if (!job_check(job, err)) return NULL;
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_fail(err, "no memory for the job's plan; free some");
        return NULL;
    }
    plan->job = *job;
    if (data_facts_copy(&plan->facts, facts, err) && settle(plan, err)) return plan;
    plan_destroy(plan);
    return NULL;
}

void plan_destroy(struct plan *plan)
{
    if (!plan) return;
    layout_destroy(plan->layout);
    if (plan->model) model_destroy(plan->model);
    data_facts_free(&plan->facts);
    free(plan);
}
