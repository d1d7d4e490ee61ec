# The formats and their rules, with no I/O.
add_library(farwire_lnet_protocol STATIC buffers.cpp message.cpp nid.cpp o2ib_message.cpp
            o2ib_session.cpp routing.cpp sock_session.cpp)
target_link_libraries(farwire_lnet_protocol PUBLIC farwire_gateway_common)

add_library(farwire_lnet STATIC node.cpp o2ib_link.cpp ping.cpp router.cpp tcp_link.cpp)
target_link_libraries(farwire_lnet PUBLIC farwire_lnet_protocol farwire)

# Their time goes to system calls and copies.
farwire_cold_code(farwire_lnet_protocol)
farwire_cold_code(farwire_lnet)

farwire_service_unit(lnet-router "An LNet router between RDMA and TCP"
  "--nid 192.0.2.1@o2ib --nid 198.51.100.1@tcp --allow 192.0.2.0/24,198.51.100.0/24"
  "# For port 988, and for calls from ports below 1024:\nAmbientCapabilities=CAP_NET_BIND_SERVICE")
