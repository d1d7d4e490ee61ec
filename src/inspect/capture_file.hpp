#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "util/descriptor.hpp"
#include "util/time.hpp"

namespace farwire::inspect {

// The time of a record.
inline uint64_t wall_nanoseconds() {
  return std::chrono::system_clock::now().time_since_epoch() / 1ns;
}

// A pcap file that many processes append to. Each record is one write, so it stays readable
// however they end. After a failure it says so once, and writes nothing more.
class CaptureFile {
 public:
  enum class Sender : uint8_t { udp_port, tcp_port, slot };

  explicit CaptureFile(std::string path);

  explicit operator bool() const { return static_cast<bool>(file_); }
  void append(std::span<const std::byte> record);

  // A sender in this network namespace marks itself, so that its receivers leave out what it has
  // recorded already.
  void mark(Sender kind, uint16_t number);
  bool is_marked(Sender kind, uint16_t number) const;

 private:
  void give_up(int code);
  off_t place_of(Sender kind, uint16_t number) const;

  std::string path_;
  Descriptor file_;
  uint32_t network_ = 0;
  std::set<off_t> marks_;
};

}  // namespace farwire::inspect
