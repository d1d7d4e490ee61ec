set(in_namespace ${PROJECT_SOURCE_DIR}/scripts/in-namespace --user 0)

add_library(nfs_requester STATIC requester.cpp)
target_include_directories(nfs_requester PUBLIC ../unit/support)
target_link_libraries(nfs_requester PUBLIC farwire_nfs)
farwire_cold_code(nfs_requester)

add_executable(nfs-tests relay_test.cpp rig.cpp service_test.cpp)
farwire_black_box(nfs-tests)
target_compile_definitions(nfs-tests PRIVATE FARWIRE_LAUNCHER="$<TARGET_FILE:farwire_cli>")
target_link_libraries(nfs-tests PRIVATE nfs_requester GTest::gtest_main)

# storage_test(NAME LABEL COMMAND...)
function(storage_test name label)
  add_test(NAME storage.${name} COMMAND ${ARGN})
  set_tests_properties(storage.${name} PROPERTIES LABELS ${label} TIMEOUT 900 SKIP_RETURN_CODE 77
                       ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)
endfunction()

foreach(wire shm roce iwarp)
  storage_test(gateway-${wire} behaviour ${in_namespace} loopback --
               env FARWIRE_WIRE=${wire} $<TARGET_FILE:nfs-tests> --gtest_brief=1)
  if(FARWIRE_SANITIZE)
    return()
  endif()
endforeach()

add_executable(nfs-load load.cpp)
target_link_libraries(nfs-load PRIVATE nfs_requester)
farwire_cold_code(nfs-load)

add_executable(lnet-peer lnet_peer.cpp)
target_link_libraries(lnet-peer PRIVATE farwire_lnet)
farwire_cold_code(lnet-peer)

find_library(SYSTEM_ISCSI iscsi)
if(SYSTEM_ISCSI)
  add_executable(iser-verify iser.c)
  target_link_libraries(iser-verify PRIVATE ${SYSTEM_ISCSI})
endif()

set(run ${CMAKE_CURRENT_SOURCE_DIR}/with-servers ${PROJECT_BINARY_DIR})
storage_test(ganesha clients ${run} namespaces ganesha_test)
storage_test(iser clients ${run} namespaces iser_test)
storage_test(lnet clients ${run} namespaces lnet_test.Roce lnet_test.Iwarp lnet_test.Rules)
storage_test(lnet-crowd long ${run} namespaces lnet_test.Crowd)
foreach(driver rxe siw)
  storage_test(${driver} long ${run} ${driver} linux_test.Usual)
  storage_test(${driver}-more long ${run} ${driver} linux_test.More)
  storage_test(lustre-${driver} long ${run} ${driver} lustre_test)
endforeach()
