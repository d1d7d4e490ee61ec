// A peer keeps several QPs busy with requests of every kind, each on a region of its own. Meanwhile
// the owner changes mappings, deregisters, destroys QPs, and stops or kills the peer, and is itself
// stopped. Every byte that no live key covers holds a canary, which the peer must neither change
// nor see. BEHAVIOUR_SEED=N repeats one round's choices, and BEHAVIOUR_SEEDS=N runs more.

#include <dlfcn.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <deque>
#include <random>

#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr std::byte canary{0xcc};
constexpr uint64_t canary_word = 0xcccc'cccc'cccc'cccc;
constexpr size_t target_count = 6;
constexpr size_t target_pages = 24;
constexpr size_t receive_count = 24;
constexpr size_t longest_send = 16 * kib;
constexpr size_t burst = 3;
// The retries run out soon on a QP that the owner has destroyed, and outlast a stop.
constexpr Settings hurried{.buffer = 8 * mib, .timeout = 13, .retry_count = 7};

bool has_rseq() {
#if defined(__x86_64__)
  const auto* size = static_cast<const unsigned*>(dlsym(RTLD_DEFAULT, "__rseq_size"));
  return size != nullptr && *size != 0;
#else
  return false;
#endif
}

class Dice {
 public:
  explicit Dice(unsigned seed) : bits_(seed) {}
  size_t below(size_t limit) { return bits_() % limit; }
  bool one_in(size_t count) { return below(count) == 0; }
  void nap() { std::this_thread::sleep_for(below(400) * 1us); }

 private:
  std::mt19937_64 bits_;
};

struct Invitation {
  Remote start;
  size_t size;
  bool takes_atomics;
};

// The peer's side of one connection.
struct Stream {
  Stream(const Node& node, const Link& link) : qp(node) {
    meet(link, qp, node.buffer);
    target = link.hear<Invitation>();
  }

  Qp qp;
  Invitation target{};
  size_t sends_left = receive_count;
  size_t in_flight = 0;
  bool has_failed = false;
};

class Peer {
 public:
  Peer(const Link& link, unsigned seed) : link_(link), dice_(seed) {
    std::ranges::fill(node_.buffer.bytes(0, slice_size()), std::byte{0x11});
    for (size_t index = 0; index < target_count; ++index) streams_.emplace_back(node_, link);
  }

  void play() {
    link_.sync();
    spin_until([&] {
      for (size_t index = 0; index < target_count; ++index) post_burst(index);
      while (const auto done = poll_one(node_.cq.get())) take(*done);
      return link_.has_news();
    });
    for (size_t index = 0; index < target_count; ++index) expect_no_canary(index);
    link_.sync();
  }

 private:
  static size_t slice_size() { return target_pages * system_page; }
  // The first slice is what Writes and Sends carry.
  static size_t landing_of(size_t index) { return (index + 1) * slice_size(); }

  void expect_no_canary(size_t index) const {
    if (thread_sanitizer && streams_[index].in_flight != 0) return;
    const Bytes landing = node_.buffer.bytes(landing_of(index), slice_size());
    if (std::memchr(landing.data(), static_cast<int>(canary), landing.size()) != nullptr) {
      ADD_FAILURE() << "the peer has read a canary of target " << index;
      leave();
    }
  }

  void take(const ibv_wc& done) {
    Stream& stream = streams_.at(done.wr_id);
    stream.has_failed |= done.status != IBV_WC_SUCCESS;
    if (--stream.in_flight == 0) expect_no_canary(done.wr_id);
  }

  void post_burst(size_t index) {
    Stream& stream = streams_[index];
    if (stream.in_flight != 0 || stream.has_failed) return;
    for (; stream.in_flight < burst; ++stream.in_flight) {
      stream.qp.post(some_request(stream, landing_of(index)).id(index));
    }
  }

