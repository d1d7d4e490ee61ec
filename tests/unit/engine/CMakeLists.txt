farwire_unit_test(engine SOURCES base_test.cpp rules_test.cpp LIBRARIES farwire_core)
