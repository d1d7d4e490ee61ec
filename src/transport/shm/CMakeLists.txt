
add_library(farwire_shm STATIC
  exports.cpp
  initiator.cpp
  initiator_replies.cpp
  initiator_words.cpp
  link.cpp
  link_control.cpp
  peer_memory.cpp
  shm_datagrams.cpp
  shm_groups.cpp
  shm_transport.cpp
  target.cpp)
target_link_libraries(farwire_shm PUBLIC farwire_core)
