#include "nfs/counters.hpp"

#include <fmt/format.h>

#include <array>

namespace farwire::nfs {

std::string Counters::json() const {
  using Field = std::pair<const char*, const Count*>;
  const auto fields = std::to_array<Field>({{"clients", &clients},
                                            {"buffer_bytes", &buffer_bytes},
                                            {"connections", &connections},
                                            {"refused", &refused},
                                            {"server_failures", &server_failures},
                                            {"calls", &calls},
                                            {"long_calls", &long_calls},
                                            {"replies", &replies},
                                            {"long_replies", &long_replies},
                                            {"invalidations", &invalidations},
                                            {"callbacks", &callbacks},
                                            {"errors", &errors},
                                            {"bytes_read", &bytes_read},
                                            {"bytes_written", &bytes_written}});
  std::string text;
  for (const auto& [name, count] : fields) {
    text += fmt::format("{}\"{}\": {}", text.empty() ? "{" : ", ", name, count->load());
  }
  return text + "}";
}

}  // namespace farwire::nfs
