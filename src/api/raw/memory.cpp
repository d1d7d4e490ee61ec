#include "api/raw/link.hpp"

namespace farwire {
namespace detail {
namespace {

unsigned rights_of(RawAccess access) {
  switch (access) {
    case RawAccess::read: return IBV_ACCESS_REMOTE_READ;
    case RawAccess::write: return IBV_ACCESS_REMOTE_WRITE;
    case RawAccess::read_write: return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    case RawAccess::windows: return IBV_ACCESS_MW_BIND;
    default: return 0;
  }
}

}  // namespace

RawGrant::RawGrant(RawLink& link, std::span<std::byte> memory, RawAccess access)
    : link_(link.shared_from_this()),
      bytes_(memory),
      access_(IBV_ACCESS_LOCAL_WRITE | rights_of(access)) {
  if (memory.empty()) fail(Errc::invalid_argument, "cannot register 0 bytes");
  if (access == RawAccess::windows && !link.device().has_windows()) {
    fail(Errc::invalid_argument, "{} has no memory windows", link.route().device);
  }
  region_ = link.device().register_memory(memory, access_, link.domain());
  remote_key_ = region_->rkey;
  link.grants().remember(*this);
}

RawGrant::RawGrant(RawGrant& whole, std::span<std::byte> part, RawAccess access)
    : link_(whole.link_),
      bytes_(part),
      access_(rights_of(access)),
      whole_(whole.shared_from_this()) {
  if (part.empty() || access == RawAccess::none || access == RawAccess::windows) {
    fail(Errc::invalid_argument, "a window needs a byte or more, to read, to write or both");
  }
  window_.reset(ibv_alloc_mw(link_->domain(), IBV_MW_TYPE_2));
  if (!window_) fail_errno("cannot allocate a memory window");
  remote_key_ = link_->bind(*window_, {whole.region_.get(), place().address, part.size(), access_});
  link_->grants().remember(*this);
}

RawGrant::~RawGrant() { link_->grants().forget(*this); }

bool RawGrant::is_inherited() const { return link_->is_inherited(); }

void RawGrants::remember(RawGrant& grant) {
  if (grant.is_window()) return void(windows_.insert(&grant));
  registrations_.emplace(grant.bytes().data(), Known{&grant, ++registered_});
  longest_registration_ = std::max(longest_registration_, grant.bytes().size());
}

void RawGrants::forget(RawGrant& grant) {
  if (grant.is_window()) return void(windows_.erase(&grant));
  auto entry = registrations_.lower_bound(grant.bytes().data());
  while (entry->second.registration != &grant) ++entry;
  registrations_.erase(entry);
}

RawGrant& RawGrants::registration_of(std::span<const std::byte> range, unsigned access) const {
  if (range.size() > largest_request) {
    fail(Errc::invalid_argument, "a buffer has at most 1 GiB, not {} bytes", range.size());
  }
  const auto start = reinterpret_cast<uintptr_t>(range.data());
  const Known* oldest = nullptr;
  for (auto entry = registrations_.upper_bound(range.data()); entry != registrations_.begin();) {
    const auto& [first, known] = *--entry;
    if (start - reinterpret_cast<uintptr_t>(first) > longest_registration_) break;
    if (contains(known.registration->bytes(), start, range.size()) &&
        known.registration->allows(access) &&
        (oldest == nullptr || known.serial < oldest->serial)) {
      oldest = &known;
    }
  }
  if (oldest != nullptr) return *oldest->registration;
  fail(Errc::invalid_argument, "the {} bytes at {} lie in no registration of this connection{}",
       range.size(), static_cast<const void*>(range.data()),
       access != 0 ? " that has RawAccess::windows" : "");
}

void RawGrants::free_windows() const {
  for (RawGrant* window : windows_) window->free_window();
}

}  // namespace detail

RawMemory::RawMemory(std::shared_ptr<detail::RawGrant> grant) noexcept : grant_(std::move(grant)) {}

RawMemory& RawMemory::operator=(RawMemory&& other) noexcept {
  RawMemory taken(std::move(other));
  grant_.swap(taken.grant_);
  return *this;
}

RawMemory::~RawMemory() {
  if (grant_ && grant_->is_inherited()) detail::abandon(std::move(grant_));
}

RawPlace RawMemory::place() const { return detail::usable(grant_, "RawMemory").place(); }

}  // namespace farwire
