#pragma once

#include <string>
#include <vector>

#include "cli/command_line.hpp"
#include "cli/status.hpp"

namespace farwire::cli {

// `farwire run` and `farwire env`.
Status launch(const Request& request);
// Becomes a program from the libraries' folder. It gets no drop-in libraries, so that it sees real
// devices too.
Status start_helper(const Request& request, std::vector<std::string> words);

}  // namespace farwire::cli
