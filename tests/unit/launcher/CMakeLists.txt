farwire_unit_test(host ONE_THREAD
  SOURCES counters_test.cpp fault_plan_test.cpp ip_address_test.cpp local_socket_test.cpp
          network_test.cpp settings_test.cpp
  LIBRARIES farwire_host)
farwire_unit_test(reply_address ONE_THREAD SOURCES reply_address_test.cpp LIBRARIES farwire_core)
