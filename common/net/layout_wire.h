/* layout_wire.h: a layout as a message, and back. */
#pragma once
#include "common/layout/layout.h"
#include "proto/wire.pb-c.h"

/* One block for the caller to free, which borrows from the layout. NULL when memory is short. */
Wire__Layout *layout_to_wire(const struct layout *layout);

/* Checks everything. `wire` may be NULL, which fails. */
struct layout *layout_from_wire(const Wire__Layout *wire, struct error *err);
