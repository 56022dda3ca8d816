/* moco.h: momentum contrast as one graph: the key encoder, the query encoder, then the queue and the loss.
 * The key encoder runs first and has no backward pass, so its memory is free again for the other. */
#pragma once
#include "vision/model/families.h"

/* `input` is the builder's first layer. Returns the query encoder's features. */
struct features build_moco(struct builder *builder, int input, family_function *family,
                           const struct architecture *form, const struct objective_settings *moco,
                           uint32_t batch);
