// How writes are named and ordered.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace farwire::detail::reflective {

inline constexpr int most_members = 64;

// A set has a bit for each member.
using Members = uint64_t;
constexpr Members bit(int member) { return Members{1} << member; }

// The members of a set, for a loop.
class Each {
 public:
  explicit Each(Members set) : set_(set) {}
  Each begin() const { return *this; }
  Each end() const { return Each(0); }
  int operator*() const { return __builtin_ctzll(set_); }
  void operator++() { set_ &= set_ - 1; }
  bool operator==(const Each&) const = default;

 private:
  Members set_;
};

// Lamport's logical time: it exceeds that of every write which the writer had seen.
using Stamp = uint64_t;

// Names one unbroken series of writes. A process starts another when some of its own are refused.
enum class Origin : uint64_t {};
constexpr Origin first_origin(uint32_t process, int member) {
  return Origin{uint64_t{process} << 32 | static_cast<uint64_t>(member)};
}
constexpr Origin next_origin(Origin origin) {
  return Origin{static_cast<uint64_t>(origin) + most_members};
}
constexpr int member_of(Origin origin) {
  return static_cast<int>(static_cast<uint64_t>(origin) % most_members);
}
constexpr bool is_same_process(Origin one, Origin other) {
  return member_of(one) == member_of(other) &&
         static_cast<uint64_t>(one) >> 32 == static_cast<uint64_t>(other) >> 32;
}

// Of two writes to a byte, the greater version stands. Bytes that nobody wrote have the least.
struct Version {
  Stamp stamp = 0;
  Origin origin{};

  bool operator==(const Version&) const = default;
  bool operator>(const Version& other) const {
    return stamp != other.stamp ? stamp > other.stamp : origin > other.origin;
  }
};

struct Range {
  size_t offset;
  size_t size;

  size_t end() const { return offset + size; }
  bool operator==(const Range&) const = default;
};

// The head of a write, as it travels.
struct Record {
  Version version;
  // The stamp of the last write to these bytes by another process that the writer had seen.
  Stamp base;
  uint64_t extent;

  static constexpr unsigned size_bits = 20;
  static Record of(Version version, Stamp base, Range range) {
    return {version, base, range.offset << size_bits | range.size};
  }
  size_t offset() const { return extent >> size_bits; }
  size_t size() const { return extent % (1U << size_bits); }
  Range range() const { return {offset(), size()}; }
  bool fits(size_t memory_size) const { return size() != 0 && range().end() <= memory_size; }
};

struct Write {
  Record record;
  std::span<const std::byte> data;
};

// A version vector: a member has each write of an origin up to some stamp, or one that replaced it.
class Horizon {
 public:
  Stamp at(Origin origin) const {
    const auto found = std::ranges::lower_bound(latest_, origin, {}, &Version::origin);
    return found != latest_.end() && found->origin == origin ? found->stamp : 0;
  }
  // The latest of any origin of that one's process.
  Stamp of_process(Origin origin) const {
    Stamp stamp = 0;
    for (const Version& it : latest_) {
      if (is_same_process(it.origin, origin)) stamp = std::max(stamp, it.stamp);
    }
    return stamp;
  }
  bool covers(const Version& version) const { return at(version.origin) >= version.stamp; }
  bool covers(const Horizon& other) const {
    return std::ranges::all_of(other.latest_, [&](const Version& it) { return covers(it); });
  }
  void raise(const Version& version) {
    auto found = std::ranges::lower_bound(latest_, version.origin, {}, &Version::origin);
    if (found == latest_.end() || found->origin != version.origin) {
      found = latest_.insert(found, version);
    }
    found->stamp = std::max(found->stamp, version.stamp);
  }
  void raise(const Horizon& other) {
    for (const Version& version : other.latest_) raise(version);
  }
  // What this has beyond another.
  Horizon beyond(const Horizon& other) const {
    Horizon rest = *this;
    std::erase_if(rest.latest_, [&](const Version& it) { return other.covers(it); });
    return rest;
  }
  std::span<const Version> latest() const { return latest_; }

 private:
  std::vector<Version> latest_;  // In order of origin.
};

}  // namespace farwire::detail::reflective