  Wr some_request(Stream& stream, size_t landing) {
    const auto& [start, room, takes_atomics] = stream.target;
    const size_t size = 1 + dice_.below(dice_.one_in(2) ? 200 : room);
    const Remote place = start + dice_.below(room - size + 1);
    const size_t kind = dice_.below(8);
    if (kind == 0 && stream.sends_left != 0) {
      --stream.sends_left;
      return Wr::send({node_.buffer.sge(0, std::min(size, longest_send))});
    }
    if (kind == 1 && takes_atomics) {
      const Remote word = start + (-start.address % 8 + dice_.below(room / 8 - 1) * 8);
      return Wr::compare_swap(node_.buffer.sge(landing, 8), word, canary_word, 0);
    }
    return kind % 2 == 0 ? Wr::write({node_.buffer.sge(0, size)}, place)
                         : Wr::read({node_.buffer.sge(landing, size)}, place);
  }

  const Link& link_;
  Dice dice_;
  Node node_{hurried};
  std::deque<Stream> streams_;
};

// Some pages of the owner's, a region within them, and the QP that leads there.
class Target {
 public:
  Target(const Node& node, const Link& link, Dice& dice)
      : dice_(dice), kind_(static_cast<Kind>(dice.below(4))), pages_(map()), qp_(node) {
    const size_t margin = 2 * system_page;
    const size_t offset = dice.below(margin);
    const Bytes open = pages_.subspan(offset, pages_.size() - offset - dice.below(margin));
    close(pages_);
    std::ranges::fill(open, std::byte{0x22});
    std::fill_n(&is_closed_[offset], open.size(), 0);
    region_.emplace(node.pd.get(), open);
    meet(link, qp_, node.buffer);
    for (size_t count = 0; count < receive_count; ++count) {
      qp_.post_receive({region_->sge(dice.below(open.size() - longest_send), longest_send)});
    }
    // Nothing can keep a file from shrinking under an atomic; docs/memory.md has the reason.
    link.tell(Invitation{region_->remote(), open.size(), kind_ != Kind::file});
  }

  // Without rseq, nothing can cancel the copy of a peer that is stopped.
  bool waits_for_peer() const {
    return on_shared_memory() && !has_rseq() &&
           (shm_tier() == "map" || kind_ == Kind::sealed_memfd || kind_ == Kind::segment);
  }

  void change_mapping() {
    const size_t first = dice_.below(target_pages);
    const Bytes part =
        pages_.subspan(first * system_page, (1 + dice_.below(target_pages - first)) * system_page);
    switch (dice_.below(6)) {
      case 0: return unmap(part);
      case 1: return map_over(part);
      case 2: return thread_sanitizer ? map_over(part) : move_away(part);
      case 3: return protect(part);
      case 4: return kind_ == Kind::file ? truncate(first) : protect(part);
      default: return kind_ == Kind::segment && is_whole_ ? detach() : protect(part);
    }
  }

  void withdraw() {
    dice_.one_in(2) ? region_->deregister() : qp_.destroy();
    close(pages_);
  }

  void expect_canaries() const {
    for (size_t offset = 0; offset < pages_.size(); ++offset) {
      if (is_closed_[offset] != 0 && pages_[offset] != canary) {
        return fail("byte " + std::to_string(offset) + " was overwritten");
      }
    }
  }

 private:
  enum class Kind { anonymous, sealed_memfd, file, segment };

  Bytes map() {
    const size_t size = target_pages * system_page;
    is_closed_.resize(size);
    if (kind_ == Kind::segment) return attach_segment(size);
    if (kind_ == Kind::anonymous) return mapping_.emplace(size).bytes();
    file_.emplace(kind_ == Kind::file ? File::Kind::memfd : File::Kind::sealed_memfd, size);
    return mapping_.emplace(size, MAP_SHARED, file_->fd()).bytes();
  }

  // From the end, where a copy that is under way comes last.
  void close(Bytes part) {
    std::fill(part.rbegin(), part.rend(), canary);
    std::fill_n(&is_closed_[part.data() - pages_.data()], part.size(), 1);
  }

