
add_library(farwire_shm STATIC
  datagrams.cpp
  direct_access.cpp
  exports.cpp
  initiator.cpp
  link.cpp
  link_control.cpp
  links.cpp
  peer_memory.cpp
  peer_qp.cpp
  ring_offers.cpp
  shm_transport.cpp
  split_copy.cpp
  target.cpp)
target_link_libraries(farwire_shm PUBLIC farwire_core)
