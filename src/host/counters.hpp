#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "host/ip_address.hpp"
#include "util/error.hpp"
#include "util/mapping.hpp"

namespace farwire::host {

// How the bytes travelled: the three tiers of shared memory, or a network wire.
enum class Path : uint8_t { map, copy, ring, roce, iwarp };
inline constexpr size_t path_count = 5;

// The initiator counts the first four, and the receiver the last.
enum class Operation : uint8_t { send, write, read, atomic, receive };
inline constexpr size_t operation_count = 5;

enum class Trouble : uint8_t {
  failed,         // Completions with an error other than a flush.
  flushed,        // Requests flushed from a QP in the error state.
  rnr,            // Requests that found no receive posted and had to wait.
  dropped,        // Messages of UC and UD that were not delivered.
  retransmitted,  // Packets that were sent again.
  bad_packets,    // Packets that were corrupt, or for no QP that would take them.
};
inline constexpr size_t trouble_count = 6;

// Why something was dropped. The first five make up `dropped`, and the next two `bad_packets`.
enum class Drop : uint8_t {
  no_receive,
  refused,      // A wrong Q_Key, rkey, range or length.
  not_ready,    // The QP is not in RTR, or of another type.
  unreachable,  // By its sender.
  incomplete,   // One of its packets is missing.
  corrupt,
  stray,     // For no QP that would take it.
  injected,  // By --fault.
};
inline constexpr size_t drop_count = 8;

// What `farwire stat` calls them, in the order of each enumeration.
struct PathName {
  std::string_view wire;
  std::string_view tier;  // Empty for a wire that has none.
};
inline constexpr std::array<PathName, path_count> path_names{
    {{"shm", "map"}, {"shm", "copy"}, {"shm", "ring"}, {"roce", ""}, {"iwarp", ""}}};
inline constexpr std::array<std::string_view, operation_count> operation_names{
    "send", "write", "read", "atomic", "receive"};
inline constexpr std::array<std::string_view, trouble_count> trouble_names{
    "failed", "flushed", "rnr", "dropped", "retransmitted", "bad_packets"};
inline constexpr std::array<std::string_view, drop_count> drop_names{
    "no_receive", "refused", "not_ready", "unreachable",
    "incomplete", "corrupt", "stray",     "injected"};

// A number with one writer at a time, which other processes may read at any moment.
class Counter {
 public:
  void add(uint64_t amount) { value_.store(value() + amount, std::memory_order_relaxed); }
  void clear() { value_.store(0, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_;
};

template <class Number>
struct Tally {
  struct Traffic {
    Number operations;
    Number bytes;
  };
  std::array<std::array<Traffic, operation_count>, path_count> traffic;
  std::array<Number, trouble_count> troubles;
  std::array<Number, drop_count> drops;

  // Calls `visit(ours, theirs)` for each number.
  template <class Other, class Visit>
  void pair_with(Other& other, Visit visit) {
    for (size_t path = 0; path < path_count; ++path) {
      for (size_t operation = 0; operation < operation_count; ++operation) {
        visit(traffic[path][operation].operations, other.traffic[path][operation].operations);
        visit(traffic[path][operation].bytes, other.traffic[path][operation].bytes);
      }
    }
    for (size_t index = 0; index < trouble_count; ++index) {
      visit(troubles[index], other.troubles[index]);
    }
    for (size_t index = 0; index < drop_count; ++index) visit(drops[index], other.drops[index]);
  }
};

// The pieces of peers' Writes and Reads that came over a network. Older files have zeros here.
template <class Number>
struct Served {
  typename Tally<Number>::Traffic written;
  typename Tally<Number>::Traffic read;

  template <class Other, class Visit>
  void pair_with(Other& other, Visit visit) {
    visit(written.operations, other.written.operations);
    visit(written.bytes, other.written.bytes);
    visit(read.operations, other.read.operations);
    visit(read.bytes, other.read.bytes);
  }
};

struct QpLabel {
  uint32_t number;  // 0 for a block that is no QP's.
  uint32_t peer_number;
  IpAddress peer;
  uint8_t type;   // An ibv_qp_type.
  uint8_t state;  // An ibv_qp_state.
};

// Each QP counts in a block of its own, under its own lock, so counting needs no atomic
// instruction. Block 0 has the rest, and what destroyed QPs had. Their sum is the device's.
struct alignas(cache_line) CounterBlock : Tally<Counter> {
  QpLabel label;
  Served<Counter> served;

  void count_served(Operation operation, uint64_t bytes) {
    Traffic& entry = operation == Operation::write ? served.written : served.read;
    entry.operations.add(1);
    entry.bytes.add(bytes);
  }
  void count(Path path, Operation operation, uint64_t bytes) {
    Traffic& entry = traffic[static_cast<size_t>(path)][static_cast<size_t>(operation)];
    entry.operations.add(1);
    entry.bytes.add(bytes);
  }
  void count(Trouble trouble) { troubles[static_cast<size_t>(trouble)].add(1); }
  void count(Drop drop) {
    drops[static_cast<size_t>(drop)].add(1);
    if (drop != Drop::injected)
      count(drop < Drop::corrupt ? Trouble::dropped : Trouble::bad_packets);
  }
};

static_assert(sizeof(CounterBlock) == 576, "kept files have blocks of this size");

// What precedes the blocks in the published file.
struct alignas(cache_line) CounterFile {
  static constexpr const char* name = "farwire-counters";
  static constexpr std::string_view kept_suffix = ".farwire-counters";
  // Raise it with any change to this header, the blocks or their enumerations. Users keep these
  // files, so the reader must then go on reading the layouts from 4 on.
  static constexpr uint32_t current_version = 5;
  // Layout 4 is the same without `device_name` and `node`.
  static constexpr size_t size_in_layout_4 = 64;

  uint32_t version;
  uint32_t blocks_used;
  pid_t pid;
  std::array<char, 16> process_name;
  uint32_t moves;  // Odd while counts are moving to block 0.
  uint64_t regions;
  uint64_t registered_bytes;  // Without those of on-demand regions.
  alignas(size_in_layout_4) std::array<char, 64> device_name;
  std::array<char, 64> node;  // Of a fabric.
};

// A device's counters, in a memfd that `farwire stat` opens through /proc/PID/fd.
class PublishedCounters {
 public:
  // With a `folder`, they are in a new file there instead, which stays however the process ends.
  static Result<PublishedCounters> create(std::string_view device_name, uint32_t block_count,
                                          const std::string& folder = {},
                                          std::string_view node = {});
  // Makes sure that counting in the first blocks cannot meet a full disk.
  Result<> reserve(size_t block_count) const;
  // Blocks are used from index 0 up; readers look no further than the highest one handed out.
  CounterBlock& block(uint32_t index);
  // Moves a block's counts to block 0, and empties it.
  void retire(uint32_t index);
  CounterFile& header() const { return *memory_.mapping.as<CounterFile>(); }

 private:
  PublishedCounters(SharedMemory memory, bool is_kept)
      : memory_(std::move(memory)), is_kept_(is_kept) {}
  SharedMemory memory_;
  bool is_kept_;
};

}  // namespace farwire::host
