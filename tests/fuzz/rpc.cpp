// Any bytes as a client's Send, and any more as the server's reply to it.
#include <vector>

#include "gateway/nfs/chunks.hpp"
#include "input.hpp"

namespace farwire::fuzz {
namespace {

using namespace nfs;

constexpr size_t room = 8192;

bool lies_in(const Segment& part, const Chunk& chunk) {
  return std::ranges::any_of(chunk, [&](const Segment& whole) {
    const uint64_t offset = part.address - whole.address;
    return part.key == whole.key && offset <= whole.length && part.length <= whole.length - offset;
  });
}

void try_call(const Envelope& envelope) {
  std::vector<std::byte> call(room);
  const Assembly assembly = assemble(envelope, call);
  if (!assembly.problem.empty()) return;
  require(assembly.size <= room, "a call fits its buffer");
  size_t end = 0;
  for (const Transfer& read : assembly.reads) {
    require(read.offset >= end, "Reads do not overlap");
    end = read.offset + read.remote.length;
    const auto has_it = [&](const ReadChunk& it) { return lies_in(read.remote, it.segments); };
    require(end <= assembly.size && std::ranges::any_of(envelope.header.reads, has_it),
            "a Read stays within the call and within what the client offered");
  }
  rejection_of(std::span(call).first(assembly.size));
  shape_of_reply_to(std::span(call).first(assembly.size));
}

void try_reply(const Header& call, ReplyShape shape, ByteView reply) {
  const Division division = divide(call, shape, reply, 1024, 1);
  if (!division.problem.empty()) return;
  const auto sent = Envelope::parse(division.send);
  require(division.send.size() <= 1024 && sent && sent->problem.empty() &&
              sent->header.writes.size() == call.writes.size(),
          "a reply has a valid header");
  size_t carried = sent->payload.size();
  for (const Transfer& write : division.writes) {
    const auto has_it = [&](const Chunk& chunk) { return lies_in(write.remote, chunk); };
    require(write.offset + write.remote.length <= reply.size() &&
                (std::ranges::any_of(call.writes, has_it) || has_it(call.reply.value_or(Chunk()))),
            "a Write stays within the reply and within what the client offered");
    carried += write.remote.length;
  }
  for (const Chunk& chunk : sent->header.writes) {
    carried += padded(length_of(chunk)) - length_of(chunk);
  }
  require(carried == reply.size(), "every byte of a reply but padding is carried once");
}

// A short run would seldom hit on the fixed fields, or on small numbers, by itself.
std::vector<std::byte> after_words(std::initializer_list<uint32_t> words, ByteView bytes,
                                   bool widens) {
  XdrWriter out;
  for (const uint32_t word : words) out.word(word);
  if (!widens) return out.raw(bytes).bytes;
  for (const std::byte byte : bytes) out.word(std::to_integer<uint32_t>(byte));
  return out.bytes;
}

}  // namespace
}  // namespace farwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace farwire::fuzz;
  Input input(data, size);
  const bool widens = input.flag();
  const uint32_t procedure = input.flag() ? 1 : 0;
  const ReplyShape shape{input.take<uint8_t>() % 6};
  const ByteView lists = input.bytes(input.take<uint8_t>()), results = input.bytes(size);
  Terms::parse(lists);
  Envelope::parse(lists);

  const auto send = after_words({7, 1, 1, procedure}, lists, widens);
  const Envelope envelope = Envelope::parse(send).value();
  const auto reply = after_words({7, 1, 0, 0, 0, 0}, results, widens);
  try_reply({.writes = {{{1, 9, 0}, {2, 99, 0}}, {}, {{3, 999, 0}}}}, shape, reply);
  if (!envelope.problem.empty()) return 0;
  require(Envelope::parse(envelope.header.emit())->header == envelope.header,
          "a header makes the round trip");
  try_call(envelope);
  try_reply(envelope.header, shape, reply);
  return 0;
}
