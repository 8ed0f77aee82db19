# The library, shared and static, and its pkg-config and CMake packages.
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)

# A small message sets many neighbouring fields. Packing those into vectors costs more instructions
# than it saves.
add_compile_options(-fno-tree-slp-vectorize -fno-plt -fno-semantic-interposition)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS *.[ch] ../providers/*.[ch])
add_custom_command(OUTPUT build_name.c wireup.map DEPENDS ${hashed} wireup.map.in VERBATIM
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} "-DSOURCES=${hashed}"
    -DMAP=${CMAKE_CURRENT_SOURCE_DIR}/wireup.map.in -P ${PROJECT_SOURCE_DIR}/cmake/name_build.cmake)
add_library(wireup_build_name OBJECT build_name.c)
set_target_properties(wireup_build_name PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(wireup_build_name PRIVATE -fno-lto)
set(build_name $<TARGET_OBJECTS:wireup_build_name>)

# A small message crosses four files, so inline across them.
include(CheckIPOSupported)
check_ipo_supported(RESULT have_lto)
set(use_lto OFF)
if(WIREUP_LTO AND have_lto AND NOT WIREUP_SANITIZE)
  set(use_lto ON)
endif()

list(FILTER sources EXCLUDE REGEX "/modules/[^/]*$")
if(use_lto OR CMAKE_C_FLAGS MATCHES -flto)
  add_library(wireup SHARED ${sources} ${build_name})
else() # the same objects serve both libraries
  add_library(wireup SHARED $<TARGET_OBJECTS:wireup_inner> ${build_name})
endif()
set_target_properties(wireup PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${use_lto})
add_library(wireup::wireup ALIAS wireup)
# The inner headers and symbols, for the static library and the unit tests. Not installed.
add_library(wireup_inner STATIC ${sources} ${build_name})
target_include_directories(wireup_inner INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(wireup_inner INTERFACE PkgConfig::SODIUM)

foreach(target wireup wireup_inner)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE WIREUP_VERSION="${PROJECT_VERSION}")
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endforeach()
set_property(SOURCE util/release.c PROPERTY COMPILE_DEFINITIONS
  WIREUP_MAJOR=${PROJECT_VERSION_MAJOR} WIREUP_MINOR=${PROJECT_VERSION_MINOR}
  WIREUP_PATCH=${PROJECT_VERSION_PATCH})
set_source_files_properties(util/module.c PROPERTIES
  COMPILE_DEFINITIONS WIREUP_LIBRARY_DIR="${CMAKE_INSTALL_FULL_LIBDIR}")

# An archive has no version script. As one object with local symbols, inner names cannot clash with a
# program's own. That takes machine code, whatever a packager or an enclosing project asks for.
set_target_properties(wireup_inner PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
if(CMAKE_C_FLAGS MATCHES -flto)
  target_compile_options(wireup_inner PRIVATE -fno-lto)
endif()
add_custom_command(OUTPUT wireup.o DEPENDS wireup_inner
  COMMAND ${CMAKE_LINKER} -r -o wireup.o --whole-archive $<TARGET_FILE:wireup_inner>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=wu_* --keep-global-symbol=wireup_*
    wireup.o
  VERBATIM)
add_library(wireup_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/wireup.o)
add_library(wireup::static ALIAS wireup_static)
set_target_properties(wireup_static PROPERTIES OUTPUT_NAME wireup EXPORT_NAME static
  LINKER_LANGUAGE C)
target_link_libraries(wireup_static INTERFACE $<INSTALL_INTERFACE:sodium>)
# The modules find the library's private symbols in the program.
target_link_options(wireup_static INTERFACE LINKER:--export-dynamic)

foreach(target wireup wireup_inner wireup_static)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:PkgConfig::SODIUM> Threads::Threads
    ${CMAKE_DL_LIBS})
endforeach()

set(symbols ${CMAKE_CURRENT_BINARY_DIR}/wireup.map)
set_target_properties(wireup PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
  LINK_DEPENDS ${symbols})
# nodelete: the fork handlers and callers' error texts must outlive a dlclose.
target_link_options(wireup PRIVATE LINKER:--version-script=${symbols} LINKER:-z,nodelete
  LINKER:-Bsymbolic-functions)

# A module that wraps one library, and uses no inner code.
function(add_module name source library)
  add_library(wireup_${name} MODULE ${source} ${build_name})
  target_include_directories(wireup_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_options(wireup_${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map)
  target_link_libraries(wireup_${name} PRIVATE ${library} Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(wireup_${name} PROPERTIES OUTPUT_NAME ${name} PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/wireup INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS wireup_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/wireup)
endfunction()

pkg_check_modules(OPENSSL IMPORTED_TARGET libssl>=3 libcrypto>=3)
if(OPENSSL_FOUND)
  add_module(tls net/modules/tls.c PkgConfig::OPENSSL)
  add_dependencies(wireup wireup_tls)
else()
  message(WARNING "OpenSSL 3 was not found (libssl-dev), so this build cannot connect to another "
    "host unless encrypt=off is set.")
endif()

pkg_check_modules(PMIX IMPORTED_TARGET pmix>=4)
if(PMIX_FOUND)
  if(CMAKE_SKIP_INSTALL_RPATH) # pmix.pc asks for one
    set_property(TARGET PkgConfig::PMIX PROPERTY INTERFACE_LINK_OPTIONS)
  endif()
  add_module(pmix bootstrap/modules/pmix.c PkgConfig::PMIX)
else()
  message(WARNING "OpenPMIx 4 or later was not found (libpmix-dev), so this build cannot join "
    "under mpirun or srun --mpi=pmix.")
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/wireup)
write_basic_package_version_file(wireup-config-version.cmake COMPATIBILITY SameMajorVersion)
# Paths relative to the file keep an installed tree usable after it has moved.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT CMAKE_SKIP_INSTALL_RPATH)
  set(pc_rpath [[-Wl,-rpath,${libdir} ]])
endif()
configure_file(${PROJECT_SOURCE_DIR}/cmake/wireup.pc.in wireup.pc @ONLY)

add_subdirectory(../providers providers)

install(TARGETS wireup wireup_static EXPORT wireup)
install(FILES ${PROJECT_SOURCE_DIR}/include/wireup/wireup.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/wireup)
install(EXPORT wireup NAMESPACE wireup:: FILE wireup-targets.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_SOURCE_DIR}/cmake/wireup-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/wireup-config-version.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/wireup.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
