#include "vision/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/layout/steps.h"
#include "common/util.h"
#include "vision/class_weights.h"
#include "vision/tallies.h"

static int64_t wanted_tower_images(const struct job *job)
{
    int64_t given = vision_of(job)->training.tower_images;
    return given ? given : USUAL_TOWER_SAMPLES;
}

int64_t job_towers(const struct job *job)
{
    return training_towers(&job->training, wanted_tower_images(job));
}

bool job_check(const struct job *job, struct error *err)
{
    const struct vision_options *vision = vision_of(job);
    const struct training_settings *training = &job->training;
    uint32_t image_size = 0;
    if (!vision->model.name[0])
        return error_usage(err, "no model is chosen; give --model (such as resnet18), --weights or --recipe");
    if (!model_usual_image_size(vision->model.name, &image_size, err)) return false;
    if (!vision->data.path[0])
        return error_usage(err, "no data is chosen; give --data PATH, or --data synthetic");
    if (vision->data.balance && strcmp(vision->training.class_weights, "balanced") == 0)
        return error_usage(
            err, "--balance and --class-weights balanced each make up for rare classes, and together "
                 "overdo it; drop one of them");
    struct objective_settings objective = vision->objective;
    return training_check(training, err) &&
           objective_resolve(&objective, training->batch, training->batch / job_towers(job), err) &&
           data_settings_check(&vision->data, err) &&
           class_weights_check(vision->training.class_weights, err);
}

static bool settle_training(struct plan *plan, struct layout *description, struct error *err)
{
    struct training_settings *training = &plan->job.training;
    const struct image_data_info *data_info = &plan->data_info;
    plan->steps_per_epoch = data_info->train_samples / (uint64_t)training->batch;
    if (plan->steps_per_epoch == 0)
        return error_usage(
            err, "a batch of %" PRId64 " exceeds the %" PRIu64 " training images; give a smaller --batch",
            training->batch, data_info->train_samples);
    if (!training_settle(training, wanted_tower_images(&plan->job), data_info->train_samples,
                         data_info->val_samples, description, err))
        return false;
    struct vision_training *own = &vision_of(&plan->job)->training;
    own->tower_images = 0;
    /* MLPerf's LARS spares biases too, and so does timm's LAMB. */
    if (strcmp(own->decay_on, "auto") == 0)
        copy_text(own->decay_on, sizeof own->decay_on,
                  training->optimizer.kind == OPTIMIZER_LARS || training->optimizer.kind == OPTIMIZER_LAMB
                      ? "kernels"
                      : "no-bn");
    plan->towers = description->towers;
    plan->tower_images = (uint32_t)(training->batch / training->towers);
    plan->total_steps = description->total_steps;
    plan->eval_samples = training_eval_samples(training, data_info->val_samples);
    plan->eval_slices = description->eval_slices;
    return true;
}

static bool settle_classes(struct plan *plan, struct error *err)
{
    struct model_settings *model = &vision_of(&plan->job)->model;
    if (model->num_classes == 0) model->num_classes = plan->data_info.class_count;
    if (model->num_classes == 0) return error_fail(err, "the data has no classes; give other --data");
    return model->num_classes >= plan->data_info.class_count ||
           error_usage(
               err, "the data has %u classes, more than --num-classes %" PRId64 "; raise it or leave it out",
               plan->data_info.class_count, model->num_classes);
}

static bool build_model(struct plan *plan, const struct image_data_info *data_info, struct error *err)
{
    struct job *job = &plan->job;
    uint32_t usual_size = 0;
    if (!model_usual_image_size(vision_of(job)->model.name, &usual_size, err) ||
        !data_settings_resolve(&vision_of(job)->data, data_info, usual_size, err) ||
        !objective_resolve(&vision_of(job)->objective, job->training.batch, plan->tower_images, err))
        return false;
    if (plan_has_several_labels(plan)) vision_of(job)->model.loss = LOSS_BCE;
    uint32_t size = plan->image_size = (uint32_t)vision_of(job)->data.image_size;
    if (vision_of(job)->objective.kind == OBJECTIVE_MOCO)
        plan->model = model_create_moco(&vision_of(job)->model, &vision_of(job)->objective, size,
                                        (uint32_t)job->training.batch, err);
    else
        plan->model = (vision_of(job)->model.num_classes ? model_create : model_create_backbone)(
            &vision_of(job)->model, size, err);
    return plan->model != NULL;
}

bool plan_build_model(struct plan *plan, const struct image_data_info *data_info, struct error *err)
{
    if (build_model(plan, data_info, err)) plan->layout = model_layout(plan->model, &plan->job, NULL, err);
    return plan->layout != NULL;
}

static bool check_decay(const struct plan *plan, struct error *err)
{
    const char *decay_on = vision_of(&plan->job)->training.decay_on;
    bool any = false;
    for (int i = 0; i < plan->model->tensor_count; i++)
        any |= tensor_decays(&plan->model->tensors[i], decay_on);
    return any ||
           error_usage(
               err,
               "--decay-on '%s' matches no tensor of %s; give all, no-bn, kernels or a pattern such as "
               "'*conv*.weight'",
               decay_on, vision_of(&plan->job)->model.name);
}

