# The suite is a library, so that every backend's tests can link it.
belfry_library(belfry_op_suite EXCLUDE "/test_[^/]*$" LINK belfry_common PkgConfig::cmocka)
belfry_unit_tests(belfry_op_suite belfry_cpu)

# The code that a processor without AVX2 takes.
add_test(NAME test_cpu_ops_baseline COMMAND test_cpu_ops)
set_tests_properties(test_cpu_ops_baseline PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=SSE41)
