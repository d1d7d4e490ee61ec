#include "api/provider/block.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace farwire {
namespace detail {
namespace {

// All shared pages lie in one sparse file, because the engine maps only a few files of a process.
struct PageFile {
  std::mutex lock;
  int descriptor = -1;
  off_t size = 0;

  void* map(size_t length) {
    const std::lock_guard held(lock);
    // Growing the file past that limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) {
      return MAP_FAILED;
    }
    if (descriptor < 0) {
      // Peers map only a file that cannot shrink under them.
      descriptor = memfd_create("farwire-regions", MFD_CLOEXEC | MFD_ALLOW_SEALING);
      fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK);
    }
    const off_t end = size + static_cast<off_t>(length);
    if (descriptor < 0 || ftruncate(descriptor, end) != 0) return MAP_FAILED;
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, size);
    if (start != MAP_FAILED) size = end;
    return start;
  }
};

struct Blocks {
  std::mutex lock;
  std::multimap<const std::byte*, Block*> by_start;
  struct Shared {
    Block* block;
    bool is_writable;
  };
  std::map<std::pair<const Device*, uint32_t>, Shared> by_key;
  Service::Token sweeper = 0;
};

// On an adapter a registration pins its pages.
constexpr Timeout idle_time = 1s;

}  // namespace

Pages::Pages(size_t size, Kind kind) {
  if (size > size_t{1} << 56) fail(Errc::system, "cannot allocate {} bytes: too many", size);
  const auto page = static_cast<size_t>(getpagesize());
  const size_t length = std::max((size + page - 1) / page * page, page);
  // Unlike a file, an anonymous mapping is refused at once if the machine cannot hold it.
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_errno(fmt::format("cannot allocate {} bytes", size));
  void* shared = kind == Kind::shared ? process_wide<PageFile>().map(length) : MAP_FAILED;
  is_shared_ = shared != MAP_FAILED;
  if (is_shared_) munmap(std::exchange(start, shared), length);
  bytes_ = {static_cast<std::byte*>(start), length};
}

Pages::~Pages() {
  if (is_shared_ && !ancestry_.is_inherited()) madvise(data(), bytes_.size(), MADV_REMOVE);
  munmap(data(), bytes_.size());
}

std::span<const std::byte> probe_page() {
  struct ProbePage {
    Pages pages{1, Pages::Kind::shared};
  };
  return process_wide<ProbePage>().pages.bytes();
}

Block::Block(size_t size)
    : pages_(std::in_place, size, Pages::Kind::shared), bytes_(pages_->data(), size) {
  enter();
}

Block::Block(std::span<std::byte> existing) : bytes_(existing) { enter(); }

void Block::enter() {
  Blocks& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.lock);
  blocks.by_start.emplace(bytes_.data(), this);
}

Block::~Block() {
  if (ancestry_.is_inherited()) {
    abandon(std::move(grants_));
    return;
  }
  Blocks& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.lock);
  auto entry = blocks.by_start.lower_bound(bytes_.data());
  while (entry->second != this) ++entry;
  blocks.by_start.erase(entry);
  for (const Grant& grant : grants_) {
    if ((grant.access & IBV_ACCESS_REMOTE_READ) == 0) continue;
    blocks.by_key.erase({grant.device, grant.region->rkey});
  }
}

Place Block::share(const Device& device, Access access) {
  const bool is_writable = access == Access::read_write;
  Place place{.base = reinterpret_cast<uintptr_t>(bytes_.data()),
              .length = bytes_.size(),
              .owner = device.owner() | (is_writable ? 0U : 1U)};
  if (bytes_.empty()) return place;
  unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
  if (is_writable) rights |= IBV_ACCESS_REMOTE_WRITE;
  if (is_writable && device.limits().atomic_cap != IBV_ATOMIC_NONE) {
    rights |= IBV_ACCESS_REMOTE_ATOMIC;
  }

  Blocks& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.lock);
  auto grant = std::ranges::find_if(
      grants_, [&](const Grant& it) { return it.device == &device && it.access == rights; });
  if (grant == grants_.end()) {
    // Whole pages where they are ours, since the engine maps no part of one.
    grant = grants_.insert(grant, {&device, rights, device.register_memory(extent(), rights)});
    blocks.by_key[{&device, grant->region->rkey}] = {this, is_writable};
  }
  place.key = grant->region->rkey;
  return place;
}

