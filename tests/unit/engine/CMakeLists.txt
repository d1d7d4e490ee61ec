farwire_unit_test(engine SOURCES attention_test.cpp base_test.cpp rules_test.cpp sharing_policy_test.cpp
                  LIBRARIES farwire_core)
