# Compiles deploy/recipes/*.yaml into belfry_vision, as the table that options.h declares.
file(GLOB recipes CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/deploy/recipes/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes})
set(rows "")
foreach(recipe ${recipes})
  get_filename_component(name ${recipe} NAME_WLE)
  file(READ ${recipe} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
  string(APPEND rows "    {\"${name}\", \"${text}\"},\n")
endforeach()
file(CONFIGURE OUTPUT builtin_recipes.c @ONLY CONTENT
  "#include \"vision/options/options.h\"\n\nconst struct recipe builtin_recipes[] = {\n@rows@    {NULL, NULL},\n};\n")
target_sources(belfry_vision PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin_recipes.c)
