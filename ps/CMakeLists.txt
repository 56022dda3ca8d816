belfry_may_include(common ps)
belfry_library(belfry_ps LINK belfry_common)
