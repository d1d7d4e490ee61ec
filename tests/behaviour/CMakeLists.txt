find_package(nlohmann_json REQUIRED)
# The system's libraries: farwire gets in as it does for any program, by `farwire run`.
find_library(FARWIRE_SYSTEM_VERBS ibverbs REQUIRED)
find_library(FARWIRE_SYSTEM_RDMACM rdmacm REQUIRED)

add_executable(behaviour
  harness/check.cpp
  harness/cm.cpp
  harness/counters.cpp
  harness/device.cpp
  harness/end.cpp
  harness/main.cpp
  harness/memory.cpp
  harness/owned.cpp
  harness/process.cpp
  harness/system.cpp
  harness/verbs.cpp
  cm_address_test.cpp
  cm_connection_test.cpp
  cm_lifetime_test.cpp
  completion_test.cpp
  device_test.cpp
  fault_test.cpp
  guest_test.cpp
  memory_test.cpp
  one_sided_test.cpp
  protection_test.cpp
  qp_state_test.cpp
  send_test.cpp
  srq_test.cpp
  tier_test.cpp
  unreliable_test.cpp)
target_include_directories(behaviour PRIVATE .)
# Optimising the tests takes far longer than it saves.
target_compile_options(behaviour PRIVATE -O0)
target_link_libraries(behaviour PRIVATE GTest::gtest nlohmann_json::nlohmann_json Threads::Threads
                      ${FARWIRE_SYSTEM_VERBS} ${FARWIRE_SYSTEM_RDMACM} ${CMAKE_DL_LIBS})

function(farwire_behaviour_test tier network)
  set(launcher ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/farwire)
  add_test(NAME behaviour.${tier}
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-namespace ${network} --
                   ${launcher} run --shm-tier ${tier} -- $<TARGET_FILE:behaviour> --gtest_brief=1)
  set_tests_properties(behaviour.${tier} PROPERTIES LABELS behaviour TIMEOUT 600
                       ENVIRONMENT BEHAVIOUR_LAUNCHER=${launcher})
endfunction()

farwire_behaviour_test(auto veth)
farwire_behaviour_test(map veth)
farwire_behaviour_test(copy veth)
farwire_behaviour_test(ring loopback)

if(NOT FARWIRE_SANITIZE)
  add_test(NAME behaviour.rxe
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-rxe ${PROJECT_SOURCE_DIR}/../shared/kernel-peer
                   $<TARGET_FILE:behaviour> --gtest_brief=1)
  set_tests_properties(behaviour.rxe PROPERTIES LABELS kernel-peer TIMEOUT 900 SKIP_RETURN_CODE 77)
endif()
