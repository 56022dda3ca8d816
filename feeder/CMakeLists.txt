belfry_may_include(common vision feeder)
belfry_library(belfry_feeder LINK belfry_vision PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebp
  PkgConfig::libgif PkgConfig::libtiff-4 PkgConfig::icu-uc ${CSV_LIBRARY})
# Only their headers: these libraries are optional, and loaded on first use.
target_include_directories(belfry_feeder SYSTEM PRIVATE ${libheif_INCLUDE_DIRS} ${libavif_INCLUDE_DIRS})
target_compile_definitions(belfry_feeder PRIVATE LIBAVIF_SOVERSION="${libavif_soversion}")
