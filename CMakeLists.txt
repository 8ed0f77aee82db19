cmake_minimum_required(VERSION 3.20)
project(wireup VERSION 0.2.0 LANGUAGES C
  DESCRIPTION "Connect N processes over the best path between each pair")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(WIREUP_COMMAND "Build the wireup command (needs jansson and hwloc)" ${top_level})
option(WIREUP_EXAMPLES "Build the examples" ${top_level})
option(WIREUP_TESTS "Build the tests (needs cmocka)" OFF)
option(WIREUP_WERROR "Treat compiler warnings as errors" OFF)
option(WIREUP_LTO "Optimise the library at link time" ON)
set(WIREUP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
  -Wvla $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation> $<$<BOOL:${WIREUP_WERROR}>:-Werror>)
if(WIREUP_SANITIZE)
  add_compile_options(-fsanitize=${WIREUP_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WIREUP_SANITIZE})
endif()

add_subdirectory(src)
if(WIREUP_COMMAND)
  add_subdirectory(cli)
  add_subdirectory(tools/perftest)
  add_subdirectory(man)
  install(FILES cli/completion.bash RENAME wireup
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
if(WIREUP_EXAMPLES)
  add_subdirectory(examples)
endif()
if(WIREUP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
