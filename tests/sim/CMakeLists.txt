belfry_library(belfry_sim EXCLUDE "main\\.c$" LINK belfry_vision belfry_client)
add_executable(simulate main.c)
target_link_libraries(simulate PRIVATE belfry_sim test_options)
if(TARGET fuzz_wire)
  target_link_libraries(fuzz_wire PRIVATE belfry_sim test_options)
endif()

if(BELFRY_SANITIZE)
  add_test(NAME simulate COMMAND simulate --seeds 200)
  return()
endif()
add_test(NAME simulate COMMAND simulate --seeds 2000)
add_test(NAME simulate_crash_at_every_message COMMAND simulate --sweep --seeds 4 --steps 4)
add_test(NAME simulate_1000_workers COMMAND simulate --workers 1000 --seeds 1 --steps 4)

# The simulator again, on a copy of one source file with a bug planted in it. It must find the bug.
# Further arguments go to the simulator.
function(plant_bug name file correct broken)
  set(original ${PROJECT_SOURCE_DIR}/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${correct}" "${broken}" planted "${text}")
  if(planted STREQUAL text)
    message(FATAL_ERROR "${file} no longer says '${correct}'; plant the bug ${name} anew")
  endif()
  file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name}.c CONTENT "${planted}")
  add_executable(simulate_${name} main.c ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  target_link_libraries(simulate_${name} PRIVATE belfry_sim test_options)
  set_target_properties(simulate_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME simulate_finds_${name} COMMAND simulate_${name} --seeds 2000 ${ARGN})
  set_tests_properties(simulate_finds_${name} PROPERTIES PASS_REGULAR_EXPRESSION "^violation")
endfunction()

plant_bug(tower_counted_twice ps/optimizer/parts.c
  "span_contains(items[from].node, node)) return true"
  "span_contains(items[from].node, node))
     return add(items[from].values->data, items[from].values->data, part.values->data, floats_in(&part)), true")
plant_bug(commit_before_last_shard ps/coordinator/training.c
  "if (!version_equal(training->slots->items[i].done" "if (i < MAX_OF(training->slots->count - 1, 1) && !version_equal(training->slots->items[i].done")
plant_bug(stale_generation ps/coordinator/shard_slots.c "status->generation != generation" "false")
plant_bug(workers_word_trusted ps/coordinator/leases.c "worker->delivered = 0; /* Until it confirms. */" "continue;")
plant_bug(spare_seated_at_once ps/coordinator/shard_slots.c "slots->context->now >= slot->reserved_until" "true")
plant_bug(sick_worker_believed ps/coordinator/suspects.c "ENOUGH_WITNESSES = 3" "ENOUGH_WITNESSES = 1")
plant_bug(hung_feeder_forgiven client/protocol/batches.c "feeder->hung = true;" "" --steps 30)
plant_bug(stale_queue client/protocol/exchange.c "[chunk], result->version.step))" "[chunk], input->version.step))")
plant_bug(prepared_for_an_earlier_link common/member/member_protocol.c
  "m->link = (__typeof__(m->link)){0};" "m->link = (__typeof__(m->link)){.prepare_began = m->busy && m->link.prepare_began};")
plant_bug(first_weights_awaited_from_the_dead ps/chief/first_weights.c "if (fetch->asked == link) fetch->asked = 0;" "")
plant_bug(read_error_taken_for_damage ps/run/checkpoint_store.c "state == FILE_DAMAGED" "state != FILE_VALID")
plant_bug(pruning_without_the_best ps/run/checkpoint_store.c
  "&newest, err) != FILE_VALID) return false" "&newest, err) != FILE_VALID) newest.step = step")
