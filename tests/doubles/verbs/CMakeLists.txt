# The strict double of libibverbs: a library to preload, and the program that plays the hardware.
find_path(VERBS_HEADERS infiniband/verbs.h)
if(NOT VERBS_HEADERS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS library/*.c)
add_library(verbs-double MODULE protocol.c ${sources})
set_target_properties(verbs-double PROPERTIES C_VISIBILITY_PRESET hidden PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

file(GLOB sources CONFIGURE_DEPENDS fabric/*.c)
add_executable(verbs-fabric protocol.c ${sources})

foreach(target verbs-double verbs-fabric)
  target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE Threads::Threads)
endforeach()
# It is preloaded into shells and other programs that have no sanitizer.
target_compile_options(verbs-double PRIVATE -fno-sanitize=all)
target_link_options(verbs-double PRIVATE -fno-sanitize=all)

file(GLOB sources CONFIGURE_DEPENDS selftest/*.c)
add_executable(verbs-double-selftest ${sources})
target_link_libraries(verbs-double-selftest PRIVATE ibverbs)
