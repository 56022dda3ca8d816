#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "cli/data/copies.h"
#include "cli/data/inspection.h"
#include "cli/local/output.h"
#include "common/json_text.h"
#include "common/parallel.h"
#include "common/util.h"
#include "feeder/data/read.h"
#include "feeder/render.h"

enum { BAR_CELLS = 30, PLAIN_PROGRESS_SECONDS = 10 };
#define BAR_SECONDS 0.1

static const char *const split_names[SPLIT_COUNT] = {"train", "val"};

/* Images are numbered through the training split and on through the validation split. That includes those
 * which training leaves out of it. */
struct check {
    const struct inspection *inspection;
    struct split_index splits[SPLIT_COUNT];
    size_t total, damaged;
    struct listed_image *images;
    json_t *in_both_splits, *with_two_labels;
    struct workspace *workspaces;
    char **faults;                 /* For each image: why it is damaged, or NULL. */
    size_t (*counts)[SPLIT_COUNT]; /* For each class. */
    bool on_terminal;
    double started, shown;
};

struct located {
    enum split split;
    const struct sample_set *set;
    const struct sample *sample;
};

static struct located locate(const struct check *check, size_t number)
{
    const struct split_index *splits = check->splits;
    enum split split = number < splits[SPLIT_TRAIN].count ? SPLIT_TRAIN : SPLIT_VAL;
    size_t index = split == SPLIT_TRAIN ? number : number - splits[SPLIT_TRAIN].count;
    return (struct located){split, splits[split].set, split_sample(&splits[split], index)};
}

static void show_progress(struct check *check, size_t done)
{
    double now = monotonic_seconds();
    if (done == 0 || now - check->shown < (check->on_terminal ? BAR_SECONDS : PLAIN_PROGRESS_SECONDS)) return;
    check->shown = now;
    double rate = (double)done / (now - check->started);
    if (check->on_terminal) {
        fputs("\r\033[K[", stderr);
        for (size_t i = 0; i < BAR_CELLS; i++) fputc(i < done * BAR_CELLS / check->total ? '#' : '.', stderr);
        fputs("] ", stderr);
    }
    fprintf(stderr, "%zu/%zu, %.0f img/s, %.0f s left%s", done, check->total, rate,
            (double)(check->total - done) / rate, check->on_terminal ? "" : "\n");
}

static bool check_image(void *context, int thread, size_t number, struct error *err)
{
    struct check *check = context;
    if (thread == 0) show_progress(check, number);
    struct workspace *workspace = &check->workspaces[thread];
    struct located at = locate(check, number);
    check->images[number] = (struct listed_image){.split = at.split, .set = at.set, .sample = at.sample};
    struct bytes bytes;
    struct image image;
    struct pixels pixels;
    struct error fault;
    if (sample_read(at.set, at.sample, &workspace->file, &bytes, &fault) == OUTCOME_OK) {
        check->images[number].key = XXH3_64bits(bytes.data, bytes.size);
        if (at.set->sources[at.sample->source].kind == SOURCE_ARRAY) return true;
        enum outcome outcome =
            image_open(&image, bytes, &vision_of(&check->inspection->settings->job)->data, false, &fault);
        if (outcome == OUTCOME_OK)
            outcome = image_decode(&workspace->decoder, &image,
                                   (struct rect){0, 0, image.width, image.height}, &pixels, &fault);
        if (outcome == OUTCOME_OK) return true;
        if (outcome == OUTCOME_FAILED)
            return error_fail(err, "%s: %s", sample_title(at.set, at.sample).text, fault.message);
    }
    check->images[number].key = 0;
    check->faults[number] = strdup(fault.message);
    return check->faults[number] || error_fail(err, "no memory to list the damaged images; free some memory");
}

static void print_table(const struct check *check)
{
    const struct dataset *dataset = check->inspection->dataset;
    printf("%7s %9s %9s  class\n", "label", split_names[SPLIT_TRAIN], split_names[SPLIT_VAL]);
    for (uint32_t i = 0; i < dataset->data_info.class_count; i++) {
        printf("%7u %9zu %9zu  ", i, check->counts[i][SPLIT_TRAIN], check->counts[i][SPLIT_VAL]);
        print_text(dataset->data_info.class_names[i]);
        putchar('\n');
    }
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (check->splits[split].count > 0)
            printf("%s: %zu images, from %s\n", split_names[split], check->splits[split].count,
                   check->splits[split].set->format);
    for (size_t i = 0; i < check->total; i++) {
        if (!check->faults[i]) continue;
        struct located at = locate(check, i);
        fputs("damaged: ", stdout);
        print_text(sample_title(at.set, at.sample).text);
        printf(": %s\n", check->faults[i]);
    }
    copies_print("in both splits", check->in_both_splits);
    copies_print("two labels", check->with_two_labels);
    printf("%u class%s, %zu damaged images\n", dataset->data_info.class_count,
           dataset->data_info.class_count == 1 ? "" : "es", check->damaged);
}

