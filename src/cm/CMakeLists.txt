add_library(farwire_cm STATIC
  address_info.cpp
  channel.cpp
  endpoint.cpp
  exchange.cpp
  farewell.cpp
  ib_connector.cpp
  ib_request.cpp
  ib_session.cpp
  identifier.cpp
  identifier_address.cpp
  identifier_connection.cpp
  identifier_qp.cpp
  local_carrier.cpp
  manager.cpp
  party.cpp
  remote_carrier.cpp
  remote_hosts.cpp)
target_link_libraries(farwire_cm PUBLIC farwire_core farwire_wire)
