#include "transport/iwarp/outbox.hpp"

#include <endian.h>

#include <algorithm>
#include <utility>

#include "util/bytes.hpp"
#include "util/valgrind.hpp"

namespace farwire::iwarp {

using wire::Fpdu;

// RFC 5044, 4.5: an FPDU should fit in one TCP segment.
void Outbox::reset(bool crc, size_t tcp_segment_size) {
  constexpr size_t shortest_fpdu = 136;
  const size_t fpdu = std::max(tcp_segment_size, shortest_fpdu) / 4 * 4;
  longest_segment_ = std::min(fpdu - Fpdu::length_size - Fpdu::crc_size, Fpdu::longest_segment);
  has_crc_ = crc;
  size_ = 0;
}

void Outbox::begin(const wire::DdpHeader& header, size_t payload_size) {
  fpdu_start_ = size_;
  const auto start = zeros(Fpdu::length_size + header.size());
  store(start.data(), htobe16(static_cast<uint16_t>(header.size() + payload_size)));
  header.emit(start.subspan(Fpdu::length_size));
}

std::span<std::byte> Outbox::copy(size_t size) {
  return std::span(buffer_).subspan(std::exchange(size_, size_ + size), size);
}

std::span<std::byte> Outbox::zeros(size_t size) {
  const auto bytes = copy(size);
  std::ranges::fill(bytes, std::byte{});
  return bytes;
}

void Outbox::end() {
  zeros(-size() % 4);
  mark_defined(bytes().subspan(fpdu_start_));
  wire::Crc32c crc;
  if (has_crc_) crc.add(bytes().subspan(fpdu_start_));
  store(copy(Fpdu::crc_size).data(), has_crc_ ? crc.field() : uint32_t{0});
}

// It may follow any FPDU, since the buffer has room for one more than has_room() admits.
void Outbox::add(const wire::Terminate& terminate) {
  const wire::DdpHeader header{.opcode = wire::Rdmap::terminate,
                               .last = true,
                               .queue = wire::DdpQueue::terminate,
                               .sequence = 1};
  add(header, terminate, terminate.size());
}

}  // namespace farwire::iwarp
