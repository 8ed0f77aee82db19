# The Python extension. packaging/wireup_build.py builds it, and puts the rest of an install beside it.
set(WIREUP_PYTHON_HEADERS "" CACHE STRING "The directories of Python.h and pyconfig.h")

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(wireup_python MODULE ${sources})
target_include_directories(wireup_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(wireup_python SYSTEM PRIVATE ${WIREUP_PYTHON_HEADERS})
target_link_libraries(wireup_python PRIVATE wireup Threads::Threads)
target_compile_options(wireup_python PRIVATE -fno-plt)
get_target_property(use_lto wireup INTERPROCEDURAL_OPTIMIZATION)
set_target_properties(wireup_python PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
  INTERPROCEDURAL_OPTIMIZATION ${use_lto} C_VISIBILITY_PRESET hidden
  INSTALL_RPATH $ORIGIN/prefix/${CMAKE_INSTALL_LIBDIR})
install(TARGETS wireup_python DESTINATION ..)
