farwire_unit_test(roce-wire
  SOURCES capture_test.cpp icrc_test.cpp packet_test.cpp
  LIBRARIES farwire_wire)
target_compile_definitions(unit-roce-wire
  PRIVATE FARWIRE_CAPTURES="${PROJECT_SOURCE_DIR}/../shared/captures")
