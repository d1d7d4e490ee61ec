add_executable(unit-roce_udp
  member.cpp
  routing_test.cpp
  sending_test.cpp
  sharing_test.cpp
  support.cpp)
target_link_libraries(unit-roce_udp PRIVATE farwire_roce_udp GTest::gmock GTest::gtest_main)
# As root of that namespace, each test can make another for itself.
add_test(NAME unit.roce_udp
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-namespace --user 0 loopback --
                 $<TARGET_FILE:unit-roce_udp>)
set_tests_properties(unit.roce_udp PROPERTIES LABELS unit TIMEOUT 120 SKIP_RETURN_CODE 77)
