# The providers: one library for verbs, and one for libfabric.

# libwireup-NAME, from `folder`: a public library, and also the module that the core
# loads for that transport. Its users link `public` too, and pkg-config knows that as `requires`.
function(add_provider name folder description public requires)
  set(target wireup_${name})
  file(GLOB_RECURSE own CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(${target} SHARED ${own} ${build_name})
  add_library(wireup::${name} ALIAS ${target})
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/api/${name}.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME wireup-${name} EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${map}
    INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON INTERPROCEDURAL_OPTIMIZATION ${use_lto})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  target_link_libraries(${target} PUBLIC wireup PRIVATE ${ARGN}
    INTERFACE $<INSTALL_INTERFACE:${public}>)
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete
    LINKER:--as-needed)
  if(NOT WIREUP_SANITIZE) # clang leaves a sanitizer's runtime to the program
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  configure_file(${PROJECT_SOURCE_DIR}/cmake/wireup-provider.pc.in wireup-${name}.pc @ONLY)
  install(TARGETS ${target} EXPORT wireup)
  install(FILES ${PROJECT_SOURCE_DIR}/include/wireup/${name}.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/wireup)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/wireup-${name}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

pkg_check_modules(IBVERBS IMPORTED_TARGET GLOBAL libibverbs>=1.12)
pkg_check_modules(RDMACM IMPORTED_TARGET GLOBAL librdmacm)
pkg_check_modules(IBUMAD IMPORTED_TARGET GLOBAL libibumad)
if(IBVERBS_FOUND AND RDMACM_FOUND AND IBUMAD_FOUND)
  add_provider(verbs verbs "A connection manager for programs with their own verbs data path"
    ibverbs libibverbs PkgConfig::IBVERBS PkgConfig::RDMACM PkgConfig::IBUMAD)
  target_link_libraries(wireup_verbs INTERFACE $<BUILD_INTERFACE:PkgConfig::IBVERBS>)
else()
  message(WARNING "rdma-core 35 or later was not found (libibverbs-dev, librdmacm-dev, "
    "libibumad-dev), so this build has no verbs transport and no libwireup-verbs.")
endif()

pkg_check_modules(LIBFABRIC IMPORTED_TARGET GLOBAL libfabric>=1.17)
if(LIBFABRIC_FOUND)
  add_provider(fabric ofi "N-way set-up for programs with their own libfabric data path"
    fabric libfabric PkgConfig::LIBFABRIC Threads::Threads)
  target_link_libraries(wireup_fabric INTERFACE $<BUILD_INTERFACE:PkgConfig::LIBFABRIC>)
else()
  message(WARNING "libfabric 1.17 or later was not found (libfabric-dev), so this build has no "
    "fabric transport and no libwireup-fabric.")
endif()
