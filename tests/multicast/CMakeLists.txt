# Programs for the tests of multicast on RDMA.
if(TARGET wireup::verbs)
  add_executable(multicast join.c)
  target_link_libraries(multicast PRIVATE test_support wireup::verbs)

  # ibsim has no verbs, so this one has the subnet administrator's client alone.
  file(GLOB client ${PROJECT_SOURCE_DIR}/providers/verbs/cm/sa*.c)
  add_executable(sa-member sa_member.c ${client} ${PROJECT_SOURCE_DIR}/providers/verbs/cm/host_refcount.c)
  target_link_libraries(sa-member PRIVATE wireup_inner PkgConfig::IBUMAD)

  add_preload(as-ibsim as_ibsim.c)
  target_link_libraries(as-ibsim PRIVATE ${CMAKE_DL_LIBS})
endif()
