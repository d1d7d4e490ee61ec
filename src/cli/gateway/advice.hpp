#pragma once

#include <string>
#include <vector>

namespace farwire::cli::gateway {

// The lines for a user who has left --allow out. The last is the command with it added.
std::vector<std::string> ask_for_allow(const std::string& listen_host);

}  // namespace farwire::cli::gateway
