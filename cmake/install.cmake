# `cmake --install`, and Debian packages from `cpack`: belfry, and belfry-cuda where that backend is built.
set(packaging ${PROJECT_SOURCE_DIR}/deploy/package)
set(manual ${PROJECT_BINARY_DIR}/man1)

add_custom_command(OUTPUT ${manual}/belfry.1.gz VERBATIM COMMENT "Writing the manual pages"
  DEPENDS belfry ${packaging}/write-manual ${packaging}/manual.awk
  COMMAND ${packaging}/write-manual ${manual} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:belfry>)
add_custom_target(manual ALL DEPENDS ${manual}/belfry.1.gz)

install(TARGETS belfry DESTINATION bin)
install(DIRECTORY ${manual} DESTINATION share/man)
install(FILES ${packaging}/completion.bash DESTINATION share/bash-completion/completions RENAME belfry)
install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system FILES_MATCHING PATTERN *.service)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME belfry.conf)
install(FILES ${packaging}/copyright DESTINATION share/doc/belfry)
install(FILES ${packaging}/copyright DESTINATION share/doc/belfry-cuda COMPONENT cuda EXCLUDE_FROM_ALL)
install(DIRECTORY docs/ DESTINATION share/doc/belfry OPTIONAL)
install(DIRECTORY deploy/slurm DESTINATION share/doc/belfry/examples USE_SOURCE_PERMISSIONS OPTIONAL)
install(FILES deploy/systemd/belfry.env DESTINATION share/doc/belfry/examples)

# What pip adds to python/belfry_torch; see pyproject.toml. A wheel holds no links, so the library has one name.
if(SKBUILD)
  install(TARGETS belfry DESTINATION belfry_torch/bin COMPONENT wheel)
  install(PROGRAMS $<TARGET_FILE:libbelfry> DESTINATION belfry_torch/lib RENAME libbelfry.so COMPONENT wheel)
  install(PROGRAMS ${packaging}/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME belfry COMPONENT wheel)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Belfry project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trainer of neural networks on parameter servers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_COMPONENTS_ALL program)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME belfry)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS "dataset-fashion-mnist, libcurl4, ca-certificates, libheif1, libavif${libavif_soversion}")
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION
  "Belfry trains image classifiers on one host or many, with servers, workers\n"
  "and data feeders that may come and go without changing the result.")
list(JOIN CPACK_DEBIAN_PROGRAM_DESCRIPTION "" CPACK_DEBIAN_PROGRAM_DESCRIPTION)

# NVIDIA's libraries may come from a toolkit, from wheels or from conda, so no package is demanded for them.
if(TARGET belfry_cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME belfry-cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "belfry (= ${PROJECT_VERSION}), libc6")
  set(CPACK_DEBIAN_CUDA_DESCRIPTION "The backend for NVIDIA GPUs. It needs CUDA 13, cuBLAS and cuDNN 9.")
endif()
include(CPack)
