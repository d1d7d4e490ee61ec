# The fuzzer drives the same QPs.
add_library(roce_station STATIC EXCLUDE_FROM_ALL station.cpp)
target_include_directories(roce_station PUBLIC .)
target_link_libraries(roce_station PUBLIC bare_qp farwire_roce_engine)

farwire_unit_test(roce-engine ONE_THREAD
  SOURCES congestion_test.cpp delivery_test.cpp gathering_test.cpp protocol_test.cpp
          simulation.cpp workload.cpp
  LIBRARIES roce_station)
