#include "feeder/dataset.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "feeder/data/class_file.h"
#include "feeder/data/classes.h"
#include "feeder/data/several_labels.h"
#include "feeder/eval_sample.h"
#include "feeder/survey.h"
#include "feeder/validation.h"

enum { SYNTHETIC_CLASSES = 1000, SYNTHETIC_TRAIN_PER_VAL = 25 };

static bool is_synthetic(const char *path)
{
    return strcmp(path, "synthetic") == 0;
}

static bool make_synthetic(struct dataset *dataset, const struct job *job, struct names *classes,
                           struct error *err)
{
    const struct data_settings *data = &vision_of(job)->data;
    if (data->val[0] && !is_synthetic(data->val) && strcmp(data->val, "none") != 0)
        return error_usage(
            err, "synthetic data cannot be evaluated on %s; give --val synthetic or --val none", data->val);
    if (data->labels_per_image == LABELS_PER_IMAGE_SEVERAL)
        return error_usage(
            err, "synthetic data has one label for each image; give a table, or `--labels-per-image one`");
    size_t count = (size_t)data->synthetic_samples,
           held_out = (size_t)llround(data->val_split * (double)count);
    dataset->splits[SPLIT_TRAIN].count = count - held_out;
    dataset->splits[SPLIT_VAL].count =
        is_synthetic(data->val) ? divide_up(count, SYNTHETIC_TRAIN_PER_VAL) : held_out;
    int64_t wanted = classes->count                      ? 0
                     : vision_of(job)->model.num_classes ? vision_of(job)->model.num_classes
                                                         : SYNTHETIC_CLASSES;
    for (int64_t i = 0; i < wanted; i++) {
        char name[24];
        snprintf(name, sizeof name, "%lld", (long long)i);
        if (!names_add(classes, name, err)) return false;
    }
    return true;
}

static struct layout_request request_for(const struct data_settings *data, const char *path)
{
    return (struct layout_request){
        .data = data, .path = path, .labels = "", .val_labels = "", .train_name = "", .val_name = ""};
}

/* Reads the split of `path` that is called `split`. Without a name, that is its validation split, or all of
 * it if it has none. */
static bool index_validation(struct dataset *dataset, const struct data_settings *data, const char *path,
                             const char *split, const char *labels, struct error *err)
{
    struct layout_request request = request_for(data, path);
    request.labels = labels;
    request.val_name = split[0] ? split : data->val_name;
    request.only_validation = true;
    return splits_index(&request, NULL, &dataset->sets[SPLIT_VAL], &dataset->reading, err);
}

static bool index_splits(struct dataset *dataset, const struct data_settings *data, struct error *err)
{
    bool own_val = data->val_split == 0 && !data->val[0];
    struct layout_request request = request_for(data, data->path);
    request.labels = data->labels;
    request.train_name = data->train_name;
    if (own_val) request.val_labels = data->val_labels;
    if (own_val) request.val_name = data->val_name;
    return splits_index(&request, &dataset->sets[SPLIT_TRAIN], own_val ? &dataset->sets[SPLIT_VAL] : NULL,
                        &dataset->reading, err) &&
           (!data->val[0] || strcmp(data->val, "none") == 0 ||
            (several_labels_follow(&dataset->sets[SPLIT_VAL], &dataset->sets[SPLIT_TRAIN], err) &&
             index_validation(dataset, data, data->val, "", data->val_labels, err)));
}

static bool check_labels_alike(const struct dataset *dataset, struct error *err)
{
    return !dataset->sets[SPLIT_VAL].several_labels || dataset->sets[SPLIT_TRAIN].several_labels ||
           error_usage(err,
                       "the validation images have several labels, and the training images one each; give "
                       "`--labels-per-image several`, or keep one");
}

static bool know_classes(struct dataset *dataset, const struct names *classes, struct error *err)
{
    return several_labels_know(&dataset->sets[SPLIT_TRAIN], classes, err) &&
           several_labels_know(&dataset->sets[SPLIT_VAL], classes, err);
}

