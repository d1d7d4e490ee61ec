farwire_unit_test(nfs ONE_THREAD SOURCES capture_test.cpp format_test.cpp LIBRARIES farwire_nfs)
