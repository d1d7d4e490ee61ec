#include "core/on_demand.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "base/old_headers.hpp"
#include "core/context.hpp"
#include "host/cross_memory.hpp"

namespace farwire::core {
namespace {

Result<host::AddressRange> range_to_prefetch(ProtectionDomain& domain, const ibv_sge& segment,
                                             bool for_writing) {
  const Lock lock(domain.device().engine_lock());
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
  const uint64_t begin = region->address_of(segment.addr);
  return host::AddressRange{begin, begin + segment.length};
}

}  // namespace

Result<> check_on_demand_paging() {
  static const bool is_possible = host::check_cross_memory_calls().has_value();
  if (is_possible) return {};
  return fail(EOPNOTSUPP, "on-demand paging needs process_vm_readv, which is refused here");
}

bool copy_on_demand(std::byte* to, const std::byte* from, size_t size) {
  if (size == 0) return true;
  // The kernel finishes one vector before it starts on the next, which puts the last byte last.
  const size_t body = size - closing_bytes(as_address(to), size);
  const std::array<iovec, 2> destination{{{to, body}, {to + body, size - body}}};
  const iovec source{const_cast<std::byte*>(from), size};
  // The process id names no memory once the main thread has exited.
  return syscall(SYS_process_vm_readv, syscall(SYS_gettid), destination.data(), destination.size(),
                 &source, 1UL, 0UL) == static_cast<long>(size);
}

bool is_writable(std::byte* word) {
  uint32_t unwatched = 0;
  const long add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  return syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0L, 0L, word, add_nothing) >= 0;
}

Result<> prefetch(ProtectionDomain& domain, ibv_advise_mr_advice advice, uint32_t flags,
                  std::span<const ibv_sge> segments) {
  const bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  const bool faults = for_writing || advice == IBV_ADVISE_MR_ADVICE_PREFETCH;
  if (auto possible = check_on_demand_paging(); !possible) return possible;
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
