#pragma once

#include <string_view>

namespace farwire::cli {

// Says so if the loader will give this command no preloaded libraries, and so no device.
void warn_if_out_of_reach(std::string_view command);

}  // namespace farwire::cli
