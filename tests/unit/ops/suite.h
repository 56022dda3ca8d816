/* suite.h: compares a backend's operations with the reference, as one group of cmocka tests. */
#pragma once
#include "worker/backend.h"

struct op_suite {
    const struct backend *backend;
    enum precision precision;
    bool fuses; /* The backend must absorb layers and use compact gradients where a case says so. */
};

/* Returns the number of failed tests. */
int op_suite_run(const struct op_suite *suite);
