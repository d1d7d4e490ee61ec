#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <span>

#include "wire/mpa.hpp"
#include "wire/rdmap.hpp"

namespace farwire::iwarp {

// The FPDUs for one system call. Headers and short payloads lie in a buffer of its own, and long
// payloads stay where the program has them. All streams share one, under the engine lock.
class Outbox {
 public:
  // Empties it for a stream, whose segments are to fit `tcp_segment_size`.
  void reset(bool crc, size_t tcp_segment_size);

  // For one more FPDU of any size.
  bool has_room() const;
  size_t longest_payload(const wire::DdpHeader& header) const {
    return longest_segment_ - header.size();
  }

  // An FPDU is begun, given exactly `payload_size` bytes by copy() and refer(), and ended.
  void begin(const wire::DdpHeader& header, size_t payload_size);
  // For the caller to fill.
  std::span<std::byte> copy(size_t size);
  // The bytes must stay as they are until the outbox has been sent.
  void refer(std::span<const std::byte> bytes);
  void end();
  // Instead of end().
  void abandon() { filled_ = before_; }

  // A whole message whose body is a format of wire/rdmap.hpp.
  template <class Body>
  void add(const wire::DdpHeader& header, const Body& body, size_t size = Body::size) {
    begin(header, size);
    body.emit(zeros(size));
    end();
  }
  void add(const wire::Terminate& terminate);

  bool refers() const { return filled_.referred != 0; }
  size_t size() const { return filled_.copied + filled_.referred; }
  // Once, when it has been filled.
  std::span<const iovec> finish();

 private:
  struct Level {
    size_t copied;
    size_t listed;  // The copied bytes that `pieces_` covers.
    size_t referred;
    size_t pieces;
  };

  // More per call saves little, and would leave the cache between the CRC and the kernel's copy.
  static constexpr size_t batch_bytes = size_t{512} << 10;

  std::span<std::byte> zeros(size_t size);
  void list_copies();
  void sum_copies();

  bool has_crc_ = false;
  size_t longest_segment_ = 0;
  Level filled_{};
  Level before_{};     // The FPDU that is being made.
  size_t summed_ = 0;  // The copied bytes that `crc_` has seen.
  wire::Crc32c crc_;
  std::array<iovec, UIO_MAXIOV> pieces_;
  std::array<std::byte, batch_bytes + 2 * wire::Fpdu::largest> copies_;
};

}  // namespace farwire::iwarp
