# The fuzzer drives the same QPs.
add_library(iwarp_station STATIC EXCLUDE_FROM_ALL stream_end.cpp)
target_include_directories(iwarp_station PUBLIC .)
target_link_libraries(iwarp_station PUBLIC bare_qp farwire_iwarp_engine)

farwire_unit_test(iwarp ONE_THREAD
  SOURCES capture_test.cpp stream_test.cpp LIBRARIES iwarp_station)
