#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/error.hpp"

// Questions that `farwire doctor` puts to the machine. None sends a packet or changes anything.
namespace farwire::cli {

// Whether one process may read and write the memory of another that is not its descendant.
Result<> try_copy_between_siblings();

// Whether processes can share memory and meet on an abstract Unix socket.
Result<> try_shared_memory();

// The user who has a UDP port in this network namespace, if anybody does.
std::optional<uid_t> udp_port_owner(uint16_t port);

// A numeric kernel parameter, by its path under /proc/sys.
std::optional<uint64_t> kernel_parameter(const std::string& name);

// The kernel's RDMA devices, never ours.
std::vector<std::string> kernel_rdma_devices();

}  // namespace farwire::cli
