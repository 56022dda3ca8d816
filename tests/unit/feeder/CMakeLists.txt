belfry_unit_tests(belfry_feeder job_support)

# For tests/peers/test_ingredients.py.
add_executable(policy_driver policy_driver.c)
target_link_libraries(policy_driver PRIVATE belfry_feeder job_support test_options)
