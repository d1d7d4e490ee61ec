#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "wire/mpa.hpp"
#include "wire/rdmap.hpp"

namespace farwire::iwarp {

// The FPDUs for one system call. All streams share one, under the worker's lock. Payloads are
// copied in, so that the CRC holds for a program that changes a buffer while it is sent.
class Outbox {
 public:
  // Empties it for a stream, whose segments are to fit `tcp_segment_size`.
  void reset(bool crc, size_t tcp_segment_size);

  // For one more FPDU of any size.
  bool has_room() const { return size_ < batch_bytes; }
  size_t longest_payload(const wire::DdpHeader& header) const {
    return longest_segment_ - header.size();
  }

  // An FPDU is begun, given exactly `payload_size` bytes by copy(), and ended.
  void begin(const wire::DdpHeader& header, size_t payload_size);
  // For the caller to fill.
  std::span<std::byte> copy(size_t size);
  void end();
  // Instead of end().
  void abandon() { size_ = fpdu_start_; }

  // A whole message whose body is a format of wire/rdmap.hpp.
  template <class Body>
  void add(const wire::DdpHeader& header, const Body& body, size_t size = Body::size) {
    begin(header, size);
    body.emit(zeros(size));
    end();
  }
  void add(const wire::Terminate& terminate);

  size_t size() const { return size_; }
  std::span<const std::byte> bytes() const { return std::span(buffer_).first(size_); }

 private:
  // More per call saves little, and would leave the cache between the CRC and the kernel's copy.
  static constexpr size_t batch_bytes = size_t{256} << 10;

  std::span<std::byte> zeros(size_t size);

  bool has_crc_ = false;
  size_t longest_segment_ = 0;
  size_t size_ = 0;
  size_t fpdu_start_ = 0;  // Of the one that is being made.
  std::array<std::byte, batch_bytes + 2 * wire::Fpdu::largest> buffer_;
};

}  // namespace farwire::iwarp
