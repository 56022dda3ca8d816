add_executable(bare_zeromq bare_zeromq.c)
target_link_libraries(bare_zeromq PRIVATE belfry_common)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(layers layers.c)
  target_link_libraries(layers PRIVATE belfry_worker)
endif()
