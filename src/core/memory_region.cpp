#include "core/memory_region.hpp"

#include "base/backoff.hpp"
#include "host/memory_map.hpp"

namespace farwire::core {
namespace {

constexpr unsigned needs_local_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned known_access =
    IBV_ACCESS_LOCAL_WRITE | needs_local_write | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |
    IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;

Result<> check_request(uint64_t address, size_t size, uint64_t iova, unsigned access) {
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) {
    return fail(EOPNOTSUPP, "on-demand paging is not supported");
  }
  if ((access & ~known_access) != 0) {
    return fail(EINVAL, "unknown access flags {:#x}", access & ~known_access);
  }
  if ((access & needs_local_write) != 0 && !grants(access, Right::local_write)) {
    return fail(EINVAL, "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE too");
  }
  if (size == 0 || size > limits::region_bytes) {
    return fail(EINVAL, "a region has 1 to {} bytes, not {}", limits::region_bytes, size);
  }
  if (address + size < address || iova + (size - 1) < iova) {
    return fail(EINVAL, "{} bytes wrap around the address space", size);
  }
  return {};
}

}  // namespace

MemoryRegion::MemoryRegion(ProtectionDomain& domain)
    : ibv_mr{.context = domain.context, .pd = &domain},
      Resource(domain.owner(), Kind::region),
      domain_(&domain) {}

Result<MemoryRegion*> MemoryRegion::create(ProtectionDomain& domain, void* address, size_t size,
                                           uint64_t iova, unsigned access) {
  const uint64_t begin = as_address(address);
  if ((access & IBV_ACCESS_ZERO_BASED) != 0) iova = 0;
  if (auto valid = check_request(begin, size, iova, access); !valid) return pass_on(valid);

  Device& device = domain.device();
  const Lock lock(device.engine_lock());
  std::unique_ptr<MemoryRegion> region(new MemoryRegion(domain));
  auto areas = host::examine_memory({begin, begin + size}, grants(access, Right::local_write));
  if (!areas) return pass_on(areas);
  auto reserved = device.keys().reserve();
  if (!reserved) return pass_on(reserved);

  RegionRecord& record = *(region->record_ = *reserved);
  record.domain = domain.id();
  record.access = access;
  record.iova = iova;
  record.address = begin;
  record.length = size;
  for (Transport* transport : device.transports()) transport->add_region(record, *areas);

  auto adopted = domain.owner().adopt(std::move(region));
  if (adopted) {
    MemoryRegion& made = **adopted;
    made.addr = address;
    made.length = size;
    made.handle = record.index;
    made.lkey = made.rkey = device.keys().publish(record);
  }
  return adopted;
}

void MemoryRegion::stop() {
  device().progress().drain();  // Senders may have been told that their messages have arrived.
  KeyTable::revoke(*record_);
}

void MemoryRegion::wait_until_idle() {
  const uint32_t key = ~record_->key;
  for (Transport* transport : device().transports()) {
    wait_out("ibv_dereg_mr", [&] {
      const Lock lock(device().engine_lock());
      return transport->user_of(key);
    });
  }
}

MemoryRegion::~MemoryRegion() {
  if (record_ == nullptr) return;
  for (Transport* transport : device().transports()) transport->remove_region(*record_);
  device().keys().release(*record_);
}

}  // namespace farwire::core
