add_library(farwire_roce_udp STATIC
  borrow.cpp
  datagram_reader.cpp
  mailbox.cpp
  packet_sender.cpp
  path_errors.cpp
  port_group.cpp
  socket_store.cpp
  sockets.cpp
  udp_port.cpp)
target_link_libraries(farwire_roce_udp PUBLIC farwire_core farwire_wire)
