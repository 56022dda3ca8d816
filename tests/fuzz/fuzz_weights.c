/* Files of weights: safetensors, .npz, torch.save's, a checkpoint's metadata, and config.json. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "ps/run/checkpoint.h"
#include "vision/task/task.h"
#include "vision/weights/formats/any_format.h"
#include "vision/weights/weights.h"

static struct error err;

static void read_as_weights(const char *path, const void *data, size_t size)
{
    static struct settings settings;
    struct tensor_file *file = tensor_file_parse(path, data, size, any_format_parse, &err);
    struct weights *weights = file ? weights_from_file(path, file, "", &err) : NULL;
    if (!weights) return;
    safetensors_tensor_digest(weights->file); /* Touches every byte that a tensor claims. */
    /* A guess builds every model, which would leave time for few inputs. */
    if (!json_object_get(weights->options, "model"))
        json_object_set_new(weights->options, "model", json_string("resnet8"));
    settings_init(&settings);
    weights_settle(weights, &settings, &err);
    struct model *model =
        model_create(&(struct model_settings){.name = "resnet8", .num_classes = 2}, 8, &err);
    float *flat = malloc(model->floats * sizeof *flat);
    weights_load(weights, model, HEAD_MAY_BE_NEW, flat, &err);
    free(flat);
    model_destroy(model);
    weights_close(weights);
}

/* Saved again, so that the metadata has a checksum that holds and gets read. */
static void read_as_checkpoint(json_t *metadata)
{
    char *content = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&content, &bytes);
    struct safetensors_writer writer = {0};
    safetensors_declare(&writer, "empty", "F32", 1, (uint32_t[]){0});
    safetensors_write(&writer, metadata, stream, &err);
    safetensors_writer_free(&writer);
    fclose(stream);
    struct tensor_file *file = tensor_file_parse("saved", content, bytes, safetensors_parse, &err);
    if (!file || !safetensors_checksum_holds(file)) abort();
    bool damaged = false;
    struct checkpoint *checkpoint = checkpoint_from_file(file, &damaged, &err);
    struct settled_job *job = checkpoint ? settled_job_create(task_of(&checkpoint->job, &vision_task),
                                                              &checkpoint->job, &checkpoint->data, &err)
                                         : NULL;
    if (job) checkpoint_list_changes(checkpoint, job, err.message, sizeof err.message);
    settled_job_destroy(job);
    checkpoint_close(checkpoint);
    free(content);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Class names are read only for a file that has a head. This one's 72 bytes of header declare one. */
    static const char only_a_head[] =
        "\110\0\0\0\0\0\0\0"
        "{\"fc.weight\":{\"dtype\":\"F16\",\"shape\":[2,1],\"data_offsets\":[0,4]}}        data";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/config.json", getenv("TMPDIR") ? getenv("TMPDIR") : ".");
    FILE *config = size > 0 && data[0] == '{' ? fopen(path, "wbx") : NULL;
    if (config) {
        fwrite(data, 1, size, config);
        fclose(config);
        read_as_weights(path, only_a_head, sizeof only_a_head - 1);
        unlink(path);
    }
    read_as_weights(path, data, size);
    struct tensor_file *file = tensor_file_parse(path, data, size, any_format_parse, &err);
    if (file) read_as_checkpoint(file->metadata);
    tensor_file_close(file);
    return 0;
}
