#include "core/mr/prefetch.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/device/context.hpp"
#include "util/old_headers.hpp"

namespace farwire::core {
namespace {

Result<host::AddressRange> range_to_prefetch(ProtectionDomain& domain, const ibv_sge& segment,
                                             bool for_writing) {
  const WorkerLock lock(domain.device().worker());
  const RegionRecord* region = domain.device().keys().look_up(segment.lkey);
  if (region == nullptr) return fail(EFAULT, "key {:#x} is not valid", segment.lkey);
  if (region->is_window || !region->is_on_demand()) {
    return fail(EINVAL, "key {:#x} is not that of an on-demand region", segment.lkey);
  }
  if (region->domain != domain.id()) {
    return fail(EPERM, "key {:#x} belongs to another PD", segment.lkey);
  }
  if (for_writing && !grants(region->access, Right::local_write)) {
    return fail(EPERM, "the region of key {:#x} lacks IBV_ACCESS_LOCAL_WRITE", segment.lkey);
  }
  if (!region->covers(segment.addr, segment.length)) {
    return fail(EFAULT, "{} bytes at {:#x} lie outside the region", segment.length, segment.addr);
  }
  return region->range_of(segment.addr, segment.length);
}

}  // namespace

Result<> prefetch(ProtectionDomain& domain, ibv_advise_mr_advice advice, uint32_t flags,
                  std::span<const ibv_sge> segments) {
  const bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  const bool faults = for_writing || advice == IBV_ADVISE_MR_ADVICE_PREFETCH;
  if (!faults && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) {
    return fail(EOPNOTSUPP, "unknown advice {}", static_cast<int>(advice));
  }
  if ((flags & ~uint32_t{IBV_ADVISE_MR_FLAG_FLUSH}) != 0) {
    return fail(EINVAL, "unknown flags {:#x}", flags);
  }
  for (const ibv_sge& segment : segments) {
    auto range = range_to_prefetch(domain, segment, for_writing);
    if (!range) return pass_on(range);
    if (segment.length == 0) continue;
    const host::AddressRange pages = host::pages_touching(*range);
    if (pages.empty() || !host::is_mapped(pages)) {
      return fail(EFAULT, "{} bytes at {:#x} are not all mapped", segment.length, range->begin);
    }
    // It is only advice, which kernels before 5.14 do not take. A raw call passes memory hooks by.
    if (faults) {
      syscall(SYS_madvise, pages.begin, pages.size(),
              for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    }
  }
  return {};
}

}  // namespace farwire::core
