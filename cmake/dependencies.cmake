find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Each becomes the target PkgConfig::<name>.
foreach(name libzmq libuv libprotobuf-c jansson yaml-0.1 libxxhash zlib libzip libjpeg libpng libwebp)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${name})
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "The development files of ${name} are missing; deploy/install-packages installs them")
  endif()
endforeach()