std::shared_ptr<ibv_mr> Block::local_registration(const Device& device,
                                                  std::span<const std::byte> range) {
  Blocks& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.lock);
  auto entry = blocks.by_start.upper_bound(range.data());
  if (entry == blocks.by_start.begin()) return nullptr;
  Block& block = *(--entry)->second;
  if (!contains(block.bytes_, reinterpret_cast<uintptr_t>(range.data()), range.size())) {
    return nullptr;
  }
  constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE;
  for (Grant& grant : block.grants_) {
    if (grant.device != &device) continue;
    // One that peers can use must end with the block, so the caller gets no share in it.
    if ((grant.access & IBV_ACCESS_REMOTE_WRITE) != 0) {
      return {std::shared_ptr<ibv_mr>(), grant.region.get()};
    }
    grant.was_used = true;
    if (grant.access == rights) return grant.region;
  }
  Registration region = device.try_register(block.extent(), rights);
  if (!region) return nullptr;
  block.grants_.push_back({&device, rights, std::move(region)});
  if (blocks.sweeper == 0)
    blocks.sweeper = Service::get().subscribe([](const CmEvent*) { sweep(); });
  Service::get().schedule(blocks.sweeper, after(idle_time));
  return block.grants_.back().region;
}

void Block::sweep() {
  Blocks& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.lock);
  bool has_more = false;
  for (const auto& entry : blocks.by_start) {
    std::vector<Grant>& grants = entry.second->grants_;
    const auto is_local = [](const Grant& it) { return it.access == IBV_ACCESS_LOCAL_WRITE; };
    std::erase_if(grants, [&](const Grant& it) { return is_local(it) && !it.was_used; });
    for (Grant& grant : grants) grant.was_used = false;
    has_more |= std::ranges::any_of(grants, is_local);
  }
  if (has_more) Service::get().schedule(blocks.sweeper, after(idle_time));
}

SharedBlocks::SharedBlocks(const Device& device)
    : device_(device), lock_(process_wide<Blocks>().lock) {}

std::byte* SharedBlocks::find(uint32_t key, uint64_t address, size_t size, bool writes) const {
  const auto& by_key = process_wide<Blocks>().by_key;
  const auto entry = by_key.find({&device_, key});
  if (entry == by_key.end() || (writes && !entry->second.is_writable) ||
      !contains(entry->second.block->bytes_, address, size)) {
    fail(Errc::peer_lost, "the peer tried an access outside the shared regions");
  }
  return reinterpret_cast<std::byte*>(address);
}

}  // namespace detail

Memory::Memory() noexcept = default;

Memory::Memory(size_t count, size_t element_size) {
  size_t size = 0;
  if (__builtin_mul_overflow(count, element_size, &size)) {
    detail::fail(Errc::system, "cannot allocate {} elements of {} bytes", count, element_size);
  }
  block_ = std::make_unique<detail::Block>(size);
  bytes_ = block_->bytes();
}

Memory::Memory(std::span<std::byte> existing)
    : block_(std::make_unique<detail::Block>(existing)), bytes_(existing) {}

Memory::Memory(Memory&& other) noexcept { *this = std::move(other); }

Memory& Memory::operator=(Memory&& other) noexcept {
  block_ = std::move(other.block_);
  bytes_ = std::exchange(other.bytes_, {});
  return *this;
}

Memory::~Memory() = default;

}  // namespace farwire
