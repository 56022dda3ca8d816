/* belfry eval: how well a model does on labelled images, computed in this process. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/figures/evaluation.h"
#include "cli/figures/print.h"
#include "cli/local/inputs.h"
#include "cli/local/runs_data.h"
#include "cli/page/page.h"
#include "cli/runs/summary.h"
#include "common/json_text.h"
#include "common/log.h"

static bool print_result(const struct evaluation *evaluation, struct error *err)
{
    const struct figures *figures = &evaluation->figures;
    /* A checkpoint says after which step it was written. */
    uint64_t step = strtoull(json_string_at(evaluation->trained->weights->file->metadata, "step"), NULL, 10);
    if (!evaluation->trained->settings.tool.json)
        figures_print(figures, evaluation->dataset);
    else if (!figures_print_json(figures, evaluation->dataset, step, err))
        return false;
    if (!figures->several_labels && has_binary_loss(evaluation->trained->weights->file->metadata))
        log_info("this loss is the softmax's cross-entropy; the run logged binary cross-entropy");
    if (figures->total.damaged)
        log_warning("damaged images that were left out: %" PRIu64, figures->total.damaged);
    return true;
}

static struct dataset *open_data(struct trained *trained, const struct settings *given, struct error *err)
{
    const struct job *job = &trained->settings.job;
    if (!trained_require_head(trained, err)) return NULL;
    struct eval_request request = {vision_local(&trained->settings)->feeder.split, trained->classes.items,
                                   (uint32_t)vision_of(job)->model.num_classes,
                                   trained->weights->file->metadata};
    if (!vision_of(job)->data.path[0]) return runs_data_open(trained, given, &request, err);
    struct dataset *dataset = dataset_open_for_eval(job, &request, err);
    if (dataset) dataset_explain(dataset, NULL);
    return dataset;
}

static bool begin_output(struct prediction_table *table, const struct settings *settings, struct error *err)
{
    const char *path = settings->tool.out;
    if (is_page_name(path)) return page_check(settings, err);
    if (path[0] && !has_extension(path, "csv"))
        return error_usage(err, "--out gets a row for each image, or a page; end its name in .csv or .html");
    return prediction_table_begin(table, settings, true, err);
}

static bool finish_output(struct evaluation *evaluation, const struct settings *settings, struct error *err)
{
    if (!is_page_name(settings->tool.out)) return prediction_table_finish(&evaluation->table, err);
    bool as_in_run = !vision_of(&settings->job)->data.path[0] && !settings->tool.best &&
                     !settings_given(settings, "eval-samples") && !settings_given(settings, "split");
    return page_write(&evaluation->figures, evaluation->dataset, evaluation->trained, as_in_run, err);
}

int eval_main(const struct settings *settings)
{
    struct error err;
    struct evaluation evaluation = {0};
    if (begin_output(&evaluation.table, settings, &err))
        evaluation.trained = trained_open(settings, vision_of(&settings->job)->model.weights, &err);
    if (evaluation.trained) evaluation.dataset = open_data(evaluation.trained, settings, &err);
    bool evaluated = evaluation.trained && evaluation.dataset &&
                     output_spare_dataset(settings, evaluation.dataset, &err) &&
                     evaluate(&evaluation, &err) && print_result(&evaluation, &err) &&
                     finish_output(&evaluation, settings, &err);
    prediction_table_close(&evaluation.table);
    figures_free(&evaluation.figures);
    dataset_close(evaluation.dataset);
    trained_close(evaluation.trained);
    return evaluated ? 0 : log_failure(&err);
}
