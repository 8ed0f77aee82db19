# perftest's front end. It is an executable of its own so that the command runs without rdma-core.
if(NOT TARGET wireup_verbs)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(wireup_perftest ${sources} ../common.c ../report/save.c ../report/terminal.c)
target_include_directories(wireup_perftest PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wireup_perftest PRIVATE wireup_verbs wireup PkgConfig::JANSSON m)
set_target_properties(wireup_perftest PROPERTIES OUTPUT_NAME wireup-perftest
  INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS wireup_perftest)
