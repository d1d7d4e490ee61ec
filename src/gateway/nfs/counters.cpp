#include "gateway/nfs/counters.hpp"

#include "gateway/common/counter_file.hpp"

namespace farwire::nfs {

std::string Counters::json() const {
  return gateway::counters_as_json({{"clients", clients},
                                    {"buffer_bytes", buffer_bytes},
                                    {"connections", connections},
                                    {"refused", refused},
                                    {"server_failures", server_failures},
                                    {"calls", calls},
                                    {"long_calls", long_calls},
                                    {"replies", replies},
                                    {"long_replies", long_replies},
                                    {"invalidations", invalidations},
                                    {"callbacks", callbacks},
                                    {"errors", errors},
                                    {"bytes_read", bytes_read},
                                    {"bytes_written", bytes_written}});
}

}  // namespace farwire::nfs