/* One class, and no validation split: there is nothing to be right about. */
static bool index_unlabelled(struct dataset *dataset, const struct data_settings *data, struct names *classes,
                             struct error *err)
{
    names_free(classes);
    if (!names_add(classes, UNLABELLED_CLASS, err)) return false;
    if (is_synthetic(data->path)) {
        dataset->splits[SPLIT_TRAIN].count = (size_t)data->synthetic_samples;
        return true;
    }
    struct layout_request request = request_for(data, data->path);
    request.train_name = data->train_name;
    request.unlabelled = true;
    return splits_index(&request, &dataset->sets[SPLIT_TRAIN], NULL, &dataset->reading, err);
}

static bool index_for_training(struct dataset *dataset, const struct job *job, struct names *classes,
                               struct error *err)
{
    const struct data_settings *data = &vision_of(job)->data;
    if (vision_of(job)->objective.kind == OBJECTIVE_MOCO)
        return index_unlabelled(dataset, data, classes, err);
    if (is_synthetic(data->path)) return make_synthetic(dataset, job, classes, err);
    struct class_rules rules = {data->first_label, (uint32_t)vision_of(job)->model.num_classes,
                                data->classes[0], data->classes};
    return know_classes(dataset, classes, err) && index_splits(dataset, data, err) &&
           check_labels_alike(dataset, err) &&
           classes_assign(classes, &dataset->sets[SPLIT_TRAIN], &dataset->sets[SPLIT_VAL], &rules, err);
}

static double hold_out_fraction(const struct dataset *dataset, const struct job *job)
{
    const struct data_settings *data = &vision_of(job)->data;
    if (vision_of(job)->objective.kind == OBJECTIVE_MOCO) return 0;
    bool falls_back = data->val_split == 0 && !data->val[0] && dataset->sets[SPLIT_VAL].count == 0;
    return falls_back ? data->val_split_fallback : data->val_split;
}

static bool index_for_eval(struct dataset *dataset, const struct job *job, const char *split,
                           struct names *classes, uint32_t outputs, struct error *err)
{
    const struct data_settings *data = &vision_of(job)->data;
    if (classes->count > outputs)
        return error_usage(err, "%s lists %zu classes, but the weights have %u; give the weights' own list",
                           data->classes, classes->count, outputs);
    if (is_synthetic(data->path)) {
        struct job whole = *job;
        vision_of(&whole)->model.num_classes = outputs;
        vision_of(&whole)->data.val[0] = '\0';
        if (!make_synthetic(dataset, &whole, classes, err)) return false;
        dataset->splits[SPLIT_VAL].count =
            divide_up((uint64_t)data->synthetic_samples, SYNTHETIC_TRAIN_PER_VAL);
        dataset->splits[SPLIT_TRAIN].count = 0;
        return true;
    }
    struct class_rules rules = {data->first_label, outputs, data->classes[0],
                                data->classes[0] ? data->classes : "the weights"};
    return know_classes(dataset, classes, err) &&
           index_validation(dataset, data, data->path, split, data->labels, err) &&
           classes_assign(classes, &dataset->sets[SPLIT_TRAIN], &dataset->sets[SPLIT_VAL], &rules, err);
}

static struct dataset *begin(const struct data_settings *data, struct names *classes, struct error *err)
{
    if (!data->path[0]) {
        error_usage(err, "no data is named; give --data PATH");
        return NULL;
    }
    if (data->classes[0] && !class_file_read(data->classes, data->plain_classes, classes, err)) return NULL;
    struct dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset) error_fail(err, "no memory for the data's index; free some memory");
    return dataset;
}

/* Frees them if there is no data set. */
static void take_classes(struct dataset *dataset, struct names *classes)
{
    if (!dataset) {
        names_free(classes);
        return;
    }
    dataset->data_info =
        (struct image_data_info){.zero_based = dataset->sets[SPLIT_TRAIN].zero_based,
                                 .several_labels = dataset->sets[SPLIT_TRAIN].several_labels ||
                                                   dataset->sets[SPLIT_VAL].several_labels,
                                 .class_count = (uint32_t)classes->count,
                                 .class_names = classes->items};
}

/* For data that no record divides. */
static bool survey_as_it_is(struct dataset *dataset, const struct data_settings *data, struct error *err)
{
    struct survey_result survey = {0};
    size_t counts[] = {dataset->splits[SPLIT_TRAIN].count, dataset->splits[SPLIT_VAL].count};
    bool ok = survey_sets(dataset->sets, counts, data, &survey, err);
    dataset->data_info.fingerprint = dataset->data_info.index_fingerprint = survey.fingerprint;
    dataset->data_info.image_size = survey.image_size;
    return ok;
}

