# The CUDA backend: a module that belfry loads at run time, built only where CUDA 13, cuBLAS and cuDNN are found.
option(BELFRY_CUDA "Build the CUDA backend if its toolkit is found" ON)
if(NOT BELFRY_CUDA)
  return()
endif()

find_program(BELFRY_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
  PATH_SUFFIXES bin)
if(NOT BELFRY_NVCC)
  message(STATUS "No CUDA backend: nvcc was not found")
  return()
endif()
execute_process(COMMAND ${BELFRY_NVCC} --version OUTPUT_VARIABLE nvcc_version)
if(NOT nvcc_version MATCHES "release 13\\.")
  message(STATUS "No CUDA backend: ${BELFRY_NVCC} is not of CUDA 13; set BELFRY_NVCC to one that is")
  return()
endif()

# FindCUDAToolkit knows neither cuDNN nor NVIDIA's wheels, whose libraries have only versioned names.
file(REAL_PATH ${BELFRY_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
# NVIDIA's name for Arm servers, such as Grace, is sbsa.
string(REPLACE aarch64 sbsa platform ${CMAKE_SYSTEM_PROCESSOR})
set(roots ${CUDNN_ROOT} ${toolkit} ${toolkit}/targets/${platform}-linux)
string(REPLACE ":" ";" programs "$ENV{PATH}:$ENV{HOME}/.local/bin")
foreach(folder ${programs})
  file(GLOB wheels ${folder}/../lib/python3*/*-packages/nvidia/cu13 ${folder}/../lib/python3*/*-packages/nvidia/cudnn)
  list(APPEND roots ${wheels})
endforeach()

foreach(part "cudart;cuda_runtime_api.h;13" "cublas;cublas_v2.h;13" "cudnn;cudnn_graph.h;9")
  list(POP_FRONT part name header major)
  find_path(BELFRY_${name}_HEADERS ${header} HINTS ${roots} PATH_SUFFIXES include)
  find_library(BELFRY_${name}_LIBRARY lib${name}.so.${major} HINTS ${roots} PATH_SUFFIXES lib64 lib)
  if(NOT BELFRY_${name}_HEADERS OR NOT BELFRY_${name}_LIBRARY)
    message(WARNING "No CUDA backend: ${header} or lib${name}.so.${major} was not found; see docs/gpu.md")
    return()
  endif()
endforeach()
message(STATUS "CUDA backend: ${BELFRY_NVCC} with ${BELFRY_cudnn_LIBRARY}")

add_library(belfry_cuda_headers INTERFACE)
target_include_directories(belfry_cuda_headers SYSTEM INTERFACE
  ${BELFRY_cudart_HEADERS} ${BELFRY_cublas_HEADERS} ${BELFRY_cudnn_HEADERS})

# The kernels use nothing newer than sm_80's instructions, so that PTX serves all later GPUs, and is kept for those
# not listed. ptxas reports each kernel's registers and spills, which tests/gpu reads.
set(architectures -gencode=arch=compute_75,code=sm_75 "-gencode=arch=compute_80,code=[sm_80,sm_90,sm_100,sm_120,compute_80]")
if(BELFRY_SANITIZE) # Sanitizers watch the host's code alone.
  set(architectures -gencode=arch=compute_80,code=compute_80)
endif()
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
set(report ${CMAKE_CURRENT_BINARY_DIR}/ptxas.txt)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels.h kernels/* ${PROJECT_SOURCE_DIR}/vision/model/activation.h)
add_custom_command(OUTPUT ${kernels} ${report} DEPENDS ${kernel_sources} VERBATIM
  COMMENT "Building the CUDA kernels" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "\"$@\" 2>\"$0\" || ! cat \"$0\" >&2" ${report}
    ${CMAKE_C_COMPILER_LAUNCHER} ${BELFRY_NVCC} -std=c++17 -O3 -I. -Xptxas=-v
    ${architectures}
    -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics
    $<$<BOOL:${BELFRY_WERROR}>:--Werror=all-warnings> -c worker/cuda/kernels/entries.cu -o ${kernels}
  COMMAND_EXPAND_LISTS)
add_custom_target(belfry_cuda_kernels DEPENDS ${kernels})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(belfry_cuda_host STATIC ${sources} ${PROJECT_SOURCE_DIR}/common/error.c)
set_target_properties(belfry_cuda_host PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(belfry_cuda_host PUBLIC belfry_cuda_headers)
target_include_directories(belfry_cuda_host SYSTEM PRIVATE ${libxxhash_INCLUDE_DIRS})

# The module names NVIDIA's libraries but no folder: worker/cuda_loader.c finds them and loads them first.
function(belfry_cuda_module target folder)
  get_target_property(binaries belfry_cuda_host BINARY_DIR)
  set_source_files_properties(${binaries}/kernels.o PROPERTIES GENERATED ON EXTERNAL_OBJECT ON)
  add_library(${target} MODULE ${ARGN} ${binaries}/kernels.o)
  add_dependencies(${target} belfry_cuda_kernels)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME belfry-cuda LIBRARY_OUTPUT_DIRECTORY ${folder}
    LINKER_LANGUAGE C C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
  target_link_options(${target} PRIVATE -Wl,--undefined=belfry_cuda_module)
  target_link_libraries(${target} PRIVATE belfry_cuda_host m
    ${BELFRY_cudnn_LIBRARY} ${BELFRY_cublas_LIBRARY} ${BELFRY_cudart_LIBRARY})
endfunction()

belfry_cuda_module(belfry_cuda ${PROJECT_BINARY_DIR})
install(TARGETS belfry_cuda LIBRARY DESTINATION lib/belfry COMPONENT cuda)
