cmake_minimum_required(VERSION 3.22)
project(belfry VERSION 0.2.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(BELFRY_TESTS "Build the tests (needs cmocka)" OFF)
option(BELFRY_WERROR "Treat warnings as errors" OFF)
set(BELFRY_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)

# Each may use only folders before it.
set(product_folders proto common ps client vision worker feeder cli)
foreach(part ${product_folders})
  add_subdirectory(${part})
endforeach()

include(cmake/install.cmake)

if(BELFRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
