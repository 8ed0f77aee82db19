# Programs for the tests of multicast on RDMA.
if(TARGET wireup::verbs)
  add_executable(multicast join.c)
  target_link_libraries(multicast PRIVATE test_support wireup::verbs)
endif()
