set(check ${CMAKE_CURRENT_SOURCE_DIR}/no_circles)
add_test(NAME includes_of_ps COMMAND ${check} ps WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME includes_of_coordinator COMMAND ${check} ps/coordinator WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# The check itself, on two parts that include each other.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/circle/egg.c "#include \"circle/hen/hen.h\"\n")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/circle/hen/hen.c "#include \"circle/egg.h\"\n")
add_test(NAME includes_in_a_circle_are_found COMMAND ${check} circle)
set_tests_properties(includes_in_a_circle_are_found PROPERTIES PASS_REGULAR_EXPRESSION "in a circle")
