/* head_order.h: a head that training takes over keeps each class's output, however the data orders them. */
#pragma once
#include "vision/weights/weights.h"

/* `flat` has been loaded from `weights`. If their head was kept, moves its rows to where the data has the
 * classes of the same names. The remaining classes get the remaining rows, in order. */
bool head_order_match(const struct weights *weights, const struct plan *plan, float *flat, struct error *err);
