/* first_weights.h: what a job starts from: the seed and --weights. */
#pragma once
#include "vision/plan.h"

/* Sets the model and the preprocessing from --weights, wherever the user gave none, and notes the weights'
 * digest. If they are gone, a run that began from them supplies all of that. Call it on the chief's host,
 * after settings_parse and before job_check. */
bool settings_adopt_weights(struct settings *settings, struct error *err);

/* Fills the flat vector. */
bool plan_first_weights(const struct plan *plan, float *flat, struct error *err);
