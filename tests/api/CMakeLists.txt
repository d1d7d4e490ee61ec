add_executable(api-tests harness.cpp c_test.cpp group_test.cpp lifetime_test.cpp litmus_test.cpp
               pair_test.cpp parallel_test.cpp raw_test.cpp stranger_test.cpp trap_test.cpp)
farwire_black_box(api-tests)
target_compile_options(api-tests PRIVATE -Wno-dangling-else)
target_link_libraries(api-tests PRIVATE farwire GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})

set(in_namespace ${PROJECT_SOURCE_DIR}/scripts/in-namespace)

# api_test(NAME LABEL ENVIRONMENT COMMAND...)
function(api_test name label environment)
  add_test(NAME api.${name} COMMAND ${ARGN})
  # ThreadSanitizer would sleep for a second at the end of every process.
  list(APPEND environment TSAN_OPTIONS=atexit_sleep_ms=0)
  set_tests_properties(api.${name} PROPERTIES LABELS ${label} TIMEOUT 600 SKIP_RETURN_CODE 77
                       ENVIRONMENT "${environment}")
endfunction()

function(api_wire_test wire)
  api_test(${wire} behaviour "FARWIRE_WIRE=${wire};API_TEST_ROUTE=builtin ${wire}"
           ${in_namespace} loopback -- $<TARGET_FILE:api-tests> --gtest_brief=1 ${ARGN})
endfunction()

api_wire_test(shm)
if(FARWIRE_SANITIZE)
  return()
endif()
api_wire_test(roce)
api_wire_test(iwarp)
api_test(ring behaviour FARWIRE_SHM_TIER=ring ${in_namespace} loopback -- $<TARGET_FILE:api-tests>
         --gtest_brief=1 --gtest_filter=Pair.*:Litmus.*Torn*:Litmus.*Killed*)

api_test(sixteen long "API_TEST_MEMBERS=16;API_TEST_SILENCE_MS=1500"
         ${in_namespace} --user 0 loopback -- ${CMAKE_CURRENT_SOURCE_DIR}/on-four-hosts
         $<TARGET_FILE:api-tests> --gtest_brief=1 --gtest_filter=Litmus.*:*Barrier*:*Collective*)
set_tests_properties(api.sixteen PROPERTIES PROCESSORS 2)
api_test(installed clients "" ${in_namespace} --user 0 hosts --
         python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/installed_test.py ${PROJECT_BINARY_DIR})
foreach(driver rxe siw)
  api_test(${driver} long "" ${CMAKE_CURRENT_SOURCE_DIR}/with-kernel
           ${PROJECT_SOURCE_DIR}/../shared/kernel-peer ${driver} $<TARGET_FILE:api-tests>)
endforeach()

# It gives the linter the examples' flags. api.installed builds them as a user would.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/*.c*)
add_library(example-sources OBJECT EXCLUDE_FROM_ALL ${examples})
set_target_properties(example-sources PROPERTIES UNITY_BUILD OFF)
target_link_libraries(example-sources PRIVATE farwire)
