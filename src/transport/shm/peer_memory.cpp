#include "transport/shm/peer_memory.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace farwire::shm {
namespace {

// A range that is only partly mapped needs up to two system calls as well, so mapping has to save
// more than one of them costs.
constexpr size_t least_mapped_part = size_t{32} * 1024;

// A quarter of the default vm.max_map_count. The rest is the program's.
constexpr int max_mappings = 16384;
std::atomic<int> mapping_count{0};

// Shares a mapping from `offset` on.
std::shared_ptr<std::byte> counted(Result<Mapping> mapping, size_t offset) {
  if (!mapping) return nullptr;
  const std::shared_ptr<Mapping> owner(new Mapping(std::move(*mapping)), [](const Mapping* old) {
    delete old;
    --mapping_count;
  });
  ++mapping_count;
  return {owner, owner->data() + offset};
}

Mapping::Access access_to(const FileRange& pages) {
  return pages.writable != 0 ? Mapping::Access::read_write : Mapping::Access::read;
}

std::shared_ptr<std::byte> map_pages(int fd, const FileRange& pages) {
  if (mapping_count >= max_mappings) return nullptr;
  return counted(Mapping::shared(fd, pages.offset, pages.size, access_to(pages)), 0);
}

}  // namespace

PeerMemory::PeerMemory(const host::LocalSocket& socket, Mapping presence, Mapping keys,
                       uint32_t key_secret, Means means)
    : presence_(std::move(presence)),
      key_table_(std::move(keys)),
      keys_(key_table_.as<core::RegionRecord>(), key_secret),
      maps_(means.may_map),
      copies_(means.may_copy && socket.peer_pid() != 0),
      socket_(socket),
      arena_(std::move(means.arena)),
      may_map_(means.may_map),
      is_this_process_(means.is_this_process) {
  uint64_t nonce = 0;
  memory::Lane unwatched{};
  const Moved moved = copy(unwatched, Direction::from_peer, means.nonce_address,
                           reinterpret_cast<std::byte*>(&nonce), sizeof nonce);
  copies_ = moved == Moved::yes && nonce == this->presence().nonce;
}

std::optional<uint64_t> PeerMemory::atomic(memory::Lane& lane, core::Opcode opcode, std::byte* word,
                                           core::AtomicOperands operands) const {
  if (!restarts_) return core::execute_atomic(opcode, word, operands);
  return opcode == core::Opcode::fetch_add
             ? memory::add_unless_cancelled(lane, word, operands.compare_or_add)
             : memory::swap_unless_cancelled(lane, word, operands.compare_or_add, operands.swap);
}

PeerMemory::Part PeerMemory::mapped_part(const View& view, uint64_t address, size_t size) {
  const uint64_t begin = std::max(address, view.begin);
  const uint64_t end = std::min(address + size, view.end);
  if (begin + least_mapped_part > end) return {size, 0};
  return {begin - address, end - begin};
}

[[gnu::noinline]] PeerMemory::Moved PeerMemory::move(memory::Lane& lane, Direction direction,
                                                     const View& view, uint64_t address,
                                                     std::byte* local, size_t size) {
  const Part mapped = mapped_part(view, address, size);
  const Moved head = copy(lane, direction, address, local, mapped.offset);
  if (head != Moved::yes || mapped.size == 0) return head;
  std::byte* remote = view.at(address + mapped.offset);
  const Moved middle = direction == Direction::to_peer
                           ? copy_mapped(lane, remote, local + mapped.offset, mapped.size)
                           : copy_mapped(lane, local + mapped.offset, remote, mapped.size);
  if (middle != Moved::yes) return middle;
  const size_t done = mapped.offset + mapped.size;
  return copy(lane, direction, address + done, local + done, size - done);
}

