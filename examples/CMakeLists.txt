# Each example is one file that uses only the public headers.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(name alltoall elastic epoll_loop event_builder exchange neighbours put_get ring survivor)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE wireup::wireup)
endforeach()

foreach(name kv_client kv_server)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE wireup::wireup Threads::Threads)
endforeach()

if(TARGET wireup_verbs)
  add_executable(verbs_ring verbs_ring.c)
  target_link_libraries(verbs_ring PRIVATE wireup::verbs)
endif()

if(TARGET wireup_fabric)
  foreach(name fabric_msg fabric_rdm)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE wireup::fabric)
  endforeach()
endif()
