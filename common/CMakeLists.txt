belfry_library(belfry_common LINK belfry_proto
  PkgConfig::libzmq PkgConfig::libuv PkgConfig::jansson PkgConfig::yaml-0.1 PkgConfig::libxxhash
  PkgConfig::zlib PkgConfig::libzip Threads::Threads m ${CMAKE_DL_LIBS})
include(settings/recipes.cmake)
