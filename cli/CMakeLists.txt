belfry_may_include(common ps vision worker feeder cli)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(belfry ${sources})
target_link_libraries(belfry PRIVATE belfry_ps belfry_worker belfry_feeder)
