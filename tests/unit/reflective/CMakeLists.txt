farwire_unit_test(reflective ONE_THREAD
  SOURCES cluster.cpp simulation_test.cpp store_test.cpp workload.cpp
  LIBRARIES farwire_replica)

if(TARGET unit-reflective AND NOT FARWIRE_SANITIZE)
  add_test(NAME unit.reflective-long COMMAND unit-reflective --gtest_filter=Simulation.KeepsEvery*)
  set_tests_properties(unit.reflective-long PROPERTIES LABELS long TIMEOUT 3600
                       ENVIRONMENT FARWIRE_SEEDS=10000)
endif()
