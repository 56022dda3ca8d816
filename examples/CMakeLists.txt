# Builds the example against an installed Belfry: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(belfry_examples LANGUAGES C)

find_package(Belfry 0.2 REQUIRED)
add_executable(spiral spiral.c)
target_link_libraries(spiral PRIVATE Belfry::belfry m)
