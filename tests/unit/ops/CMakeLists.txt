# The suite is a library, so that every backend's tests can link it.
belfry_library(belfry_op_suite EXCLUDE "/test_[^/]*$" LINK belfry_vision PkgConfig::cmocka)
belfry_unit_tests(belfry_op_suite belfry_cpu)

# The code that processors with narrower vectors than this one's take.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(instructions SSE41 AVX2)
    add_test(NAME test_cpu_ops_${instructions} COMMAND test_cpu_ops)
    set_tests_properties(test_cpu_ops_${instructions} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${instructions})
  endforeach()
endif()
