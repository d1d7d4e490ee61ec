#pragma once

#include <memory>

#include "farwire/raw.hpp"
#include "gateway/lnet/link.hpp"

// o2iblnd's connections. Setting one up blocks, so it is for a thread of its own, and uses nothing
// that is shared. A failure throws.
namespace farwire::lnet {

RawListener listen_for_o2ib(const Interface& interface);

// Who the caller is by its address, or nothing if that is not IPv4.
std::optional<Nid> caller_of(const Interface& interface, const RawRequest& request);
void refuse_o2ib(const Interface& interface, RawRequest request, bool is_for_good);
std::unique_ptr<Link> answer_o2ib(const Interface& interface, RawRequest request);

std::unique_ptr<Link> call_o2ib(const Interface& interface, Nid neighbour);

}  // namespace farwire::lnet
