/* foreign.h: what other tools' files need before they read like ours. Private to weights/. */
#pragma once
#include "vision/weights/weights.h"

/* Renames and transposes a tensorpack model, and sets the options that it implies. Leaves others alone. */
bool tensorpack_translate(struct weights *weights, struct error *err);

/* How one family of tools names a backbone's tensors. */
struct naming {
    const char *stem;        /* Its name for the first convolution's kernel. */
    const char *head;        /* Our name for the classifier of such a model. */
    const char *const *kept; /* Prefixes of the names that stay as they are, up to a NULL. May be NULL. */
    /* As naming_translate, for the other names. May be NULL. */
    bool (*translate)(const char *name, char ours[TENSOR_NAME_BYTES]);
    uint64_t stem_outputs; /* Tells namings with the same stem apart. 0: any. */
};

/* Writes our name for a tensor. False if the tensor is no part of the backbone. */
bool naming_translate(const struct naming *naming, const char *name, char ours[TENSOR_NAME_BYTES]);

/* The naming in which this tensor, less some prefix, is a network's stem; NULL if it is none's. */
const struct naming *naming_of_stem(const struct file_tensor *tensor);

/* Leaves one network in the file, under our names, and sets the digest. */
bool network_extract(struct weights *weights, struct error *err);

/* After that: gives torchvision's tensors timm's names and shapes where they differ, and sets the options
 * that such a model implies. Leaves others alone. */
bool torchvision_translate(struct weights *weights, struct error *err);

/* NULL marks the tensor for tensor_file_sort to drop. False when memory is short. */
bool rename_tensor(struct file_tensor *tensor, const char *name);

/* Reads the config.json beside the file, if there is one and it describes these tensors. */
bool config_read(struct weights *weights, struct error *err);

/* Whether the tensors are exactly those of the named model, but for the head. */
bool weights_fit(const struct weights *weights, const char *model_name);

bool weights_have_side_head(const struct weights *weights);

/* Takes `names` if it is an array of strings. */
bool weights_set_classes(struct weights *weights, const json_t *names, struct error *err);

/* Adds a sentence to those that weights_load logs. */
void weights_note(struct weights *weights, const char *format, ...) __attribute__((format(printf, 2, 3)));
