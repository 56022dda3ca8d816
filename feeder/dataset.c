#include "feeder/dataset.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "feeder/data/class_file.h"
#include "feeder/data/classes.h"

enum { SYNTHETIC_CLASSES = 1000, SYNTHETIC_TRAIN_PER_VAL = 25 };

static bool is_synthetic(const char *path)
{
    return strcmp(path, "synthetic") == 0;
}

static bool make_synthetic(struct dataset *dataset, const struct job *job, struct names *classes,
                           struct error *err)
{
    const struct data_settings *data = &job->data;
    if (data->val[0] && !is_synthetic(data->val) && strcmp(data->val, "none") != 0)
        return error_usage(
            err, "synthetic data cannot be evaluated on %s; give --val synthetic or --val none", data->val);
    size_t count = (size_t)data->synthetic_samples,
           held_out = (size_t)llround(data->val_split * (double)count);
    dataset->splits[SPLIT_TRAIN].count = count - held_out;
    dataset->splits[SPLIT_VAL].count =
        is_synthetic(data->val) ? divide_up(count, SYNTHETIC_TRAIN_PER_VAL) : held_out;
    int64_t wanted = classes->count ? 0 : job->model.num_classes ? job->model.num_classes : SYNTHETIC_CLASSES;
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
            index_validation(dataset, data, data->val, "", data->val_labels, err));
}

static void warn_of_empty_classes(const struct sample_set *train, const struct names *classes)
{
    bool *used = calloc(classes->count, sizeof *used);
    if (!used) return;
    for (size_t i = 0; i < train->count; i++)
        if (train->samples[i].label != NO_LABEL) used[train->samples[i].label] = true;
    size_t empty = 0, first = 0;
    for (size_t i = classes->count; i-- > 0;) {
        if (!used[i]) first = i;
        empty += !used[i];
    }
    if (empty > 0)
        log_warning("%zu of the %zu classes have no training images, such as \"%s\"%s", empty, classes->count,
                    classes->items[first],
                    strcmp(classes->items[first], "0") == 0
                        ? "; give --first-label 1 if the labels count from 1"
                        : "");
    free(used);
}

static void use_whole_sets(struct dataset *dataset)
{
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset->splits[split] =
            (struct split_index){.set = &dataset->sets[split], .count = dataset->sets[split].count};
}

/* One class, and no validation split: there is nothing to be right about. */
static bool open_unlabelled(struct dataset *dataset, const struct data_settings *data, struct names *classes,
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
    bool ok = splits_index(&request, &dataset->sets[SPLIT_TRAIN], NULL, &dataset->reading, err);
    use_whole_sets(dataset);
    return ok;
}

static bool open_for_training(struct dataset *dataset, const struct job *job, struct names *classes,
                              struct error *err)
{
    const struct data_settings *data = &job->data;
    if (job->objective.kind == OBJECTIVE_MOCO) return open_unlabelled(dataset, data, classes, err);
    if (is_synthetic(data->path)) return make_synthetic(dataset, job, classes, err);
    struct sample_set *train = &dataset->sets[SPLIT_TRAIN];
    struct class_rules rules = {data->first_label, (uint32_t)job->model.num_classes, data->classes[0],
                                data->classes};
    if (!index_splits(dataset, data, err) ||
        !classes_assign(classes, train, &dataset->sets[SPLIT_VAL], &rules, err))
        return false;
    warn_of_empty_classes(train, classes);
    double fraction = data->val_split;
    if (fraction == 0 && !data->val[0] && dataset->sets[SPLIT_VAL].count == 0)
        fraction = data->val_split_fallback;
    if (fraction > 0) return dataset_hold_out(dataset, classes->count, fraction, job, err);
    use_whole_sets(dataset);
    return true;
}

static bool open_for_eval(struct dataset *dataset, const struct job *job, const char *split,
                          struct names *classes, uint32_t outputs, struct error *err)
{
    const struct data_settings *data = &job->data;
    if (classes->count > outputs)
        return error_usage(err, "%s lists %zu classes, but the weights have %u; give the weights' own list",
                           data->classes, classes->count, outputs);
    if (is_synthetic(data->path)) {
        struct job whole = *job;
        whole.model.num_classes = outputs;
        whole.data.val[0] = '\0';
        if (!make_synthetic(dataset, &whole, classes, err)) return false;
        dataset->splits[SPLIT_VAL].count =
            divide_up((uint64_t)data->synthetic_samples, SYNTHETIC_TRAIN_PER_VAL);
        dataset->splits[SPLIT_TRAIN].count = 0;
        return true;
    }
    struct sample_set *val = &dataset->sets[SPLIT_VAL];
    struct class_rules rules = {data->first_label, outputs, data->classes[0],
                                data->classes[0] ? data->classes : "the weights"};
    if (!index_validation(dataset, data, data->path, split, data->labels, err) ||
        !classes_assign(classes, &dataset->sets[SPLIT_TRAIN], val, &rules, err))
        return false;
    use_whole_sets(dataset);
    return true;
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

/* Takes the classes over, and on failure frees everything. */
static struct dataset *finish(struct dataset *dataset, bool ok, const struct data_settings *data,
                              struct names *classes, struct error *err)
{
    if (!ok) {
        names_free(classes);
    } else {
        copy_text(dataset->val_name, sizeof dataset->val_name, dataset->reading.val_name);
        dataset->val_is_test = split_hint_within(dataset->val_name) == HINT_TEST;
        dataset->facts = (struct data_facts){.train_samples = dataset->splits[SPLIT_TRAIN].count,
                                             .val_samples = dataset->splits[SPLIT_VAL].count,
                                             .zero_based = dataset->sets[SPLIT_TRAIN].zero_based,
                                             .class_count = (uint32_t)classes->count,
                                             .class_names = classes->items};
        if (dataset_survey(dataset, data, err)) return dataset;
    }
    dataset_close(dataset);
    return NULL;
}

struct dataset *dataset_open(const struct job *job, struct error *err)
{
    struct names classes = {0};
    struct dataset *dataset = begin(&job->data, &classes, err);
    bool ok =
        dataset && data_settings_check(&job->data, err) && open_for_training(dataset, job, &classes, err);
    return finish(dataset, ok, &job->data, &classes, err);
}

struct dataset *dataset_open_for_eval(const struct job *job, const char *split, char *const *class_names,
                                      uint32_t class_count, struct error *err)
{
    struct names classes = {0};
    struct dataset *dataset = begin(&job->data, &classes, err);
    bool ok = dataset != NULL;
    for (uint32_t i = 0; ok && class_names && !job->data.classes[0] && i < class_count; i++)
        ok = names_add(&classes, class_names[i], err);
    ok = ok && open_for_eval(dataset, job, split ? split : "", &classes, class_count, err);
    return finish(dataset, ok, &job->data, &classes, err);
}

const struct data_facts *dataset_facts(const struct dataset *dataset)
{
    return &dataset->facts;
}

void dataset_close(struct dataset *dataset)
{
    if (!dataset) return;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        free(dataset->splits[split].picks);
        samples_free(&dataset->sets[split]);
    }
    reading_free(&dataset->reading);
    data_facts_free(&dataset->facts);
    free(dataset);
}
