#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "api/provider/address.hpp"
#include "farwire/options.hpp"

namespace farwire::detail {

struct Membership {
  uint64_t job;
  int rank;
  int size;
};

// Starts listening on one of the addresses, and says where.
using StartListening = std::function<Address(const Membership&, const std::vector<Address>&)>;

// Each returns where every member listens, once all do.
std::vector<Address> meet_at_master(int rank, int size, std::string_view master,
                                    const Options& options, const StartListening& start);
std::vector<Address> meet_through_pmix(const Options& options, const StartListening& start);
std::vector<Address> meet_as_environment_says(const Options& options, const StartListening& start);

}  // namespace farwire::detail
