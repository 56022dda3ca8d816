/* belfry predict: the likeliest classes of images, and any activations that are asked for. */
#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/local/dump.h"
#include "cli/local/guesses.h"
#include "cli/local/inference.h"
#include "cli/local/output.h"
#include "cli/local/output_file.h"
#include "cli/local/prediction_table.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/util.h"
#include "feeder/data/paths.h"
#include "feeder/files.h"

struct prediction {
    const struct trained *trained;
    struct names files;
    struct names read; /* Those that could be read. */
    struct dump dump;
    struct prediction_table table;
    struct guess *guesses; /* For the latest image, with room for all classes. */
    uint32_t guess_count;
};

static struct buffer *read_slice(void *context, uint32_t slice, struct error *err)
{
    const struct prediction *prediction = context;
    const struct plan *plan = &prediction->trained->plan;
    struct buffer *batch = buffer_create(plan_batch_bytes(plan));
    if (!batch) {
        error_fail(err, "no memory for the images; free some, or lower --tower-images");
        return NULL;
    }
    memset(batch->data, 0, batch->bytes);
    size_t image_bytes = shape_count(plan->model->layers[0].in);
    for (size_t i = 0; i < plan->tower_images; i++) {
        size_t file = (size_t)slice * plan->tower_images + i;
        uint8_t *pixels = batch_pixels(batch->data, plan->tower_images) + i * image_bytes;
        struct error damage;
        if (file >= prediction->files.count) {
            batch_labels(batch->data)[i] = LABEL_PADDING;
        } else if (!image_file_preprocess(prediction->files.items[file], &vision_of(&plan->job)->data, pixels,
                                          &damage)) {
            batch_labels(batch->data)[i] = LABEL_DAMAGED;
            log_warning("%s", damage.message);
        }
    }
    return batch;
}

static bool print_json(const struct prediction *prediction, const char *file, struct error *err)
{
    json_t *indices = json_array(), *labels = json_array(), *probabilities = json_array();
    for (const struct guess *guess = prediction->guesses;
         guess < prediction->guesses + prediction->guess_count; guess++) {
        char number[16];
        append_item(&indices, json_integer(guess->index));
        append_item(&labels, json_from_text(class_label(prediction->trained, guess->index, number)));
        append_item(&probabilities, json_real(guess->probability));
    }
    json_t *line = json_pack("{so so so so}", "file", json_from_text(file), "indices", indices, "labels",
                             labels, "probabilities", probabilities);
    if (!line) return error_fail(err, "no memory to print a prediction; free some");
    print_json_line(line, 7);
    json_decref(line);
    return true;
}

static void print_plain(const struct prediction *prediction, const char *file)
{
    print_text(file);
    putchar('\n');
    for (const struct guess *guess = prediction->guesses;
         guess < prediction->guesses + prediction->guess_count; guess++) {
        char number[16];
        printf("  %6.2f%%  ", 100 * guess->probability);
        print_text(class_label(prediction->trained, guess->index, number));
        putchar('\n');
    }
}

/* With several labels, every class that the model finds is shown, even beyond --top-k. */
static bool rank_classes(struct prediction *prediction, const float *logits)
{
    const struct trained *trained = prediction->trained;
    uint32_t classes = plan_classes(&trained->plan);
    prediction->guess_count = (uint32_t)MIN_OF(vision_local(&trained->settings)->top_k, classes);
    if (!plan_has_several_labels(&trained->plan))
        return guesses_rank(logits, classes, prediction->guesses, prediction->guess_count);
    uint32_t found = guesses_count_found(logits, classes);
    prediction->guess_count = MAX_OF(prediction->guess_count, found);
    return guesses_rank_independent(logits, classes, prediction->guesses, prediction->guess_count);
}

static void add_row(struct prediction *prediction, const char *file, const float *logits)
{
    const struct trained *trained = prediction->trained;
    const struct guess *top = prediction->guesses;
    char number[16];
    if (plan_has_several_labels(&trained->plan))
        prediction_table_add_several(&prediction->table, file, NULL, trained, logits);
    else
        prediction_table_add(&prediction->table, file, NULL, class_label(trained, top->index, number),
                             top->probability);
}

static bool print_slice(void *context, const struct slice_result *result, struct error *err)
{
    struct prediction *prediction = context;
    const struct plan *plan = &prediction->trained->plan;
    uint32_t outputs = model_head(plan->model)->out.channels;
    for (size_t i = 0; i < plan->tower_images; i++) {
        if (result->labels[i] == LABEL_PADDING) continue;
        const char *file = prediction->files.items[(size_t)result->slice * plan->tower_images + i];
        if (result->labels[i] == LABEL_DAMAGED) {
            prediction_table_add(&prediction->table, file, NULL, NULL, 0);
            continue;
        }
        const float *logits = result->taps[prediction->dump.count] + i * outputs + plan->model->first_class;
        if (!rank_classes(prediction, logits))
            return error_fail(
                err, "the outputs for %s are not finite; check the weights, --mean, --std and --precision",
                file);
        if (!names_add(&prediction->read, file, err)) return false;
        dump_add(&prediction->dump, result->taps, i);
        if (prediction->trained->weights->outputs == 0) continue;
        add_row(prediction, file, logits);
        bool json = prediction->trained->settings.tool.json;
        if (json && !print_json(prediction, file, err)) return false;
        if (!json && !prediction->table.file.stream) print_plain(prediction, file);
    }
    return fflush(stdout) == 0 || error_writing(err, "standard output", errno);
}

