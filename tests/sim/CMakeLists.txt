belfry_library(belfry_sim EXCLUDE "main\\.c$" LINK belfry_ps belfry_worker)
add_executable(simulate main.c)
target_link_libraries(simulate PRIVATE belfry_sim)
if(TARGET fuzz_wire)
  target_link_libraries(fuzz_wire PRIVATE belfry_sim)
endif()

if(BELFRY_SANITIZE)
  add_test(NAME simulate COMMAND simulate --seeds 200)
  return()
endif()
add_test(NAME simulate COMMAND simulate --seeds 2000)
add_test(NAME simulate_crash_at_every_message COMMAND simulate --sweep --seeds 4 --steps 4)
add_test(NAME simulate_1000_workers COMMAND simulate --workers 1000 --seeds 1 --steps 4)

# The simulator again, on a copy of one source file with a bug planted in it. It must find the bug.
function(plant_bug name file sound broken)
  set(original ${PROJECT_SOURCE_DIR}/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${sound}" "${broken}" planted "${text}")
  if(planted STREQUAL text)
    message(FATAL_ERROR "${file} no longer says '${sound}'; plant the bug ${name} anew")
  endif()
  file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name}.c CONTENT "${planted}")
  add_executable(simulate_${name} main.c ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  target_link_libraries(simulate_${name} PRIVATE belfry_sim)
  set_target_properties(simulate_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME simulate_finds_${name} COMMAND simulate_${name} --seeds 2000)
  set_tests_properties(simulate_finds_${name} PROPERTIES PASS_REGULAR_EXPRESSION "^violation")
endfunction()

plant_bug(tower_counted_twice ps/shard/parts.c
  "span_contains(items[from].node, node)) return true"
  "span_contains(items[from].node, node))
     return add(items[from].values->data, items[from].values->data, values->data, values->bytes / 4), true")
plant_bug(commit_before_last_shard ps/coordinator/rounds.c "i < c->place_count" "i < MAX_OF(c->place_count - 1, 1)")
plant_bug(stale_generation ps/shard/shard.c
  "version_from_wire(piece->version).generation != shard->input.generation"
  "piece->chunk >= shard->chunk_count || !shard->slots[piece->chunk].owned")
