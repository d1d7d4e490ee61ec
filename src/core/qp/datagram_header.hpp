#pragma once

#include <infiniband/verbs.h>

#include "host/ip_address.hpp"

namespace farwire::core {

// How a datagram came, or would have on a network.
struct Delivery {
  host::IpAddress source;
  host::IpAddress destination;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint16_t identification;
  size_t size;  // From the BTH to the ICRC.
};

struct DatagramHeader {
  ibv_grh bytes;  // For the start of the receive.
  // On Ethernet, adapters report the kind of header in place of the SL, and UCX relies on it.
  uint8_t network_type;
};
DatagramHeader datagram_header(const Delivery& delivery, bool is_ethernet);

}  // namespace farwire::core
