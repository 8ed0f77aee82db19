# Each example is one file that uses only the public header.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(name alltoall epoll_loop exchange ring)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE wireup::wireup)
endforeach()
