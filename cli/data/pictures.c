/* `data preview` and `data dump`. */
#include <png.h>
#include <stdlib.h>

#include "cli/data/inspection.h"
#include "cli/local/output.h"
#include "cli/local/output_file.h"
#include "common/host.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/parallel.h"
#include "common/util.h"
#include "feeder/pipeline.h"
#include "vision/npz_writer.h"

enum { PREVIEW_IMAGES = 64, SHEET_GAP = 2 };

struct pictures {
    enum split split;
    bool augmented;
    size_t count, stride; /* Unaugmented, every stride-th image is taken. */
    size_t views;         /* Of each image, one after another. */
    size_t side, image_bytes;
    int32_t *labels; /* As the pipeline gives them. */
    uint8_t *pixels;
    struct pipeline *pipeline;
    struct workspace *workspaces;
};

static bool make_picture(void *context, int thread, size_t index, struct error *err)
{
    struct pictures *pictures = context;
    struct workspace *workspace = &pictures->workspaces[thread];
    uint8_t *to = pictures->pixels + index * pictures->views * pictures->image_bytes;
    uint8_t *second = pictures->views > 1 ? to + pictures->image_bytes : NULL;
    int32_t label = LABEL_DAMAGED;
    bool ok = pictures->augmented
                  ? pipeline_train(pictures->pipeline, workspace, 0, index, &label, to, second, err)
                  : pipeline_evaluate(pictures->pipeline, workspace, pictures->split,
                                      index * pictures->stride, &label, to, err);
    pictures->labels[index] = label;
    return ok;
}

/* `most` of them, unless --count says otherwise; with `spread`, from all over the split. */
static bool choose_pictures(struct pictures *pictures, const struct inspection *inspection, size_t most,
                            bool spread, struct error *err)
{
    const struct settings *settings = inspection->settings;
    pictures->split = inspection->split;
    size_t all = inspection->dataset->splits[pictures->split].count;
    if (all == 0 && vision_of(&settings->job)->objective.kind == OBJECTIVE_MOCO)
        return error_usage(err, "MoCo has no validation split; leave out --split");
    if (all == 0)
        return error_usage(err, "%s has no validation split; give --val or --val-split",
                           vision_of(&settings->job)->data.path);
    pictures->views = pictures->augmented ? objective_views(&vision_of(&settings->job)->objective) : 1;
    pictures->count =
        MIN_OF(vision_local(settings)->feeder.count ? (size_t)vision_local(settings)->feeder.count
                                                    : most / pictures->views,
               all);
    pictures->stride = spread ? all / pictures->count : 1;
    const struct data_settings *data = &vision_of(&settings->job)->data;
    pictures->side = (size_t)(!pictures->augmented && data->eval_size ? data->eval_size : data->image_size);
    pictures->image_bytes = view_bytes(1, pictures->side);
    double bytes = (double)(pictures->count * pictures->views) * (double)pictures->image_bytes;
    if (bytes <= (double)host_available_memory() / 2) return true;
    return error_usage(
        err,
        "%zu images take %.1f GiB, too much of this host's memory; give --count or a smaller --image-size",
        pictures->count, bytes / (1 << 30));
}

static bool make_pictures(struct pictures *pictures, const struct inspection *inspection,
                          const struct job *job, struct error *err)
{
    pictures->labels = calloc(pictures->count, sizeof *pictures->labels);
    pictures->pixels = calloc(pictures->count * pictures->views, pictures->image_bytes);
    pictures->workspaces = calloc((size_t)inspection->threads, sizeof *pictures->workspaces);
    pictures->pipeline =
        pipeline_create(inspection->dataset, job, &vision_local(inspection->settings)->feeder, err);
    bool ok = (pictures->labels && pictures->pixels && pictures->workspaces) ||
              error_fail(err, "no memory for %zu images; give a smaller --count", pictures->count);
    ok = ok && pictures->pipeline &&
         parallel_for(inspection->threads, pictures->count, make_picture, pictures, err);
    for (int i = 0; pictures->workspaces && i < inspection->threads; i++)
        workspace_free(&pictures->workspaces[i]);
    free(pictures->workspaces);
    pipeline_destroy(pictures->pipeline);
    return ok;
}

static void pictures_free(struct pictures *pictures)
{
    free(pictures->labels);
    free(pictures->pixels);
}

static bool write_png(const struct settings *settings, const uint8_t *pixels, size_t width, size_t height,
                      struct error *err)
{
    const char *path = settings->tool.out;
    struct durable_file file;
    if (!output_begin(&file, path, err)) return false;
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (uint32_t)width,
                       .height = (uint32_t)height,
                       .format = PNG_FORMAT_RGB,
                       .flags = PNG_IMAGE_FLAG_FAST};
    if (png_image_write_to_stdio(&image, file.stream, 0, pixels, 0, NULL))
        return output_finish(&file, settings->run.overwrite, err);
    durable_file_discard(&file);
    return error_fail(err, "cannot write %s (%s); check the free space, or give a smaller --count", path,
                      image.message);
}

