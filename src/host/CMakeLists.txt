add_library(farwire_host STATIC
  core_shortage.cpp
  counter_reader.cpp
  counters.cpp
  cross_memory.cpp
  descriptor_limit.cpp
  ip_address.cpp
  local_socket.cpp
  memory_map.cpp
  netlink.cpp
  network.cpp
  network_monitor.cpp
  peer_user.cpp
  port_claim.cpp
  port_identity.cpp
  slot.cpp
  text_file.cpp
  udp_obstacles.cpp)
target_link_libraries(farwire_host PUBLIC farwire_settings)