static bool find_files(const struct settings *settings, struct prediction *prediction, struct error *err)
{
    const struct tool_settings *tool = &settings->tool;
    const struct vision_local_options *own = vision_local(settings);
    if (settings->argument_count == 0) return error_usage(err, "no images are named; give files or folders");
    if (own->dump[0] ? !tool->out[0] || has_extension(tool->out, "csv") : has_extension(tool->out, "npz"))
        return error_usage(
            err,
            "--dump and --out FILE.npz go together; give both, such as --dump features --out features.npz");
    if (own->dump[0] && !dump_check_path(tool->out, settings->run.overwrite, err)) return false;
    for (int i = 0; i < settings->argument_count; i++) {
        const char *path = settings->arguments[i];
        if (is_url(path)) return error_usage(err, "%s " DATA_URL_REFUSAL, path);
        if (!image_files_find(path, &prediction->files, err)) return false;
    }
    return own->dump[0] || prediction_table_begin(&prediction->table, settings, false, err);
}

static bool spares_inputs(const struct prediction *prediction, const struct trained *trained,
                          struct error *err)
{
    const char *out = trained->settings.tool.out;
    bool spared = output_spare_input(out, trained->weights->path, err);
    for (size_t i = 0; spared && i < prediction->files.count; i++)
        spared = output_spare_input(out, prediction->files.items[i], err);
    return spared;
}

static bool dumps_head(const struct dump *dump)
{
    for (size_t i = 0; i < dump->count; i++)
        if (&dump->model->layers[dump->layers[i]] >= model_head(dump->model)) return true;
    return false;
}

static bool predict(struct prediction *prediction, struct trained *trained, struct error *err)
{
    const struct tool_settings *tool = &trained->settings.tool;
    const struct vision_local_options *own = vision_local(&trained->settings);
    size_t images = prediction->files.count;
    if (!own->dump[0] && !trained_require_head(trained, err)) return false;
    if (tool->out[0] && !spares_inputs(prediction, trained, err)) return false;
    /* A backbone runs under a head of zeros, of which nothing is printed. */
    bool classifies = trained->weights->outputs > 0;
    if (!classifies) vision_of(&trained->settings.job)->model.num_classes = 1;
    if (!trained_build(trained, NULL, err) || !inference_plan(trained, images, err) ||
        !dump_open(&prediction->dump, trained->plan.model, own->dump, images, err))
        return false;
    if (dumps_head(&prediction->dump) && !trained_require_head(trained, err)) return false;
    if (classifies && trained->classes.count == 0)
        log_info("the weights do not name their classes; --classes FILE does");
    prediction->trained = trained;
    prediction->guesses = calloc(plan_classes(&trained->plan), sizeof *prediction->guesses);
    if (!prediction->guesses) return error_fail(err, "no memory for the predictions; free some");

    int taps[MAX_DUMPS + 1];
    size_t dumps = prediction->dump.count;
    memcpy(taps, prediction->dump.layers, dumps * sizeof *taps);
    taps[dumps] = (int)(model_head(trained->plan.model) - trained->plan.model->layers);
    if (!inference_run(trained, &(struct inference){taps, dumps + 1, read_slice, print_slice, prediction},
                       err))
        return false;
    size_t read = prediction->read.count;
    if (!prediction_table_finish(&prediction->table, err)) return false;
    if (own->dump[0] && read > 0 &&
        !dump_write(&prediction->dump, tool->out, trained->settings.run.overwrite, prediction->read.items,
                    err))
        return false;
    return read == images ||
           error_fail(err, "%zu of %zu images could not be read; mend or leave out those named above",
                      images - read, images);
}

int predict_main(const struct settings *settings)
{
    struct error err;
    struct prediction prediction = {0};
    struct trained *trained = find_files(settings, &prediction, &err)
                                  ? trained_open(settings, vision_of(&settings->job)->model.weights, &err)
                                  : NULL;
    bool predicted = trained && predict(&prediction, trained, &err);
    trained_close(trained);
    free(prediction.guesses);
    prediction_table_close(&prediction.table);
    dump_close(&prediction.dump);
    names_free(&prediction.read);
    names_free(&prediction.files);
    return predicted ? 0 : log_failure(&err);
}
