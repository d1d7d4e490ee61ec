# These run other people's programs, which are not built with our sanitizers.
if(FARWIRE_SANITIZE)
  return()
endif()

foreach(name rxe siw rxe-all siw-all)
  string(SUBSTRING ${name} 0 3 driver)
  add_test(NAME interop.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-kernel ${driver}
                   ${PROJECT_SOURCE_DIR}/../shared/kernel-peer
                   ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/farwire
                   ${CMAKE_CURRENT_BINARY_DIR}/${name}.pcap)
  set_tests_properties(interop.${name} PROPERTIES LABELS kernel-peer TIMEOUT 900
                       SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(interop.rxe-all interop.siw-all PROPERTIES LABELS long ENVIRONMENT TEST_ALL=1)
