/* parallel.h: a loop whose iterations run on several threads. */
#pragma once
#include <stddef.h>

#include "common/error.h"

/* `thread` is below the number of threads; the caller's own is 0. */
typedef bool parallel_body(void *context, int thread, size_t index, struct error *err);

/* Fails only if the body does. It then stops early, and reports the one with the lowest index. */
bool parallel_for(int threads, size_t count, parallel_body *body, void *context, struct error *err);