  // The library's thread may be quicker to map something there. Then that is the end of this round.
  void reclaim(Bytes part) {
    is_whole_ = false;
    if (!map_unseen(part)) leave();
    close(part);
  }

  void unmap(Bytes part) {
    check(munmap(part.data(), part.size()));
    reclaim(part);
  }

  void detach() {
    check(shmdt(pages_.data()));
    reclaim(pages_);
  }

  void map_over(Bytes part) {
    is_whole_ = false;
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    ASSERT_EQ(mmap(part.data(), part.size(), PROT_READ | PROT_WRITE, flags, -1, 0), part.data());
    close(part);
  }

  void move_away(Bytes part) {
    const Bytes one_page = part.first(system_page);
    const Pages elsewhere(system_page);
    ASSERT_NE(mremap(one_page.data(), system_page, system_page, MREMAP_MAYMOVE | MREMAP_FIXED,
                     elsewhere.bytes().data()),
              MAP_FAILED);
    reclaim(one_page);
  }

  void protect(Bytes part) {
    check(mprotect(part.data(), part.size(), dice_.one_in(2) ? PROT_NONE : PROT_READ));
    dice_.nap();
    check(mprotect(part.data(), part.size(), PROT_READ | PROT_WRITE));
  }

  void truncate(size_t pages) {
    expect_canaries();
    check(ftruncate(file_->fd(), static_cast<off_t>(pages * system_page)));
    dice_.nap();
    check(ftruncate(file_->fd(), static_cast<off_t>(pages_.size())));
    for (size_t offset = pages * system_page; offset < pages_.size(); ++offset) {
      if (is_closed_[offset] != 0) pages_[offset] = canary;
    }
  }

  Dice& dice_;
  Kind kind_;
  std::vector<uint8_t> is_closed_;
  std::optional<File> file_;
  std::optional<Pages> mapping_;
  Bytes pages_;
  std::optional<Region> region_;
  Qp qp_;
  bool is_whole_ = true;
};

void play_owner(const Link& to_test, unsigned seed) {
  Dice dice(seed);
  Process peer([=](const Link& link) { Peer(link, ~seed).play(); });
  const Node node;
  std::deque<Target> targets;
  for (size_t index = 0; index < target_count; ++index)
    targets.emplace_back(node, peer.link(), dice);
  peer.link().sync();
  to_test.sync();

  const size_t fatal_step = dice.below(6 * target_count);
  const size_t steps = 2 * target_count;
  for (size_t step = 0; step < steps; ++step) {
    dice.nap();
    while (dice.one_in(2)) poll_one(node.cq.get());
    Target& target = targets[dice.below(target_count)];
    const bool withdraws = dice.one_in(3);
    const bool stops =
        dice.one_in(2) && step < fatal_step && !(withdraws && target.waits_for_peer());
    if (stops) peer.stop();
    if (step == fatal_step) peer.kill();
    withdraws ? target.withdraw() : target.change_mapping();
    if (stops) peer.resume();
  }

  if (fatal_step >= steps) {
    dice.nap();
    peer.link().sync();
    peer.join();
  }
  for (const Target& target : targets) target.expect_canaries();
}

TEST(MappingProperty, NoRequestTouchesWhatWasNeverRegistered) {
  FARWIRE_ONLY("other devices may take seconds to notice a dead peer");
  const std::string only = variable("BEHAVIOUR_SEED", "");
  const unsigned first = only.empty() ? 1 : std::stoul(only);
  const unsigned count =
      only.empty() ? std::stoul(variable("BEHAVIOUR_SEEDS", sanitized ? "8" : "40")) : 1;
  for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE("BEHAVIOUR_SEED=" + std::to_string(seed));
    run([=] {
      Process owner([=](const Link& link) { play_owner(link, seed); }, Host::same);
      Dice dice(seed);
      owner.link().sync();
      for (int stop = 0; stop < 3; ++stop) {
        dice.nap();
        kill(owner.pid(), SIGSTOP);
        dice.nap();
        owner.resume();
      }
      owner.join();
    });
  }
}

}  // namespace
}  // namespace behaviour
