farwire_unit_test(lnet ONE_THREAD SOURCES buffers_test.cpp capture_test.cpp
                  LIBRARIES farwire_lnet_protocol)
