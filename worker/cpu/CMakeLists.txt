# Not find_package: Debian's CMake files for oneDNN insist on OpenCL's headers, which nothing here needs.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  message(FATAL_ERROR "The development files of oneDNN are missing; deploy/install-packages installs them")
endif()

belfry_library(belfry_cpu EXCLUDE "/simd/[^/]*$" LINK belfry_vision ${DNNL_LIBRARY})
target_include_directories(belfry_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

if(BELFRY_SANITIZE MATCHES fuzzer) # No fuzzer comes here, and its counters make the unrolled kernels slow to compile.
  set(without_fuzzer -fno-sanitize=fuzzer-no-link)
endif()
target_compile_options(belfry_cpu PRIVATE ${without_fuzzer})

# Otherwise GCC will not vectorise arithmetic under a condition. No value changes.
set_source_files_properties(loops.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# The files that are compiled once for each instruction set, into tables whose names end in _<name>.
function(belfry_cpu_width name)
  add_library(belfry_cpu_${name} OBJECT loops.c simd/matrix.c simd/narrow.c simd/transforms.c)
  target_compile_definitions(belfry_cpu_${name} PRIVATE LOOPS_NAME=${name})
  target_compile_options(belfry_cpu_${name} PRIVATE ${ARGN} ${without_fuzzer})
  target_sources(belfry_cpu PRIVATE $<TARGET_OBJECTS:belfry_cpu_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(method_sources simd/band.c simd/depthwise.c simd/direct.c simd/kernel.c simd/one_by_one.c simd/whole_image.c
    simd/winograd.c)
  target_sources(belfry_cpu PRIVATE ${method_sources})
  set_source_files_properties(${method_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  belfry_cpu_width(avx2 -mavx2 -mfma)
  belfry_cpu_width(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mprefer-vector-width=512)
endif()