static void print_json(const struct check *check)
{
    const struct dataset *dataset = check->inspection->dataset;
    json_t *classes = json_array(), *damaged = json_array();
    for (uint32_t i = 0; i < dataset->data_info.class_count; i++)
        json_array_append_new(classes, json_pack("{so sI sI}", "name",
                                                 json_from_text(dataset->data_info.class_names[i]), "train",
                                                 (json_int_t)check->counts[i][SPLIT_TRAIN], "val",
                                                 (json_int_t)check->counts[i][SPLIT_VAL]));
    for (size_t i = 0; i < check->total; i++) {
        if (!check->faults[i]) continue;
        struct located at = locate(check, i);
        json_array_append_new(
            damaged, json_pack("{so ss so}", "file", json_from_text(sample_title(at.set, at.sample).text),
                               "split", split_names[at.split], "cause", json_from_text(check->faults[i])));
    }
    char fingerprint[20];
    snprintf(fingerprint, sizeof fingerprint, "%016llx", (unsigned long long)dataset->data_info.fingerprint);
    json_t *result = json_pack(
        "{ss sb sI sI ss so so sO sO}", "format", dataset->sets[SPLIT_TRAIN].format, "several_labels",
        dataset->data_info.several_labels, "train", (json_int_t)dataset->data_info.train_samples, "val",
        (json_int_t)check->splits[SPLIT_VAL].count, "fingerprint", fingerprint, "classes", classes, "damaged",
        damaged, "in_both_splits", check->in_both_splits, "two_labels", check->with_two_labels);
    print_json_line(result, 0);
    json_decref(result);
}

static bool check_all(struct check *check, struct error *err)
{
    check->started = check->shown = monotonic_seconds();
    bool ok = parallel_for(check->inspection->threads, check->total, check_image, check, err);
    if (check->on_terminal) fputs("\r\033[K", stderr);
    if (!ok || !copies_find(check->images, check->total, dataset_describe(check->inspection->dataset),
                            check->in_both_splits, check->with_two_labels, err))
        return false;
    for (size_t i = 0; i < check->total; i++) {
        struct located at = locate(check, i);
        struct class_list classes = sample_classes(at.set, at.sample);
        for (size_t k = 0; k < classes.count; k++) check->counts[classes.items[k]][at.split]++;
        check->damaged += check->faults[i] != NULL;
    }
    (check->inspection->settings->tool.json ? print_json : print_table)(check);
    fflush(stdout);
    return check->damaged == 0 ||
           error_fail(err, "%zu of %zu images cannot be used; remove them, or save them again as JPEG or PNG",
                      check->damaged, check->total);
}

bool data_check(const struct inspection *inspection, struct error *err)
{
    const struct dataset *dataset = inspection->dataset;
    const struct image_data_info *data_info = &dataset->data_info;
    if (!inspection->dataset->splits[SPLIT_TRAIN].set)
        return error_usage(err, "synthetic data has no files to check; give --data PATH");
    dataset_explain(inspection->dataset, NULL);
    struct check check = {.inspection = inspection,
                          .splits = {dataset->splits[SPLIT_TRAIN], dataset->splits[SPLIT_VAL]},
                          .in_both_splits = json_array(),
                          .with_two_labels = json_array(),
                          .on_terminal = isatty(STDERR_FILENO)};
    const struct sample_set *val = &dataset->sets[SPLIT_VAL];
    if (val->count > 0) check.splits[SPLIT_VAL] = (struct split_index){.set = val, .count = val->count};
    check.total = check.splits[SPLIT_TRAIN].count + check.splits[SPLIT_VAL].count;
    check.images = calloc(check.total, sizeof *check.images);
    check.workspaces = calloc((size_t)inspection->threads, sizeof *check.workspaces);
    check.faults = calloc(check.total, sizeof *check.faults);
    check.counts = calloc(data_info->class_count, sizeof *check.counts);
    bool ok = check.images && check.workspaces && check.faults && check.counts
                  ? check_all(&check, err)
                  : error_fail(err, "no memory to check %zu images; free some memory", check.total);
    for (int i = 0; check.workspaces && i < inspection->threads; i++) workspace_free(&check.workspaces[i]);
    for (size_t i = 0; check.faults && i < check.total; i++) free(check.faults[i]);
    json_decref(check.in_both_splits);
    json_decref(check.with_two_labels);
    free(check.images);
    free(check.workspaces);
    free(check.faults);
    free(check.counts);
    return ok && dataset_check_classes(inspection->dataset, err);
}
