/* What an opened data set tells the user about itself. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "feeder/dataset.h"

enum { SHOWN_CLASSES = 5 };

__attribute__((format(printf, 3, 4))) static void say(struct names *lines, enum log_level level,
                                                      const char *format, ...)
{
    char line[1200];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log_line(level, "%s", line);
    struct error ignored;
    if (lines) names_add(lines, line, &ignored);
}

static void explain_split(const struct dataset *dataset, enum split split, struct names *lines)
{
    const struct split_index *index = &dataset->splits[split];
    const char *source = dataset->reading.sources[split];
    if (index->count == 0) return;
    say(lines, LOG_INFO, "%s: %zu image%s %s%s",
        split == SPLIT_TRAIN ? "training" : data_info_val_name(&dataset->data_info), index->count,
        index->count == 1 ? "" : "s",
        !source[0]             ? "held out from the training data"
        : dataset->is_hold_out ? "that the weights' run held out from "
                               : "from ",
        source);
}

static void explain_validation(const struct dataset *dataset, struct names *lines)
{
    const struct split_index *val = &dataset->splits[SPLIT_VAL];
    const char *name = data_info_val_name(&dataset->data_info);
    if (dataset->left_out_of_val > 0)
        say(lines, LOG_WARNING,
            "left out: %zu of the %zu %s images, such as %s, since the same images are or were trained on%s",
            dataset->left_out_of_val, dataset->left_out_of_val + val->count, name,
            sample_title(val->set, dataset->first_left_out).text,
            val->count ? ""
                       : ". None remains, so there is no evaluation; give other images as --val, or give "
                         "--score-trained");
    else if (dataset->trained_in_val > 0)
        say(lines, LOG_WARNING,
            "the weights are trained on %zu of the %zu images that are evaluated, so the figures are not "
            "those of unseen images",
            dataset->trained_in_val, val->count);
    else if (dataset->may_be_trained)
        say(lines, LOG_WARNING,
            "Belfry 0.1.0 trained these weights and listed no images, and this is not that run's data as it "
            "was; give only images that it has not seen");
    else if (val->count < dataset->wanted_in_val)
        say(lines, val->count ? LOG_INFO : LOG_WARNING,
            "%zu images are held out, not %zu: copies count as one, and images that the weights have been "
            "trained on stay in training",
            val->count, dataset->wanted_in_val);
}

static void explain_classes(const struct dataset *dataset, struct names *lines)
{
    const struct image_data_info *data_info = &dataset->data_info;
    bool trains = data_info->train_samples > 0;
    uint64_t *val_counts =
        trains ? NULL : split_count_classes(&dataset->splits[SPLIT_VAL], data_info->class_count);
    const uint64_t *counts = trains ? data_info->class_counts : val_counts;
    if (!counts) return;
    size_t shown = 0;
    char text[1024] = "";
    for (uint32_t i = 0; i < data_info->class_count && shown <= SHOWN_CLASSES; i++) {
        if (counts[i] == 0) continue;
        if (shown++ < SHOWN_CLASSES)
            append_text(text, sizeof text, "%s\"%.100s\" (%" PRIu64 ")", shown > 1 ? ", " : "",
                        data_info->class_names[i], counts[i]);
        else
            append_text(text, sizeof text, ", ...");
    }
    uint32_t empty = 0;
    for (uint32_t i = 0; i < data_info->class_count; i++) empty += counts[i] == 0;
    if (empty > 0) append_text(text, sizeof text, "%s%u without images", shown ? ", and " : "", empty);
    say(lines, LOG_INFO, "%u class%s: %s", data_info->class_count, data_info->class_count == 1 ? "" : "es",
        text);
    free(val_counts);
}

static void explain_several_labels(const struct dataset *dataset, struct names *lines)
{
    const struct split_index *split =
        &dataset->splits[dataset->data_info.train_samples > 0 ? SPLIT_TRAIN : SPLIT_VAL];
    size_t labels = 0, without = 0;
    for (size_t i = 0; i < split->count; i++) {
        size_t own = sample_classes(split->set, split_sample(split, i)).count;
        labels += own;
        without += own == 0;
    }
    say(lines, LOG_INFO, "several labels for each image: %.2f on average, and %zu image%s with none",
        (double)labels / (double)MAX_OF(split->count, 1), without, without == 1 ? "" : "s");
}

void dataset_explain(const struct dataset *dataset, struct names *lines)
{
    const struct reading *reading = &dataset->reading;
    if (!reading->sources[SPLIT_TRAIN][0] && !reading->sources[SPLIT_VAL][0]) return;
    explain_split(dataset, SPLIT_TRAIN, lines);
    explain_split(dataset, SPLIT_VAL, lines);
    if (!dataset->sets[SPLIT_TRAIN].ignores_labels) explain_classes(dataset, lines);
    if (dataset->data_info.several_labels) explain_several_labels(dataset, lines);
    explain_validation(dataset, lines);
    if (reading->left_out.count > 0)
        say(lines, LOG_INFO, "left out: %s", names_excerpt(&reading->left_out, "; ").text);
    for (size_t i = 0; i < reading->stray.count; i++)
        say(lines, LOG_WARNING, "left out: %s", reading->stray.items[i]);
}

static bool check_lists_differ(const struct sample_set *set, struct error *err)
{
    for (size_t i = 1; i < set->count; i++)
        if (!class_lists_equal(sample_classes(set, set->samples), sample_classes(set, &set->samples[i])))
            return true;
    return error_usage(err, "the training images all have the same labels; add images with others");
}

bool dataset_check_classes(const struct dataset *dataset, struct error *err)
{
    const struct sample_set *set = &dataset->sets[SPLIT_TRAIN];
    if (set->several_labels) return check_lists_differ(set, err);
    int32_t only = NO_LABEL;
    for (size_t i = 0; i < set->count; i++) {
        int32_t label = set->samples[i].label;
        if (only != NO_LABEL && label != NO_LABEL && label != only) return true;
        only = MAX_OF(only, label);
    }
    return only == NO_LABEL || set->ignores_labels ||
           error_usage(err,
                       "the training images are all of one class, \"%s\"; give two classes or more, or "
                       "pre-train with --recipe moco-v2",
                       dataset->data_info.class_names[only]);
}