/* `path` is where the user said that the validation images are, and may be empty. */
static void name_validation(struct dataset *dataset, const char *path)
{
    const char *name = dataset->reading.val_name;
    struct path trimmed = path_join("", path);
    for (size_t end = strlen(trimmed.text); end > 0 && trimmed.text[end - 1] == '/';)
        trimmed.text[--end] = '\0';
    struct path stem = path_stem(trimmed.text);
    if (!name[0] && split_hint_within(stem.text) == HINT_TEST) name = stem.text;
    if (dataset->is_hold_out || split_hint_exact(name) == HINT_VAL) name = "";
    copy_text(dataset->data_info.val_name, sizeof dataset->data_info.val_name, name);
    dataset->data_info.val_is_test = split_hint_within(name) == HINT_TEST;
}

uint64_t *split_count_classes(const struct split_index *split, uint32_t class_count)
{
    uint64_t *counts = calloc((size_t)class_count + 1, sizeof *counts);
    for (size_t i = 0; counts && i < split->count; i++) {
        struct class_list own = sample_classes(split->set, split_sample(split, i));
        for (size_t k = 0; k < own.count; k++) counts[own.items[k]]++;
    }
    return counts;
}

static bool count_training_classes(struct dataset *dataset, struct error *err)
{
    const struct split_index *train = &dataset->splits[SPLIT_TRAIN];
    if (!train->set) return true;
    dataset->data_info.class_counts = split_count_classes(train, dataset->data_info.class_count);
    return dataset->data_info.class_counts ||
           error_fail(err, "no memory for the data's index; free some memory");
}

/* On failure, frees everything. */
static struct dataset *finish(struct dataset *dataset, bool ok, const struct job *job, struct error *err)
{
    if (!ok || !count_training_classes(dataset, err) ||
        !eval_sample_put_first(&dataset->splits[SPLIT_VAL], (size_t)job->training.eval_samples, err)) {
        dataset_close(dataset);
        return NULL;
    }
    dataset->data_info.train_samples = dataset->splits[SPLIT_TRAIN].count;
    dataset->data_info.val_samples = dataset->splits[SPLIT_VAL].count;
    return dataset;
}

static void warn_of_empty_classes(const struct image_data_info *data_info)
{
    if (!data_info->class_counts) return;
    uint32_t empty = 0;
    const char *first = NULL;
    for (uint32_t i = 0; i < data_info->class_count; i++)
        if (data_info->class_counts[i] == 0 && empty++ == 0) first = data_info->class_names[i];
    if (first)
        log_warning("%u of the %u classes have no training images, such as \"%s\"%s", empty,
                    data_info->class_count, first,
                    strcmp(first, "0") == 0 ? "; give --first-label 1 if the labels count from 1" : "");
}

static struct dataset *open_for_training(const struct job *job, bool tolerant, struct image_record *record,
                                         struct error *err)
{
    struct names classes = {0};
    struct dataset *dataset = begin(&vision_of(job)->data, &classes, err);
    bool ok = dataset && data_settings_check(&vision_of(job)->data, err) &&
              index_for_training(dataset, job, &classes, err);
    take_classes(dataset, &classes);
    ok = ok && (is_synthetic(vision_of(job)->data.path)
                    ? survey_as_it_is(dataset, &vision_of(job)->data, err)
                    : validation_split(dataset, job, hold_out_fraction(dataset, job), tolerant, record, err));
    if (ok) name_validation(dataset, vision_of(job)->data.val);
    dataset = finish(dataset, ok, job, err);
    if (dataset) warn_of_empty_classes(&dataset->data_info);
    return dataset;
}

struct dataset *dataset_open(const struct job *job, struct error *err)
{
    struct image_record record = {0};
    struct dataset *dataset = open_for_training(job, true, &record, err);
    image_record_free(&record);
    return dataset;
}

