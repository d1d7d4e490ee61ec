#include "core/mr/memory_region.hpp"

#include "host/memory_map.hpp"
#include "worker/wait.hpp"

namespace farwire::core {
namespace {

constexpr unsigned needs_local_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned known_access =
    IBV_ACCESS_LOCAL_WRITE | needs_local_write | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |
    IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;

Result<> check_request(uint64_t address, size_t size, uint64_t iova, unsigned access) {
  if ((access & ~known_access) != 0) {
    return fail(EINVAL, "unknown access flags {:#x}", access & ~known_access);
  }
  if ((access & needs_local_write) != 0 && !grants(access, Right::local_write)) {
    return fail(EINVAL, "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE too");
  }
  const bool is_implicit = (access & IBV_ACCESS_ON_DEMAND) != 0 && address == 0 && size == SIZE_MAX;
  if (size > limits::region_bytes && !is_implicit) {
    return fail(EINVAL, "a region has at most {} bytes, not {}", limits::region_bytes, size);
  }
  if (address + size < address || (size != 0 && iova + (size - 1) < iova)) {
    return fail(EINVAL, "{} bytes wrap around the address space", size);
  }
  return {};
}

}  // namespace

MemoryRegion::MemoryRegion(ProtectionDomain& domain)
    : ibv_mr{.context = domain.context}, Resource(domain.owner(), Kind::region) {}

Result<MemoryRegion::Areas> MemoryRegion::examine(const Shape& shape) {
  if (auto valid = check_request(shape.address, shape.size, shape.iova, shape.access); !valid) {
    return pass_on(valid);
  }
  if ((shape.access & IBV_ACCESS_ON_DEMAND) != 0) return Areas();
  return host::examine_memory({shape.address, shape.address + shape.size},
                              grants(shape.access, Right::local_write));
}

void MemoryRegion::take_shape(const Shape& shape) {
  domain_.emplace(shape.domain);
  pd = shape.domain;
  addr = as_pointer(shape.address);
  length = shape.size;
  record_->domain = shape.domain->id();
  record_->access = shape.access;
  record_->iova = shape.iova;
  record_->address = shape.address;
  record_->length = shape.size;
}

void MemoryRegion::attach(const Areas& areas, bool is_fragile) {
  backing_.emplace(device().keys(), *record_, areas, is_fragile);
  {
    const WorkerLock lock(device().worker());
    device().published().regions += 1;
    device().published().registered_bytes += pinned_bytes();
  }
  if (record_->is_on_demand()) return;
  if (PeerAccess* access = device().peer_access())
    access->add_region(*record_, areas, backing_->shared());
}

void MemoryRegion::detach() {
  if (!backing_) return;
  if (PeerAccess* access = device().peer_access()) access->remove_region(*record_);
  backing_.reset();
  const WorkerLock lock(device().worker());
  device().published().regions -= 1;
  device().published().registered_bytes -= pinned_bytes();
}

Result<MemoryRegion*> MemoryRegion::create(ProtectionDomain& domain, void* address, size_t size,
                                           uint64_t iova, unsigned access) {
  if ((access & IBV_ACCESS_ZERO_BASED) != 0) iova = 0;
  const Shape shape{&domain, as_address(address), size, iova, access};

  auto areas = examine(shape);
  if (!areas) return pass_on(areas);

  Device& device = domain.device();
  auto adopted = [&]() -> Result<MemoryRegion*> {
    const WorkerLock lock(device.worker());
    std::unique_ptr<MemoryRegion> region(new MemoryRegion(domain));
    auto reserved = device.keys().reserve(region.get());
    if (!reserved) return pass_on(reserved);
    region->record_ = *reserved;
    region->take_shape(shape);
    return domain.owner().adopt(std::move(region));
  }();
  if (!adopted) return adopted;

  MemoryRegion& made = **adopted;
  try {
    made.attach(*areas, false);
  } catch (const std::bad_alloc&) {
    (void)domain.owner().destroy(made, "ibv_reg_mr");
    throw;
  }
  const WorkerLock lock(device.worker());
  made.handle = made.record_->index;
  made.lkey = made.rkey = made.key_ = device.keys().publish(*made.record_);
  return adopted;
}

Result<> MemoryRegion::change(int flags, ProtectionDomain* domain, void* address, size_t size,
                              unsigned access) {
  if (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0) {
    return fail(EINVAL, "flags {:#x} are not a choice of IBV_REREG_MR_CHANGE_*", flags);
  }
  Shape shape{domain_->get(), record_->address, record_->length, record_->iova, record_->access};
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) {
    shape.access = access;
  } else if (access != 0) {
    return fail(EINVAL, "access flags need IBV_REREG_MR_CHANGE_ACCESS");
  }
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    shape.address = as_address(address);
    shape.size = size;
  }
  if ((shape.access & IBV_ACCESS_ZERO_BASED) != 0) {
    shape.iova = 0;
  } else if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 ||
             (record_->access & IBV_ACCESS_ZERO_BASED) != 0) {
    shape.iova = shape.address;
  }
  if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) shape.domain = domain;
  if (shape.domain == nullptr || shape.domain->context != context) {
    return fail(EINVAL, "the new PD must belong to the region's context");
  }
  const bool keeps_pages = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0;
  const auto hole = memory::obstacle_in(*record_, host::all_addresses).hole;
  if (keeps_pages && hole) return fail(EFAULT, "some of its memory was {}", hole->cause);
  const bool stays_fragile = keeps_pages && !record_->is_intact();

  // To an observer, a region of other memory is another region.
  Observer* observer = keeps_pages ? nullptr : device().observer();
  {
    const WorkerLock lock(device().worker());
    if (users() != 0) return fail(EBUSY, "{} window(s) are bound to the region", users());
    if (auto areas = examine(shape); !areas) return pass_on(areas);
    if (observer != nullptr) observer->on_destroying(*this);
    stop();
  }
  wait_until_idle();

  auto areas = examine(shape);  // Pages may just have moved back.
  if (!areas) return pass_on(areas);
  {
    const WorkerLock lock(device().worker());
    take_shape(shape);
  }
  attach(*areas, stays_fragile);
  const WorkerLock lock(device().worker());
  if (observer != nullptr) {
    observer->on_destroyed(*this);
    if (auto admitted = observer->on_created(*this); !admitted) return admitted;
  }
  device().keys().publish_again(*record_, key_);
  return {};
}

void MemoryRegion::stop() {
  device().keys().withdraw_credit(*record_);
  device().worker().drain();  // Senders may have been told that their messages have arrived.
  if (is_live()) KeyTable::revoke(*record_);
}

void MemoryRegion::wait_until_idle() {
  if (PeerAccess* access = device().peer_access()) {
    wait_out("ibv_dereg_mr", [&] {
      const WorkerLock lock(device().worker());
      return access->fence_region(key_);
    });
  }
  detach();
}

MemoryRegion::~MemoryRegion() {
  if (record_ != nullptr) device().keys().release(*record_);
}

}  // namespace farwire::core
