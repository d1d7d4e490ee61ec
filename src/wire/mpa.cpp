#include "wire/mpa.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <string_view>

#include "util/bytes.hpp"
#include "wire/fields.hpp"

namespace farwire::wire {
namespace {

constexpr At private_length{18, 16};

std::span<const std::byte> key_of(MpaGreeting::Kind kind) {
  const std::string_view key =
      kind == MpaGreeting::Kind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(key));
}

void header_fields(auto field, auto& greeting, auto& is_enhanced) {
  field(At{16, 1, 0}, greeting.markers);
  field(At{16, 1, 1}, greeting.crc);
  field(At{16, 1, 2}, greeting.rejects);
  field(At{16, 1, 3}, is_enhanced);
  field(At{17, 8}, greeting.revision);
}

void enhancement_fields(auto field, auto& enhancement) {
  field(At{0, 1, 0}, enhancement.peer_to_peer);
  field(At{0, 1, 1}, enhancement.ready.send);
  field(At{0, 14, 2}, enhancement.inbound_depth);
  field(At{2, 1, 0}, enhancement.ready.write);
  field(At{2, 1, 1}, enhancement.ready.read);
  field(At{2, 14, 2}, enhancement.outbound_depth);
}

}  // namespace

Result<size_t> MpaGreeting::missing(Kind kind, std::span<const std::byte> start) {
  const auto key = key_of(kind);
  const size_t known = std::min(start.size(), key.size());
  if (!std::ranges::equal(start.first(known), key.first(known))) {
    const std::string_view text(reinterpret_cast<const char*>(start.data()), known);
    return fail(EPROTO, "it does not speak iWARP: it began with \"{}\"", text);
  }
  if (start.size() < header_size) return header_size - start.size();
  size_t length = 0;
  FieldReader{start}(private_length, length);
  if (length > most_private_bytes) {
    return fail(EPROTO, "it announced {} bytes of private data; MPA allows {}", length,
                most_private_bytes);
  }
  return header_size + length - std::min(start.size(), header_size + length);
}

Result<MpaGreeting> MpaGreeting::parse(Kind kind, std::span<const std::byte> bytes) {
  auto rest = missing(kind, bytes);
  if (!rest) return pass_on(rest);
  if (*rest != 0) return fail(EPROTO, "its MPA frame is {} bytes short", *rest);
  MpaGreeting greeting{.kind = kind};
  bool is_enhanced = false;
  header_fields(FieldReader(bytes), greeting, is_enhanced);
  size_t length = 0;
  FieldReader{bytes}(private_length, length);
  bytes = bytes.subspan(header_size, length);
  // In revision 1 the flag is a reserved bit.
  if (is_enhanced && greeting.revision >= 2) {
    if (bytes.size() < MpaEnhancement::size) {
      return fail(EPROTO, "its MPA frame announces an IRD and an ORD, and has none");
    }
    enhancement_fields(FieldReader(bytes), greeting.enhancement.emplace());
    bytes = bytes.subspan(MpaEnhancement::size);
  }
  greeting.private_data.assign(bytes.begin(), bytes.end());
  return greeting;
}

std::vector<std::byte> MpaGreeting::emit() const {
  const bool is_enhanced = enhancement.has_value();
  const size_t data_offset = header_size + (is_enhanced ? MpaEnhancement::size : 0);
  std::vector<std::byte> bytes(data_offset + private_data.size());
  std::ranges::copy(key_of(kind), bytes.begin());
  header_fields(FieldWriter(bytes), *this, is_enhanced);
  FieldWriter{bytes}(private_length, bytes.size() - header_size);
  if (enhancement) {
    enhancement_fields(FieldWriter(std::span(bytes).subspan(header_size)), *enhancement);
  }
  std::ranges::copy(private_data, std::span(bytes).subspan(data_offset).begin());
  return bytes;
}

void Crc32c::add(std::span<const std::byte> bytes) {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  state_ = crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
}

uint32_t Crc32c::field() const { return htole32(~state_); }

std::optional<Fpdu> Fpdu::first_of(std::span<const std::byte> stream) {
  if (stream.size() < length_size) return std::nullopt;
  const size_t length = be16toh(load<uint16_t>(stream.data()));
  if (stream.size() < size_for(length)) return std::nullopt;
  return Fpdu{stream.first(size_for(length)), stream.subspan(length_size, length)};
}

bool Fpdu::has_valid_crc() const {
  Crc32c crc;
  crc.add(bytes.first(bytes.size() - crc_size));
  return crc.field() == load<uint32_t>(bytes.last<crc_size>().data());
}

}  // namespace farwire::wire
