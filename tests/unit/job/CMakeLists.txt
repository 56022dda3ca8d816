add_library(job_support STATIC support.c)
target_link_libraries(job_support PUBLIC belfry_vision PkgConfig::cmocka)
belfry_unit_tests(job_support)

# For tests/peers/test_optimizers.py and tests/cluster/test_recipes.py.
add_executable(update_driver update_driver.c)
target_link_libraries(update_driver PRIVATE job_support test_options)
