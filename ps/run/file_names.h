/* file_names.h: the names by which other tools find a run's weights. */
#pragma once

/* The final weights in a run's folder. timm and Hugging Face use the same name. */
#define MODEL_FILE "model.safetensors"

/* The tensors of a checkpoint that are not weights begin so. */
#define OPTIMIZER_PREFIX "optimizer."
