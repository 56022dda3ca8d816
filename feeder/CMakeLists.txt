belfry_library(belfry_feeder LINK belfry_common PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebp)
