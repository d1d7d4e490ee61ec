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
  link.remember(*this);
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
  link_->remember(*this);
}

RawGrant::~RawGrant() { link_->forget(*this); }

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
