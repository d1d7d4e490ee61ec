farwire_unit_test(host
  SOURCES counters_test.cpp ip_address_test.cpp network_test.cpp settings_test.cpp
  LIBRARIES farwire_host)
farwire_unit_test(reply_address SOURCES reply_address_test.cpp LIBRARIES farwire_core)
