# Each fuzz_NAME.c here defines LLVMFuzzerTestOneInput. They link only in the `sanitize` preset, whose
# compiler has libFuzzer; other builds compile them, so that the linters see them.
file(GLOB sources CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  if(BELFRY_SANITIZE MATCHES "fuzzer-no-link")
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(${name} PRIVATE test_options belfry_worker belfry_feeder)
endforeach()
