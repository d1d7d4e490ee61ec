#pragma once

#include <string_view>

#include "abi/discovery/tree.hpp"

namespace farwire::discovery {

void add_port_counters(Tree& tree, const std::string& port);
// The value of a node that add_port_counters() has made: the sum over this user's processes in this
// network namespace, and over those that have left their counters in the settings' folder.
uint64_t read_port_counter(std::string_view path);

}  // namespace farwire::discovery
