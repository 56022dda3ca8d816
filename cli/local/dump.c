#include "cli/local/dump.h"

#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

#include "cli/local/output_file.h"
#include "common/host.h"
#include "common/log.h"
#include "common/suggest.h"
#include "common/util.h"
#include "vision/npz_writer.h"

#define FILES_ARRAY "files"

/* A module's output is that of the last layer within it. */
static int find_activation(const struct model *model, const char *name, struct error *err)
{
    const struct layer *head = model_head(model);
    if (strcmp(name, "features") == 0) return head->inputs[0];
    if (strcmp(name, "logits") == 0) return (int)(head - model->layers);
    struct suggestion suggestion = {.typed = name};
    suggestion_offer(&suggestion, "features");
    suggestion_offer(&suggestion, "logits");
    size_t length = strlen(name);
    for (int i = model->layer_count - 2; i >= 0; i--) {
        const char *known = model->layers[i].name;
        if (strncmp(known, name, length) == 0 && (known[length] == '\0' || known[length] == '.')) return i;
        suggestion_offer(&suggestion, known);
    }
    error_usage(err, "--dump: the model has no '%.100s'; give a name that `belfry inspect` lists, such as %s",
                name, suggestion.nearest ? suggestion.nearest : "features");
    return NONE;
}

static size_t row_floats(const struct dump *dump, size_t index)
{
    return shape_count(dump->model->layers[dump->layers[index]].out);
}

static bool is_listed(const struct dump *dump, const char *name)
{
    for (size_t i = 0; i < dump->count; i++)
        if (strcmp(dump->names[i], name) == 0) return true;
    return false;
}

bool dump_open(struct dump *dump, const struct model *model, const char *names, size_t images,
               struct error *err)
{
    dump->model = model;
    copy_text(dump->list, sizeof dump->list, names);
    char *rest = NULL;
    uint64_t bytes = 0;
    for (char *name = strtok_r(dump->list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        if (is_listed(dump, name)) continue;
        if (dump->count == MAX_DUMPS)
            return error_usage(err, "--dump takes at most %d names; give fewer", MAX_DUMPS);
        dump->names[dump->count] = name;
        dump->layers[dump->count] = find_activation(model, name, err);
        if (dump->layers[dump->count] == NONE) return false;
        bytes += images * row_floats(dump, dump->count++) * sizeof(float);
    }
    bool fits = bytes <= host_available_memory();
    for (size_t i = 0; fits && i < dump->count; i++) {
        dump->values[i] = malloc(images * row_floats(dump, i) * sizeof(float));
        fits = dump->values[i] != NULL;
    }
    return fits || error_fail(err, "--dump needs %llu MiB, more than is free; give fewer images or names",
                              (unsigned long long)divide_up(bytes, 1 << 20));
}

void dump_close(struct dump *dump)
{
    for (size_t i = 0; i < dump->count; i++) free(dump->values[i]);
}

/* Rows are stored as PyTorch would hold them, channels first. */
void dump_add(struct dump *dump, float *const *taps, size_t image)
{
    for (size_t i = 0; i < dump->count; i++) {
        size_t floats = row_floats(dump, i);
        size_t channels = dump->model->layers[dump->layers[i]].out.channels;
        size_t pixels = floats / channels;
        const float *from = taps[i] + image * floats;
        float *to = dump->values[i] + dump->rows * floats;
        for (size_t pixel = 0; pixel < pixels; pixel++)
            for (size_t channel = 0; channel < channels; channel++) to[channel * pixels + pixel] = *from++;
    }
    dump->rows++;
}

static struct npy_array describe_array(const struct dump *dump, size_t index)
{
    const struct layer *layer = &dump->model->layers[dump->layers[index]];
    struct shape shape = layer->out;
    bool flat = layer->kind == LAYER_GLOBAL_POOL || layer->kind == LAYER_LINEAR ||
                dump->layers[index] == model_head(dump->model)->inputs[0];
    return (struct npy_array){dump->names[index],
                              NPY_FLOAT32,
                              flat ? 2 : 4,
                              {dump->rows, shape.channels, shape.height, shape.width},
                              dump->values[index]};
}

bool dump_check_path(const char *path, bool overwrite, struct error *err)
{
    struct durable_file file;
    if (!output_begin(&file, path, err)) return false;
    durable_file_discard(&file);
    if (overwrite || access(path, F_OK) != 0) return true;
    zip_t *archive = zip_open(path, ZIP_RDONLY, NULL);
    bool is_dump = archive && zip_name_locate(archive, FILES_ARRAY ".npy", 0) >= 0;
    zip_discard(archive);
    return is_dump || error_output_exists(err, path);
}

bool dump_write(const struct dump *dump, const char *path, bool overwrite, char *const *files,
                struct error *err)
{
    struct npy_array arrays[MAX_DUMPS + 1];
    for (size_t i = 0; i < dump->count; i++) arrays[i] = describe_array(dump, i);
    arrays[dump->count] = (struct npy_array){FILES_ARRAY, NPY_TEXT, 1, {dump->rows}, files};
    struct durable_file file;
    if (!output_begin(&file, path, err) || !npz_write(&file, arrays, dump->count + 1, "", err) ||
        !output_finish(&file, overwrite, err))
        return false;
    log_info("wrote %s", path);
    return true;
}
