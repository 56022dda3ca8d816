#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/ops/suite.h"

int main(void)
{
    struct op_suite suite = {.backend = &cpu_backend, .precision = PRECISION_FP32};
    int failed = op_suite_run(&suite);

    /* A CPU computes in fp32 whatever the precision; only the kernels arrive differently. */
    cmocka_set_test_filter("*, odd*");
    suite.precision = PRECISION_BF16;
    failed += op_suite_run(&suite);
    suite.precision = PRECISION_FP16;
    failed += op_suite_run(&suite);
    return failed != 0;
}
