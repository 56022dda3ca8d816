/* What an opened data set tells the user about itself. */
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
    const char *source = dataset->reading.sources[split],
               *name = split == SPLIT_VAL && split_hint_exact(dataset->val_name) != HINT_VAL
                           ? dataset->val_name
                           : "";
    if (index->count == 0) return;
    say(lines, LOG_INFO, "%s%s%s%s: %zu image%s %s%s", split == SPLIT_TRAIN ? "training" : "validation",
        name[0] ? " (" : "", name, name[0] ? ")" : "", index->count, index->count == 1 ? "" : "s",
        source[0] ? "from " : "held out from the training data", source);
}

static void explain_classes(const struct dataset *dataset, struct names *lines)
{
    const struct data_facts *facts = &dataset->facts;
    enum split split = facts->train_samples > 0 ? SPLIT_TRAIN : SPLIT_VAL;
    size_t *counts = calloc(facts->class_count, sizeof *counts), shown = 0;
    if (!counts) return;
    for (size_t i = 0; i < dataset->splits[split].count; i++) {
        int32_t label = split_sample(&dataset->splits[split], i)->label;
        if (label != NO_LABEL) counts[label]++;
    }
    char text[1024] = "";
    for (uint32_t i = 0; i < facts->class_count && shown <= SHOWN_CLASSES; i++) {
        if (counts[i] == 0) continue;
        if (shown++ < SHOWN_CLASSES)
            append_text(text, sizeof text, "%s\"%.100s\" (%zu)", shown > 1 ? ", " : "", facts->class_names[i],
                        counts[i]);
        else
            append_text(text, sizeof text, ", ...");
    }
    say(lines, LOG_INFO, "%u class%s: %s", facts->class_count, facts->class_count == 1 ? "" : "es", text);
    free(counts);
}

void dataset_explain(const struct dataset *dataset, struct names *lines)
{
    const struct reading *reading = &dataset->reading;
    if (!reading->sources[SPLIT_TRAIN][0] && !reading->sources[SPLIT_VAL][0]) return;
    explain_split(dataset, SPLIT_TRAIN, lines);
    explain_split(dataset, SPLIT_VAL, lines);
    if (!dataset->sets[SPLIT_TRAIN].ignores_labels) explain_classes(dataset, lines);
    if (reading->left_out.count > 0)
        say(lines, LOG_INFO, "left out: %s", names_excerpt(&reading->left_out, "; ").text);
    for (size_t i = 0; i < reading->stray.count; i++)
        say(lines, LOG_WARNING, "left out: %s", reading->stray.items[i]);
}

bool dataset_check_classes(const struct dataset *dataset, struct error *err)
{
    const struct sample_set *set = &dataset->sets[SPLIT_TRAIN];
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
                       dataset->facts.class_names[only]);
}
