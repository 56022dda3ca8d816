/* foreign.h: what other tools' files need before they read like ours. Private to this folder. */
#pragma once
#include "common/weights/weights.h"

/* Renames and transposes a tensorpack model, and sets the options that it implies. Leaves others alone. */
bool tensorpack_translate(struct weights *weights, struct error *err);

/* Reads the config.json beside a timm file, if there is one and it describes these tensors. */
bool timm_config_read(struct weights *weights, struct error *err);

/* Whether the tensors are exactly those of the named model, but for the head. */
bool weights_fit(const struct weights *weights, const char *model_name);

/* Takes `names` if it is an array of strings. */
bool weights_set_classes(struct weights *weights, const json_t *names, struct error *err);
