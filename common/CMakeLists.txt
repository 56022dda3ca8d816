belfry_may_include(common)
belfry_library(belfry_common LINK belfry_proto
  PkgConfig::libzmq PkgConfig::openssl PkgConfig::libuv PkgConfig::jansson PkgConfig::yaml-0.1 PkgConfig::libxxhash
  Threads::Threads m ${CMAKE_DL_LIBS})

list(TRANSFORM product_folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE product_sources CONFIGURE_DEPENDS ${patterns})
list(FILTER product_sources INCLUDE REGEX "/[^./][^/]*\\.(c|h|cu|cuh|proto)$")
file(CONFIGURE OUTPUT product_sources.txt CONTENT "${product_sources}")
add_custom_command(OUTPUT build_name.c DEPENDS ${product_sources} VERBATIM COMMENT "Naming the build"
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=build_name.c -DSOURCES=product_sources.txt -DVERSION=${PROJECT_VERSION}
          -P ${PROJECT_SOURCE_DIR}/cmake/name_build.cmake)
target_sources(belfry_common PRIVATE build_name.c)
