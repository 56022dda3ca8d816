find_program(PROTOC_C NAMES protoc-c)
if(NOT PROTOC_C)
  message(FATAL_ERROR "protoc-c is missing; deploy/install-packages installs it")
endif()

# NAME.proto becomes "proto/NAME.pb-c.h".
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/proto)
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
foreach(schema ${schemas})
  string(REGEX REPLACE "proto$" "pb-c" stem ${generated}/${schema})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h
    COMMAND ${PROTOC_C} --c_out=${generated} ${schema}
    DEPENDS ${PROJECT_SOURCE_DIR}/${schema} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  list(APPEND sources ${stem}.c)
endforeach()

add_library(belfry_proto STATIC ${sources})
target_include_directories(belfry_proto SYSTEM PUBLIC ${generated})
target_link_libraries(belfry_proto PUBLIC PkgConfig::libprotobuf-c)
