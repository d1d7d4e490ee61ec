#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What keeps RoCEv2's packets from a UDP socket that was bound without an error. Each call gives
// the cause and the way out, or "".
namespace farwire::host {

// An adapter with RoCE takes the packets for port 4791 before the kernel sees them.
std::string adapter_in_the_way(std::string_view interface, uint16_t udp_port);

// Some sandboxes ignore the program that steers a shared port's packets. It is tried on loopback.
std::string steering_fault();

}  // namespace farwire::host
