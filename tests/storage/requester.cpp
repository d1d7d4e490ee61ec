#include "requester.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <system_error>

namespace storage_test {
namespace {

[[noreturn]] void throw_errno(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

bool receive_all(int socket, std::span<std::byte> to) {
  while (!to.empty()) {
    const ssize_t size = recv(socket, to.data(), to.size(), MSG_WAITALL);
    if (size < 0 && errno != ECONNRESET) throw_errno("recv");
    if (size <= 0) return false;
    to = to.subspan(size);
  }
  return true;
}

}  // namespace

Data pattern(unsigned seed, size_t size) {
  constexpr size_t period = 4099;
  Data bytes(size);
  for (size_t index = 0; index < std::min(size, period); ++index) {
    seed = seed * 1664525 + 1013904223;
    bytes[index] = static_cast<std::byte>(seed >> 24);
  }
  for (size_t done = period; done < size; done += period) {
    std::memcpy(&bytes[done], bytes.data(), std::min(period, size - done));
  }
  return bytes;
}

void put_opaque(XdrWriter& out, ByteView bytes) {
  out.word(bytes.size()).raw(bytes).bytes.resize(padded(out.bytes.size()));
}

Requester::Requester(const std::string& address, size_t memory_size, std::optional<Terms> terms)
    : memory_(memory_size),
      link_(address, slots, {.spin = 0ms}),
      messages_key_(link_.register_memory(messages_.span())),
      memory_key_(link_.register_memory(memory_.span(), RawAccess::read_write)) {
  for (size_t index = 0; index < slots; ++index) link_.post_receive(slot(index), index);
  link_.establish(terms ? terms->emit() : Data());
}

std::span<std::byte> Requester::slot(size_t index) const {
  return messages_.span().subspan(index * slot_size, slot_size);
}

Segment Requester::segment(size_t offset, size_t length) const {
  const RawPlace place = memory_key_.place() + offset;
  return {place.key, static_cast<uint32_t>(length), place.address};
}

Segment Requester::window(size_t offset, size_t length) {
  if (windows_.empty()) for_windows_ = link_.register_memory(memory(), RawAccess::windows);
  windows_.push_back(link_.open_window(memory().subspan(offset, length), RawAccess::read_write));
  const RawPlace place = windows_.back().place();
  return {place.key, static_cast<uint32_t>(length), place.address};
}

void Requester::send(const Header& header, ByteView payload) {
  send_raw(XdrWriter{header.emit()}.raw(payload).bytes);
}

// No caller has as many calls in flight as there are slots.
void Requester::send_raw(ByteView bytes) {
  const auto to = slot(slots + sent_++ % slots).first(bytes.size());
  std::ranges::copy(bytes, to.begin());
  link_.post_send(to, 0);
}

Requester::Received Requester::receive(Timeout timeout) {
  RawCompletion done = link_.wait_completion(timeout);
  while (done.kind != RawCompletion::Kind::receive) done = link_.wait_completion(timeout);
  const ByteView bytes = slot(done.tag).first(done.size);
  Envelope envelope = Envelope::parse(bytes).value();
  if (envelope.header.version != Header::our_version) {
    envelope.payload = bytes.subspan(Header::fixed_size);
  } else if (!envelope.problem.empty()) {
    throw std::runtime_error(std::string(envelope.problem));
  }
  Received received{
      envelope.header, {envelope.payload.begin(), envelope.payload.end()}, done.invalidated_key};
  try {
    link_.post_receive(slot(done.tag), done.tag);
  } catch (const Error&) {  // The next call tells of the end.
  }
  return received;
}

TcpPeer::TcpPeer(Descriptor socket) : socket_(std::move(socket)) {
  if (!socket_) throw_errno("socket");
  const timeval limit{patience.count()};
  const int on = 1;
  setsockopt(descriptor(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(descriptor(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

TcpPeer TcpPeer::connect(const std::string& address) {
  const size_t colon = address.find(':');
  sockaddr_in place{AF_INET, htons(std::stoi(address.substr(colon + 1)))};
  if (inet_pton(AF_INET, address.substr(0, colon).c_str(), &place.sin_addr) != 1) {
    throw std::invalid_argument("not an IPv4 address and a port: " + address);
  }
  TcpPeer peer{Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))};
  if (::connect(peer.descriptor(), reinterpret_cast<sockaddr*>(&place), sizeof place) != 0) {
    throw_errno("connect");
  }
  return peer;
}

void TcpPeer::write(ByteView record, size_t fragment_size) const {
  do {
    const ByteView fragment = record.first(std::min(record.size(), fragment_size));
    record = record.subspan(fragment.size());
    const Data bytes =
        XdrWriter().word(fragment.size() | (record.empty() ? 1U << 31 : 0)).raw(fragment).bytes;
    if (send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
      throw_errno("send");
    }
  } while (!record.empty());
}

ByteView TcpPeer::read(std::span<std::byte> buffer) const {
  size_t size = 0;
  for (uint32_t mark = 0; mark >> 31 == 0;) {
    std::array<std::byte, 4> bytes;
    if (!receive_all(descriptor(), bytes)) return {};
    mark = XdrReader(bytes).word();
    const size_t length = mark & ~(1U << 31);
    if (length > buffer.size() - size) throw std::length_error("the record is too long");
    if (!receive_all(descriptor(), buffer.subspan(size, length))) return {};
    size += length;
  }
  return buffer.first(size);
}

Data TcpPeer::read() const {
  static thread_local Data buffer(2 << 20);
  const ByteView record = read(buffer);
  return {record.begin(), record.end()};
}

}  // namespace storage_test
