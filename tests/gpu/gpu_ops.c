/* gpu_ops PRECISION [PATTERN]: the operation suite on the CUDA backend, or those of its cases that match. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "common/log.h"
#include "tests/unit/ops/cases.h"
#include "tests/unit/ops/suite.h"
#include "worker/cuda_loader.h"

int main(int argc, char **argv)
{
    enum precision precision;
    if (argc < 2 || !precision_named(argv[1], &precision)) {
        fputs("usage: gpu_ops fp32|tf32|bf16|fp16 [PATTERN]\n", stderr);
        return ERROR_USAGE;
    }
    if (argc > 2) cmocka_set_test_filter(argv[2]);

    struct error err;
    bool gpu_present;
    const struct op_suite suite = {
        .backend = cuda_backend_load(&gpu_present, &err), .precision = precision, .fuses = true};
    if (!suite.backend) return log_failure(&err);
    return op_suite_run(&suite) != 0;
}
