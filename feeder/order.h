/* order.h: the order of training samples, computed for one position at a time and kept nowhere. */
#pragma once
#include <stdint.h>

/* For each seed and pass, a different one-to-one map of [0, count) onto itself. */
uint64_t shuffled_index(uint64_t seed, uint64_t pass, uint64_t position, uint64_t count);