PeerMemory::Moved PeerMemory::copy(memory::Lane& lane, Direction direction, uint64_t address,
                                   std::byte* local, size_t size) {
  if (size == 0) return Moved::yes;
  if (!copies()) return Moved::not_this_way;
  // The kernel finishes one vector before it starts on the next, which puts the last byte last.
  const bool writes = direction == Direction::to_peer;
  std::byte* to = writes ? as_pointer(address) : local;
  const size_t body = size - closing_bytes(as_address(to), size);
  const std::array<iovec, 2> destination{{{to, body}, {to + body, size - body}}};
  const std::span pieces = std::span(destination).subspan(body == 0 ? 1 : 0);
  const iovec source{writes ? local : as_pointer(address), size};
  const std::span ours = writes ? std::span<const iovec>(&source, 1) : pieces;
  const std::span theirs = writes ? pieces : std::span<const iovec>(&source, 1);
  if (!lane.begin_call(theirs)) return Moved::cancelled;

  // Raw calls, since sanitizers would report the program's buffers as ours to race on.
  const long moved =
      syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, socket_.peer_pid(),
              ours.data(), ours.size(), lane.remote.data(), theirs.size(), 0L);
  const bool is_cancelled = lane.end_call();
  if (moved == static_cast<long>(size)) return Moved::yes;
  if (moved >= 0 || errno == EFAULT) return Moved::fault;
  if (is_cancelled) return Moved::cancelled;
  // A filter that came later, a peer that is no longer dumpable, or one whose first thread has
  // gone.
  copies_ = false;
  return Moved::not_this_way;
}

[[gnu::noinline]] void PeerMemory::find_view(const core::RegionRecord& region, View& view) {
  view = {.serial = region.serial};
  if (!may_map_) return;
  if (is_this_process_) {
    view = {region.serial, region.address, region.address + region.length,
            as_pointer(region.address)};
    return;
  }
  const WindowRecord window = presence().windows[region.index % core::limits::regions];
  if (window.pages.size == 0) return;

  const Lock lock(lock_);
  auto known = known_.find(window.pages);
  if (known == known_.end()) {
    drop_unused_mappings();
    std::shared_ptr<std::byte> mapping;
    if (window.pages.file == FileRange::arena) {
      mapping = map_pages(arena_.get(), window.pages);
    } else if (!Notice{Notice::Kind::want_file, window.pages}.send(socket_)) {
      return;
    }
    known = known_.emplace(window.pages, Known{std::move(mapping)}).first;
  }
  known->second.region_index = region.index;
  known->second.region_serial = region.serial;

  view.mapping = known->second.mapping;
  if (view.mapping) {
    view.begin = window.address;
    view.end = window.address + window.pages.size;
    view.memory = view.mapping.get();
  } else if (window.pages.file == FileRange::arena) {
    maps_ = false;  // The peer must stop counting on it.
  } else {
    view.serial = 0;  // Look again next time: the file may have come.
  }
}

// Sweeps each time the table has doubled, so the cost is constant for each mapping.
void PeerMemory::drop_unused_mappings() {
  if (known_.size() < 2 * known_after_sweep_ + 16) return;
  std::erase_if(known_, [&](const auto& entry) {
    const Known& known = entry.second;
    return keys_.at(known.region_index).serial != known.region_serial ||
           presence().windows[known.region_index].pages != entry.first;
  });
  known_after_sweep_ = known_.size();
}

void PeerMemory::on_file(const FileRange& pages, int fd) {
  const Lock lock(lock_);
  if (const auto known = known_.find(pages); known != known_.end()) {
    known->second.mapping = map_pages(fd, pages);
  }
}

void PeerMemory::on_segment(const FileRange& pages, int id) {
  const Lock lock(lock_);
  if (const auto known = known_.find(pages);
      known != known_.end() && mapping_count < max_mappings) {
    known->second.mapping =
        counted(Mapping::segment(id, pages.offset + pages.size, access_to(pages)), pages.offset);
  }
}

void PeerMemory::on_file_gone(uint32_t file) {
  const Lock lock(lock_);
  std::erase_if(known_, [&](const auto& entry) { return entry.first.file == file; });
}

}  // namespace farwire::shm
