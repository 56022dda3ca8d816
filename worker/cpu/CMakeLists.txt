# Not find_package: Debian's CMake files for oneDNN insist on OpenCL's headers, which nothing here needs.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  message(FATAL_ERROR "The development files of oneDNN are missing; deploy/install-packages installs them")
endif()

belfry_library(belfry_cpu EXCLUDE "/avx2/[^/]*$" LINK belfry_common ${DNNL_LIBRARY})
target_include_directories(belfry_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

if(BELFRY_SANITIZE MATCHES fuzzer) # No fuzzer comes here, and its counters make the unrolled kernels slow to compile.
  target_compile_options(belfry_cpu PRIVATE -fno-sanitize=fuzzer-no-link)
endif()

# Otherwise GCC will not vectorise arithmetic under a condition. No value changes.
set_source_files_properties(loops.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# loops.c once more for each wider instruction set, as the table loops_<name>.
function(belfry_cpu_loops name)
  add_library(belfry_loops_${name} OBJECT loops.c)
  target_compile_definitions(belfry_loops_${name} PRIVATE LOOPS_NAME=${name})
  target_compile_options(belfry_loops_${name} PRIVATE ${ARGN})
  target_sources(belfry_cpu PRIVATE $<TARGET_OBJECTS:belfry_loops_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  file(GLOB avx2_sources CONFIGURE_DEPENDS avx2/*.c)
  target_sources(belfry_cpu PRIVATE ${avx2_sources})
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  belfry_cpu_loops(avx2 -mavx2)
  belfry_cpu_loops(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mprefer-vector-width=512)
endif()
