#include "cli/figures/print.h"

#include <inttypes.h>

#include "cli/local/output.h"
#include "common/json_text.h"
#include "common/util.h"

/* Of more than MAX_WHOLE_TABLE classes, only the WEAKEST_ROWS weakest are shown. */
enum { MAX_WHOLE_TABLE = 50, WEAKEST_ROWS = 20, CONFUSED_ROWS = 5 };

static void print_headline(const struct figures *figures, const struct dataset *dataset)
{
    struct eval_means means = eval_means(&figures->total);
    if (figures->several_labels)
        printf("mAP %.2f%%", 100 * figures->mean_score);
    else
        printf("top-1 %.2f%%, top-5 %.2f%%", 100 * means.top1, 100 * means.top5);
    printf(", loss %.4f on %" PRIu64 " images", means.loss, figures->total.samples);
    if (dataset->trained_in_val > 0) {
        printf(all_were_trained_on(dataset) ? " that the weights were trained on"
                                            : ", some of which the weights were trained on");
    } else if (dataset->data_info.val_name[0]) {
        fputs(" of the split ", stdout);
        print_text(dataset->data_info.val_name);
    }
    putchar('\n');
    if (!figures->several_labels) printf("balanced accuracy %.2f%%\n", 100 * figures->mean_score);
}

static void print_percent(double fraction)
{
    if (isnan(fraction))
        printf("%10s ", "-");
    else
        printf("%9.2f%% ", 100 * fraction);
}

/* The name comes last, so that neither its length nor its script disturbs the columns. */
static void print_class(const struct figures *figures, const struct class_figures *tally)
{
    if (figures->several_labels) print_percent(tally->average_precision);
    print_percent(class_recall(tally));
    print_percent(class_precision(tally));
    printf("%8" PRIu64 "  ", tally->samples);
    print_text(tally->name);
    putchar('\n');
}

static void print_classes(const struct figures *figures)
{
    putchar('\n');
    if (figures->several_labels) printf("%10s ", "AP");
    printf("%10s %10s %8s  class\n", "recall", "precision", "images");
    uint32_t present = figures->present_count, rows = present <= MAX_WHOLE_TABLE ? present : WEAKEST_ROWS;
    for (uint32_t i = 0; i < rows; i++) print_class(figures, &figures->classes[figures->weakest[i]]);
    if (rows < present) printf("These are the weakest %u of %u classes; --json lists all.\n", rows, present);
    if (present < figures->class_count)
        printf("Classes without images here, which %s leaves out: %u.\n",
               figures->several_labels ? "mAP" : "the balanced accuracy", figures->class_count - present);
}

static void print_most_confused(const struct figures *figures)
{
    struct confusion pairs[CONFUSED_ROWS];
    size_t count = figures_most_confused(figures, pairs, COUNT_OF(pairs));
    if (count) printf("\n%10s %10s  most confused: label -> prediction\n", "images", "of label");
    for (const struct confusion *pair = pairs; pair < pairs + count; pair++) {
        printf("%10" PRIu64 " ", pair->count);
        print_percent(share(pair->count, figures->classes[pair->label].samples));
        putchar(' ');
        print_text(figures->classes[pair->label].name);
        fputs(" -> ", stdout);
        print_text(figures->classes[pair->prediction].name);
        putchar('\n');
    }
}

void figures_print(const struct figures *figures, const struct dataset *dataset)
{
    print_headline(figures, dataset);
    print_classes(figures);
    print_most_confused(figures);
}

/* ---- JSON. Each function gives NULL when memory is short. ---- */

static json_t *describe_classes(const struct figures *figures)
{
    json_t *list = json_array();
    for (uint32_t i = 0; i < figures->class_count; i++) {
        const struct class_figures *tally = &figures->classes[i];
        append_item(&list,
                    json_pack("{so sI sI sI so so so*}", "name", json_from_text(tally->name), "samples",
                              (json_int_t)tally->samples, "correct", (json_int_t)tally->correct, "predicted",
                              (json_int_t)tally->predicted, "recall", json_from_real(class_recall(tally)),
                              "precision", json_from_real(class_precision(tally)), "average_precision",
                              figures->several_labels ? json_from_real(tally->average_precision) : NULL));
    }
    return list;
}

static json_t *describe_confusion(const struct figures *figures)
{
    json_t *list = json_array();
    for (size_t i = 0; i < figures->confusions.count; i++) {
        const struct confusion *cell = &figures->confusions.items[i];
        append_item(&list, json_pack("{si si sI}", "label", (int)cell->label, "prediction",
                                     (int)cell->prediction, "count", (json_int_t)cell->count));
    }
    return list;
}

static json_t *describe_calibration(const struct figures *figures)
{
    json_t *list = json_array();
    for (const struct calibration_bin *bin = figures->bins; bin < figures->bins + CALIBRATION_BINS; bin++)
        if (bin->count)
            append_item(&list, json_pack("{sI sf sf}", "count", (json_int_t)bin->count, "probability",
                                         bin->probability_sum / (double)bin->count, "accuracy",
                                         share(bin->correct, bin->count)));
    return list;
}

static json_t *describe_accuracy(const struct figures *figures)
{
    if (figures->several_labels)
        return json_pack("{sf so}", "accuracy", eval_means(&figures->total).top1, "mean_average_precision",
                         json_from_real(figures->mean_score));
    struct eval_means means = eval_means(&figures->total);
    return json_pack("{sI sI sf sf sf so}", "correct1", (json_int_t)figures->total.correct1, "correct5",
                     (json_int_t)figures->total.correct5, "top1", means.top1, "top5", means.top5,
                     "balanced_accuracy", figures->mean_score, "confusion", describe_confusion(figures));
}

bool figures_print_json(const struct figures *figures, const struct dataset *dataset, uint64_t step,
                        struct error *err)
{
    const struct eval_counts *total = &figures->total;
    const char *split = all_were_trained_on(dataset) ? "train" : data_info_val_name(&dataset->data_info);
    json_t *line = json_pack("{ss sI so sI sf sI sI}", "event", "eval", "step", (json_int_t)step, "split",
                             json_from_text(split), "samples", (json_int_t)total->samples, "loss",
                             eval_means(total).loss, "damaged", (json_int_t)total->damaged, "trained_on",
                             (json_int_t)dataset->trained_in_val);
    bool complete =
        json_object_update_new(line, describe_accuracy(figures)) == 0 &&
        json_object_update_new(line, json_pack("{so sf so}", "classes", describe_classes(figures),
                                               "calibration_error", figures->calibration_error, "calibration",
                                               describe_calibration(figures))) == 0;
    if (complete) print_json_line(line, 9);
    json_decref(line);
    return complete || error_fail(err, "no memory to print the result; free some");
}
