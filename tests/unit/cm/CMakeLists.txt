farwire_unit_test(cm ONE_THREAD SOURCES exchange_test.cpp simulation_test.cpp LIBRARIES farwire_cm)
# It sends no packet, but needs routes and ports of its own.
farwire_unit_test(cm_connector NAMESPACE veth SOURCES connector_test.cpp LIBRARIES farwire_cm)
