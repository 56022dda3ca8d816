# The stand-in's libraries, under NVIDIA's file names. They change stacks and have hooks of their own, so they are
# never sanitized; the module that runs on them may be.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "-O3;$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
set(CMAKE_SKIP_BUILD_RPATH ON)

# As with NVIDIA's, symbols are versioned by their library's name, and a library stays once it is loaded.
function(stand_in_library target file folder)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${folder}
    LINKER_LANGUAGE C)
  target_link_options(${target} PRIVATE -Wl,--default-symver,-Bsymbolic,--as-needed,-z,nodelete)
  target_link_libraries(${target} PRIVATE belfry_cuda_headers m)
  add_dependencies(stand_in ${target})
endfunction()

add_custom_target(stand_in)
add_library(stand_in_runtime OBJECT blocks.c copies.c memory.c runtime.c streams.c)
add_library(stand_in_versions OBJECT versions.c)
target_link_libraries(stand_in_runtime PRIVATE belfry_cuda_headers)
target_link_libraries(stand_in_versions PRIVATE belfry_cuda_headers)

# Files in `overlay` take the place of the product's.
function(stand_in_cudart target folder overlay)
  stand_in_library(${target} libcudart.so.13 ${folder} kernels.cc $<TARGET_OBJECTS:stand_in_runtime>)
  target_include_directories(${target} BEFORE PRIVATE ${overlay})
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE -O1 -fno-exceptions -fno-strict-aliasing -fno-semantic-interposition
    -fsanitize=thread,alignment -fno-sanitize-recover=all --param=tsan-instrument-func-entry-exit=0)
endfunction()

stand_in_cudart(stand_in_cudart ${stand_in_folder} "")
stand_in_library(stand_in_cublas libcublas.so.13 ${stand_in_folder} cublas.c)
stand_in_library(stand_in_cudnn libcudnn.so.9 ${stand_in_folder} cudnn.c convolution.c $<TARGET_OBJECTS:stand_in_versions>)
target_link_libraries(stand_in_cublas PRIVATE stand_in_cudart)
target_link_libraries(stand_in_cudnn PRIVATE stand_in_cudart)
foreach(file libcuda.so.1 libcublasLt.so.13 libcudnn_graph.so.9 libcudnn_heuristic.so.9
    libcudnn_engines_precompiled.so.9 libcudnn_engines_runtime_compiled.so.9)
  stand_in_library(stand_in_${file} ${file} ${stand_in_folder} $<TARGET_OBJECTS:stand_in_versions>)
endforeach()

if(NOT BELFRY_SANITIZE)
  stand_in_library(stand_in_old_cudnn libcudnn_graph.so.9 ${fault_folder}/old_cudnn versions.c)
  target_compile_definitions(stand_in_old_cudnn PRIVATE USUAL_CUDNN=90100)

  plant_fault(missing_barrier cuda/kernels/columns.cuh "__syncthreads(); /* Every thread's sums are there. */" "")
  stand_in_cudart(stand_in_missing_barrier ${fault_folder}/missing_barrier ${fault_folder}/missing_barrier)
endif()
