/* weights.h: a file of weights, from Belfry or from another tool, as a model's flat vector. */
#pragma once
#include "common/tensor_file/safetensors.h"
#include "ps/run/file_names.h"
#include "vision/plan.h"

enum { IMAGENET_WITH_BACKGROUND = 1001 };

/* The "problem_type" by which a config.json says that the outputs are independent. */
#define SEVERAL_LABELS_PROBLEM "multi_label_classification"

/* Tensors have the built-in models' names and PyTorch's order of axes here, whatever the file's are. */
struct weights {
    char *path;
    struct tensor_file *file;
    uint64_t digest;         /* Of the tensors; other weights have another. */
    uint32_t outputs;        /* Of the head; 0 if the file has none. */
    bool is_sigmoid;         /* The file's head has one output, which has become the second of two. */
    struct error head_fault; /* If its code is set: why the file serves only as a backbone. */
    const char *lost_module; /* Hidden layers that went with a replaced classifier; NULL if none did. */
    char **class_names;      /* In label order; NULL if the file names none. */
    uint32_t class_count;    /* Of class_names. */
    json_t *options;         /* What the file says of model and preprocessing: texts, by option name. */
    json_t *unsupported;     /* What it asks for and we lack, by the option that overrules that, or by "". */
    json_t *notes;           /* Sentences on how the file was understood. */
};

/* Reads safetensors, .npz or a torch.save file, less the tensors that `skipped` names as --skip-tensors does.
 * A folder stands for its model.safetensors, or else its pytorch_model.bin. Refuses a file of Belfry's whose
 * checksum fails. */
struct weights *weights_open(const char *path, const char *skipped, struct error *err);
/* Takes over `file`, also on failure. */
struct weights *weights_from_file(const char *path, struct tensor_file *file, const char *skipped,
                                  struct error *err);
void weights_close(struct weights *weights); /* Accepts NULL. */

/* Sets the model and the preprocessing from the file, wherever the user gave none, and logs any guess.
 * Leaves vision_of(&job)->model.num_classes alone: in training the data decides it. */
bool weights_settle(const struct weights *weights, struct settings *settings, struct error *err);

/* Logs the preprocessing, padding and epsilon of a plan's `job` that neither the file nor the user states.
 * `given` has the user's options. If it is NULL, any value but the option's default counts as the user's. */
void weights_announce_preprocessing(const struct weights *weights, const struct job *job,
                                    const struct settings *given);

enum weights_head { HEAD_MUST_MATCH, HEAD_MAY_BE_NEW, HEAD_LEFT_OUT };

/* Overwrites each tensor of `flat`, and nothing between them. Any gap is an error; but a head that may be
 * new, and is absent or has another number of classes, keeps what `flat` holds. Logs the notes, and in
 * training what matched. */
bool weights_load(const struct weights *weights, const struct model *model, enum weights_head head,
                  float *flat, struct error *err);

/* The metadata that weights_open reads back: model, classes and preprocessing. NULL when memory is short. */
json_t *weights_describe(const struct job *job, char *const *class_names, uint32_t class_count);

/* Adds the num_batches_tracked that PyTorch keeps for each batch norm. Borrows `steps`. */
void weights_add_counters(struct safetensors_writer *writer, const struct model *model,
                          const uint64_t *steps);

/* Writes a safetensors file that torchvision loads with strict=True. `metadata` holds strings. The stream
 * keeps its own errors. */
bool weights_write(FILE *stream, const struct model *model, const float *flat, json_t *metadata,
                   struct error *err);
