belfry_may_include(common client/belfry.h vision worker)
belfry_library(belfry_worker EXCLUDE "/worker/(cpu|cuda)/" LINK belfry_vision belfry_client)

add_subdirectory(cpu)
add_subdirectory(cuda)
target_link_libraries(belfry_worker PUBLIC belfry_cpu)
