belfry_may_include(common ps/run vision)
belfry_library(belfry_vision LINK belfry_ps PkgConfig::zlib PkgConfig::libzip)
include(options/recipes.cmake)
