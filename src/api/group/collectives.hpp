// The algorithms of the collective calls. Each needs the hub's lock.
#pragma once

#include "api/group/team.hpp"

namespace farwire::detail {

void barrier(Team& team, Instant deadline);
void broadcast(Team& team, Exchanges::Out data, int root, Instant deadline);
// With no root, for all members.
void reduce(Team& team, Exchanges::Out data, Arithmetic arithmetic, std::optional<int> root,
            Instant deadline);
void all_gather(Team& team, Exchanges::In mine, Exchanges::Out all, Instant deadline);
void gather(Team& team, Exchanges::In mine, Exchanges::Out all, int root, Instant deadline);
void scatter(Team& team, Exchanges::In all, Exchanges::Out mine, int root, Instant deadline);
void all_to_all(Team& team, Exchanges::In blocks, Exchanges::Out mine, Instant deadline);

}  // namespace farwire::detail