static bool write_sheet(const struct settings *settings, const struct pictures *pictures, size_t columns,
                        struct error *err)
{
    size_t cell = pictures->side + SHEET_GAP, row_bytes = pictures->side * IMAGE_CHANNELS;
    size_t cells = pictures->count * pictures->views;
    size_t width = columns * cell - SHEET_GAP, height = divide_up(cells, columns) * cell - SHEET_GAP;
    uint8_t *sheet = malloc(width * height * IMAGE_CHANNELS);
    if (!sheet)
        return error_fail(err, "no memory for a sheet of %zu images; give a smaller --count",
                          pictures->count);
    memset(sheet, 255, width * height * IMAGE_CHANNELS);
    for (size_t i = 0; i < cells; i++)
        for (size_t y = 0; y < pictures->side; y++)
            memcpy(sheet + ((i / columns * cell + y) * width + i % columns * cell) * IMAGE_CHANNELS,
                   pictures->pixels + i * pictures->image_bytes + y * row_bytes, row_bytes);
    bool ok = write_png(settings, sheet, width, height, err);
    free(sheet);
    return ok;
}

static void print_labels(const struct inspection *inspection, const struct pictures *pictures, size_t columns)
{
    bool json = inspection->settings->tool.json;
    json_t *names = json_array();
    for (size_t i = 0; i < pictures->count; i++) {
        struct class_list classes =
            pipeline_classes(inspection->dataset, pictures->split, &pictures->labels[i]);
        struct path text = class_list_text(classes, inspection->dataset->data_info.class_names);
        const char *name = pictures->labels[i] < 0 ? "(damaged)" : classes.count ? text.text : "(none)";
        json_array_append_new(names, json_from_text(name));
        if (json || vision_of(&inspection->settings->job)->objective.kind == OBJECTIVE_MOCO) continue;
        print_text(name);
        fputs((i + 1) % columns && i + 1 < pictures->count ? " | " : "\n", stdout);
    }
    json_t *result = json_pack("{sI so}", "columns", (json_int_t)columns, "labels", names);
    if (json) print_json_line(result, 0);
    json_decref(result);
}

bool data_preview(const struct inspection *inspection, struct error *err)
{
    const struct settings *settings = inspection->settings;
    struct pictures pictures = {.augmented = inspection->split == SPLIT_TRAIN};
    bool ok = choose_pictures(&pictures, inspection, PREVIEW_IMAGES, true, err) &&
              make_pictures(&pictures, inspection, &settings->job, err);
    size_t columns = 1;
    while (ok && columns * columns * pictures.views < pictures.count) columns++;
    ok = ok && write_sheet(settings, &pictures, columns * pictures.views, err);
    if (ok) {
        print_labels(inspection, &pictures, columns);
        log_info("wrote %zu images to %s", pictures.count, settings->tool.out);
    }
    pictures_free(&pictures);
    return ok;
}

/* A label for each image; or with several, a row of 0 and 1. The caller frees the array's data, which is NULL
 * when memory is short. */
static struct npy_array label_array(const struct pictures *pictures, const struct dataset *dataset)
{
    bool several = dataset->data_info.several_labels;
    size_t width = several ? dataset->data_info.class_count : 1;
    int64_t *values = calloc(pictures->count * width + 1, sizeof *values);
    for (size_t i = 0; values && i < pictures->count; i++) {
        int64_t *row = values + i * width;
        struct class_list classes = pipeline_classes(dataset, pictures->split, &pictures->labels[i]);
        for (size_t k = 0; several && k < classes.count; k++) row[classes.items[k]] = 1;
        for (size_t k = 0; (!several || pictures->labels[i] < 0) && k < width; k++)
            row[k] = pictures->labels[i];
    }
    return (struct npy_array){"labels", NPY_INT64, several ? 2 : 1, {pictures->count, width}, values};
}

bool data_dump(const struct inspection *inspection, struct error *err)
{
    const struct settings *settings = inspection->settings;
    struct job job = settings->job;
    vision_of(&job)->data.shuffle &= settings_given(settings, "shuffle");
    if (!settings_given(settings, "augment")) vision_of(&job)->data.augment.kind = AUGMENT_NONE;
    struct pictures pictures = {.augmented =
                                    inspection->split == SPLIT_TRAIN &&
                                    (settings_given(settings, "augment") || vision_of(&job)->data.shuffle)};
    bool ok = choose_pictures(&pictures, inspection, SIZE_MAX, false, err) &&
              make_pictures(&pictures, inspection, &job, err);
    size_t side = pictures.side;
    struct npy_array arrays[] = {
        {"images", NPY_UINT8, 4, {pictures.count, side, side, IMAGE_CHANNELS}, pictures.pixels}, {0}};
    if (ok) arrays[1] = label_array(&pictures, inspection->dataset);
    ok = ok && (arrays[1].data || error_fail(err, "no memory for the labels; give a smaller --count"));
    if (pictures.views > 1)
        arrays[0] = (struct npy_array){"images",
                                       NPY_UINT8,
                                       5,
                                       {pictures.count, pictures.views, side, side, IMAGE_CHANNELS},
                                       pictures.pixels};
    struct durable_file file;
    ok = ok && output_begin(&file, settings->tool.out, err) &&
         npz_write(&file, arrays, COUNT_OF(arrays), "", err) &&
         output_finish(&file, settings->run.overwrite, err);
    if (ok)
        log_info("wrote %zu images of %zu x %zu to %s", pictures.count, pictures.side, pictures.side,
                 settings->tool.out);
    if (ok && settings->tool.json)
        printf("{\"images\":%zu,\"image_size\":%zu}\n", pictures.count, pictures.side);
    free((void *)arrays[1].data);
    pictures_free(&pictures);
    return ok;
}