static uint64_t digest_of(const struct plan *plan)
{
    const struct image_data_info *data_info = &plan->data_info;
    uint64_t numbers[] = {data_info->train_samples, data_info->val_samples, data_info->image_size,
                          data_info->fingerprint,   data_info->class_count, plan->eval_samples};
    uint64_t digest = XXH3_64bits_withSeed(numbers, sizeof numbers, job_digest(&plan->job));
    for (uint32_t i = 0; i < data_info->class_count; i++)
        digest =
            XXH3_64bits_withSeed(data_info->class_names[i], strlen(data_info->class_names[i]) + 1, digest);
    return digest;
}

/* At most one pass over the data, and none if the network has no statistics that training moves. */
static uint32_t count_recomputed_batches(const struct plan *plan)
{
    bool has_statistics = false;
    for (int i = 0; i < plan->model->tensor_count; i++)
        has_statistics |= plan->model->tensors[i].kind == TENSOR_NORM_MEAN && !plan->model->tensors[i].frozen;
    const struct vision_options *vision = vision_of(&plan->job);
    if (!has_statistics || vision->objective.kind == OBJECTIVE_MOCO) return 0;
    uint64_t wanted = divide_up((uint64_t)vision->training.recompute_bn, (uint64_t)plan->job.training.batch);
    uint64_t most = MIN_OF(plan->steps_per_epoch, plan->total_steps);
    return (uint32_t)MIN_OF(MIN_OF(wanted, most), MAX_RECOMPUTED_BATCHES);
}

static bool have_same_tensors(const struct model *a, const struct model *b)
{
    bool same = a->tensor_count == b->tensor_count;
    for (int i = 0; same && i < a->tensor_count; i++) same = a->tensors[i].count == b->tensors[i].count;
    return same;
}

static bool plan_evaluation(struct plan *plan, struct error *err)
{
    const struct vision_options *vision = vision_of(&plan->job);
    uint32_t size = (uint32_t)vision->data.eval_size;
    if (size == 0 || size == plan->image_size || vision->objective.kind == OBJECTIVE_MOCO) return true;
    struct plan *evaluation = malloc(sizeof *evaluation);
    if (!evaluation) return error_fail(err, "no memory for the job's plan; free some");
    *evaluation = *plan;
    plan->evaluation = evaluation;
    data_settings_for_evaluation(&vision_of(&evaluation->job)->data);
    evaluation->image_size = size;
    struct model_settings *model = &vision_of(&evaluation->job)->model;
    model->at_eval_size = true;
    evaluation->model = model_create(model, size, err);
    if (!evaluation->model) return error_wrap(err, "--eval-size %u", size);
    return have_same_tensors(plan->model, evaluation->model) ||
           error_usage(err, "%s has other tensors at %u pixels than at %u; leave out --eval-size",
                       vision->model.name, size, plan->image_size);
}

static bool settle(struct plan *plan, struct error *err)
{
    struct layout counts;
    if (!settle_training(plan, &counts, err) || !settle_classes(plan, err) ||
        !build_model(plan, &plan->data_info, err) || !check_decay(plan, err) || !tallies_check(plan, err) ||
        !class_weights_settle(plan, err))
        return false;
    counts.task_digest = plan->digest = digest_of(plan);
    if (!plan_evaluation(plan, err)) return false;
    counts.batch_bytes = plan_batch_bytes(plan);
    counts.recomputed_batches = count_recomputed_batches(plan);
    counts.slice_bytes = plan->evaluation ? plan_batch_bytes(plan->evaluation) : 0;
    plan->layout = model_layout(plan->model, &plan->job, &counts, err);
    if (plan->evaluation) plan->evaluation->layout = plan->layout;
    return plan->layout != NULL;
}

struct plan *plan_create(const struct job *job, const struct image_data_info *data_info, struct error *err)
{
    if (!job_check(job, err)) return NULL;
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_fail(err, "no memory for the job's plan; free some");
        return NULL;
    }
    plan->job = *job;
    if (data_info_copy(&plan->data_info, data_info, err) && settle(plan, err)) return plan;
    plan_destroy(plan);
    return NULL;
}

struct plan *plan_from_info(const struct job *job, const struct dataset_info *info, struct error *err)
{
    struct image_data_info data_info;
    if (!data_info_unpack(&data_info, info, err)) return NULL;
    struct plan *plan = plan_create(job, &data_info, err);
    data_info_free(&data_info);
    return plan;
}

struct plan *plan_from_json(const char *job, const struct dataset_info *info, struct error *err)
{
    struct job *options = malloc(sizeof *options);
    if (!options) error_fail(err, "no memory for the job's plan; free some");
    struct plan *plan =
        options && job_from_json(options, job, err) ? plan_from_info(options, info, err) : NULL;
    free(options);
    return plan;
}

void plan_destroy(struct plan *plan)
{
    if (!plan) return;
    layout_destroy(plan->layout);
    model_destroy(plan->model);
    if (plan->evaluation) model_destroy(plan->evaluation->model);
    free(plan->evaluation);
    free(plan->class_weights);
    data_info_free(&plan->data_info);
    free(plan);
}