static char *format_record(const struct image_record *record, const char *earlier, struct error *err)
{
    if (record->trained.count + record->held_out.count <= MAX_RECORDED_IMAGES)
        return image_record_format(record, err);
    log_warning(
        "the weights can list at most %d images, so later runs will not know that they have seen these; "
        "give those runs a --val of their own",
        MAX_RECORDED_IMAGES);
    char *copy = strdup(earlier);
    if (!copy) error_fail(err, "no memory for the data's index; free some memory");
    return copy;
}

struct dataset *dataset_open_for_job(const struct job *job, const char *text, struct error *err)
{
    struct image_record record;
    if (!image_record_parse(&record, text, err)) return NULL;
    struct dataset *dataset = open_for_training(job, false, &record, err);
    if (dataset) dataset->data_info.image_record = format_record(&record, text, err);
    image_record_free(&record);
    if (!dataset || dataset->data_info.image_record) return dataset;
    dataset_close(dataset);
    return NULL;
}

static struct dataset *open_split(const struct job *job, const struct eval_request *request,
                                  const char *split, enum eval_choice choice, struct image_record *record,
                                  struct error *err)
{
    struct names classes = {0};
    struct dataset *dataset = begin(&vision_of(job)->data, &classes, err);
    bool ok = dataset != NULL;
    for (uint32_t i = 0;
         ok && request->class_names && !vision_of(job)->data.classes[0] && i < request->class_count; i++)
        ok = names_add(&classes, request->class_names[i], err);
    ok = ok && index_for_eval(dataset, job, split, &classes, request->class_count, err);
    take_classes(dataset, &classes);
    ok = ok &&
         (is_synthetic(vision_of(job)->data.path) ||
          validation_choose(dataset, &vision_of(job)->data, choice, record, err)) &&
         survey_as_it_is(dataset, &vision_of(job)->data, err);
    if (ok) name_validation(dataset, vision_of(job)->data.path);
    return finish(dataset, ok, job, err);
}

/* Returns `other` in place of `dataset`, if it is there and `fits`. */
static struct dataset *prefer(struct dataset *dataset, struct dataset *other, bool fits)
{
    dataset_close(other && fits ? dataset : other);
    return other && fits ? other : dataset;
}

static struct dataset *open_chosen_split(const struct job *job, const struct eval_request *request,
                                         struct image_record *record, struct error *err)
{
    const char *split = request->split[0] ? request->split : vision_of(job)->data.val_name;
    enum split_hint hint = split_hint_exact(split);
    enum eval_choice choice = hint == HINT_TRAIN                   ? EVAL_TRAINING
                              : vision_of(job)->data.score_trained ? EVAL_EVERYTHING
                                                                   : EVAL_HELD_OUT;
    struct dataset *dataset = open_split(job, request, split, choice, record, err), *other = NULL;
    struct error ignored;
    /* The data may have no splits but those that the run made. */
    if (!dataset && (hint == HINT_TRAIN || hint == HINT_VAL)) {
        struct job unnamed = *job;
        vision_of(&unnamed)->data.val_name[0] = '\0';
        other = open_split(&unnamed, request, "", choice, record, &ignored);
        dataset = prefer(dataset, other,
                         other && (hint == HINT_VAL ? other->is_hold_out : !other->reading.val_name[0]));
    }
    /* --val-split draws from the training split, even if there is another. */
    bool drawn = record->drawn || record->first.fraction > 0;
    bool has_splits = dataset ? dataset->reading.val_name[0] && !dataset->is_hold_out : true;
    if (drawn && has_splits && (!split[0] || (!dataset && hint == HINT_VAL))) {
        other = open_split(job, request, "train", choice, record, &ignored);
        dataset = prefer(dataset, other, other && other->is_hold_out);
    }
    return dataset;
}

struct dataset *dataset_open_for_eval(const struct job *job, const struct eval_request *request,
                                      struct error *err)
{
    struct image_record record;
    struct dataset *dataset = image_record_read(&record, request->metadata, err)
                                  ? open_chosen_split(job, request, &record, err)
                                  : NULL;
    image_record_free(&record);
    return dataset;
}

const struct image_data_info *dataset_describe(const struct dataset *dataset)
{
    return &dataset->data_info;
}

void dataset_close(struct dataset *dataset)
{
    if (!dataset) return;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        free(dataset->splits[split].picks);
        samples_free(&dataset->sets[split]);
    }
    reading_free(&dataset->reading);
    data_info_free(&dataset->data_info);
    free(dataset);
}
