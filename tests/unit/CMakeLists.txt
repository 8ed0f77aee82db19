# cmocka tests of the inner parts. Each test_*.c is one program.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE wireup_inner PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

target_sources(test_combine PRIVATE ../support/elements.c)
target_include_directories(test_combine PRIVATE ..)
target_link_libraries(test_combine PRIVATE m)

target_sources(test_quirks PRIVATE ${PROJECT_SOURCE_DIR}/providers/ofi/cm/quirks.c)

target_sources(test_sequence_stats PRIVATE ${PROJECT_SOURCE_DIR}/cli/bench/perf/sequence_stats.c)
target_include_directories(test_sequence_stats PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(test_sequence_stats PRIVATE m)

# The verdict is part of the command, not of the library.
set(verdict_sources common/common.c common/samples.c common/string_set.c common/terminal.c
  result/matrix.c analyze/retest.c analyze/path_classes.c analyze/scope.c
  analyze/verdict.c analyze/racks.c analyze/rounds.c analyze/series.c analyze/uplinks.c)
list(TRANSFORM verdict_sources PREPEND ${PROJECT_SOURCE_DIR}/cli/)
target_sources(test_verdict PRIVATE ${verdict_sources})
target_include_directories(test_verdict PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(test_verdict PRIVATE m)

set(record_sources common.c record.c string_set.c terminal.c)
list(TRANSFORM record_sources PREPEND ${PROJECT_SOURCE_DIR}/cli/common/)
target_sources(test_record PRIVATE ${record_sources})
target_include_directories(test_record PRIVATE ${PROJECT_SOURCE_DIR}/cli)

# A program with the inner code in it looks for modules beside itself.
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/wireup ${CMAKE_CURRENT_BINARY_DIR}/wireup SYMBOLIC)

# The monitor's mesh, with the whole verdict behind it.
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)
target_sources(test_monitor PRIVATE $<TARGET_OBJECTS:wireup_command_inner>)
target_link_libraries(test_monitor PRIVATE wireup_command_public PkgConfig::HWLOC Threads::Threads m)
target_link_options(test_monitor PRIVATE LINKER:--wrap=event_print)
