# These run other people's programs, which are not built with our sanitizers.
if(FARWIRE_SANITIZE)
  return()
endif()

add_test(NAME interop.rxe
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-rxe ${PROJECT_SOURCE_DIR}/../shared/kernel-peer
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/farwire ${CMAKE_CURRENT_BINARY_DIR}/rxe.pcap)
set_tests_properties(interop.rxe PROPERTIES LABELS kernel-peer TIMEOUT 900 SKIP_RETURN_CODE 77)
