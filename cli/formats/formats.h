/* formats.h: a trained model as files for other tools. `metadata` is what weights_describe gives, and
 * "preparation". The streams keep their own errors. */
#pragma once
#include "cli/local/trained.h"

/* The steps from an image file to the network's input, as a string of sentences. NULL when memory is short.
 */
json_t *export_preparation(const struct plan *plan);

bool export_onnx(const struct trained *trained, json_t *metadata, FILE *stream, struct error *err);
/* Whether timm can build the model; otherwise fills `why`. */
bool timm_can_build(const struct trained *trained, struct error *why);
bool export_timm_config(const struct trained *trained, FILE *stream, struct error *err);
