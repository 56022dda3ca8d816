set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O3")
# Assertions stay on in every build.
foreach(type RELWITHDEBINFO MINSIZEREL)
  string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_${type} "${CMAKE_C_FLAGS_${type}}")
endforeach()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE BELFRY_VERSION="${PROJECT_VERSION}")

# Without contraction, a sum has the same bits whether or not the processor has FMA.
set(c_flags -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
    -ffp-contract=off -fno-math-errno -fno-semantic-interposition -ffunction-sections)
if(BELFRY_WERROR)
  list(APPEND c_flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")

if(BELFRY_SANITIZE)
  set(sanitize_flags -fsanitize=${BELFRY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitize_flags}>")
  add_compile_definitions(BELFRY_SANITIZED)
  add_link_options(-fsanitize=${BELFRY_SANITIZE})
endif()

# A static library of every C file in and below the calling folder, less those that match EXCLUDE.
function(belfry_library name)
  cmake_parse_arguments(arg "" "EXCLUDE" "LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${arg_LINK})
endfunction()

# Lets the calling folder include these folders or files of the source tree, and no others. The compiler is given
# a folder of links to them in place of the tree's root, so any other include fails as a missing file.
function(belfry_may_include)
  set(root ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(REMOVE_RECURSE ${root})
  foreach(path ${ARGN})
    get_filename_component(parent ${root}/${path} DIRECTORY)
    file(MAKE_DIRECTORY ${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${root}/${path} SYMBOLIC)
  endforeach()
  include_directories(${root})
endfunction()
