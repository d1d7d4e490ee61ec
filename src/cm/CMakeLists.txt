add_library(farwire_cm STATIC
  address_info.cpp
  channel.cpp
  endpoint.cpp
  exchange.cpp
  farewell.cpp
  ib_connector.cpp
  ib_listener.cpp
  ib_port.cpp
  ib_request.cpp
  ib_session.cpp
  identifier.cpp
  identifier_address.cpp
  identifier_connection.cpp
  identifier_multicast.cpp
  identifier_qp.cpp
  iwarp_connector.cpp
  iwarp_listener.cpp
  iwarp_session.cpp
  local_carrier.cpp
  manager.cpp
  party.cpp
  remote_carrier.cpp
  remote_hosts.cpp)
farwire_cold_code(farwire_cm)
target_link_libraries(farwire_cm PUBLIC farwire_core farwire_iwarp farwire_wire)
