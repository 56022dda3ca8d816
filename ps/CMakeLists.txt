belfry_library(belfry_ps LINK belfry_common)
