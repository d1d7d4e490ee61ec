add_library(farwire_rsocket STATIC rsocket/stream.cpp)
target_link_libraries(farwire_rsocket PUBLIC farwire_util)

add_library(farwire_cm STATIC
  ib/exchange.cpp
  ib/exchange_driver.cpp
  ib/exit_disconnect.cpp
  ib/ib_connector.cpp
  ib/ib_listener.cpp
  ib/ib_port.cpp
  ib/ib_request.cpp
  ib/ib_session.cpp
  ib/local_carrier.cpp
  ib/remote_carrier.cpp
  ib/remote_hosts.cpp
  id/address_info.cpp
  id/addresses.cpp
  id/channel.cpp
  id/connection.cpp
  id/endpoint.cpp
  id/identifier.cpp
  id/manager.cpp
  id/memberships.cpp
  id/negotiation.cpp
  id/queues.cpp
  iwarp/iwarp_connector.cpp
  iwarp/iwarp_listener.cpp
  iwarp/iwarp_session.cpp)
farwire_cold_code(farwire_cm)
target_link_libraries(farwire_cm PUBLIC farwire_core farwire_iwarp farwire_wire)
