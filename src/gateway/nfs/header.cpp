#include "gateway/nfs/header.hpp"

#include <algorithm>

namespace farwire::nfs {
namespace {

constexpr uint32_t terms_identifier = 0xf6ab0e18;
constexpr uint32_t terms_version = 1;
constexpr size_t terms_unit = 1024;

void emit_segment(XdrWriter& out, const Segment& segment) {
  out.word(segment.key).word(segment.length).hyper(segment.address);
}

void emit_chunk(XdrWriter& out, const Chunk& chunk) {
  out.word(1).word(static_cast<uint32_t>(chunk.size()));
  for (const Segment& segment : chunk) emit_segment(out, segment);
}

// Stops at the first problem.
class ListParser {
 public:
  explicit ListParser(XdrReader& in) : in_(in) {}

  std::string_view parse(Header& header) {
    while (in_.flag()) {
      const uint32_t position = in_.word();
      auto chunk = std::ranges::lower_bound(header.reads, position, {}, &ReadChunk::position);
      if (chunk == header.reads.end() || chunk->position != position) {
        chunk = header.reads.insert(chunk, {position});
      }
      take_segment(chunk->segments);
    }
    while (in_.flag()) {
      if (header.writes.size() == most_write_chunks) refuse("it has more than 16 Write chunks");
      take_chunk(header.writes.emplace_back());
    }
    if (in_.flag()) take_chunk(header.reply.emplace());
    if (!in_.is_good()) refuse("its chunk lists are malformed or cut short");
    return problem_;
  }

 private:
  void refuse(std::string_view problem) {
    if (problem_.empty()) problem_ = problem;
    in_.fail();
  }
  void take_segment(Chunk& chunk) {
    if (in_.is_good() && ++segments_ > most_segments) refuse("it has more than 64 segments");
    chunk.push_back({.key = in_.word(), .length = in_.word(), .address = in_.hyper()});
  }
  void take_chunk(Chunk& chunk) {
    in_.for_each([&] { take_segment(chunk); });
  }

  XdrReader& in_;
  size_t segments_ = 0;
  std::string_view problem_;
};

}  // namespace

uint64_t length_of(const Chunk& chunk) {
  uint64_t length = 0;
  for (const Segment& segment : chunk) length += segment.length;
  return length;
}

std::vector<std::byte> Header::emit() const {
  XdrWriter out;
  out.word(xid).word(version).word(credits).word(static_cast<uint32_t>(procedure));
  if (procedure == Procedure::error) {
    out.word(static_cast<uint32_t>(refusal));
    if (refusal == Refusal::version) out.word(our_version).word(our_version);
  } else if (procedure != Procedure::done) {
    for (const auto& [position, segments] : reads) {
      for (const Segment& segment : segments) emit_segment(out.word(1).word(position), segment);
    }
    out.word(0);
    for (const Chunk& chunk : writes) emit_chunk(out, chunk);
    out.word(0);
    if (reply) emit_chunk(out, *reply);
    if (!reply) out.word(0);
  }
  return std::move(out.bytes);
}

std::optional<Envelope> Envelope::parse(ByteView bytes) {
  using Procedure = Header::Procedure;
  if (bytes.size() < Header::fixed_size) return std::nullopt;
  XdrReader in(bytes);
  Envelope found{.header{.xid = in.word(),
                         .version = in.word(),
                         .credits = in.word(),
                         .procedure = Procedure{in.word()}}};
  Header& header = found.header;
  if (header.version != Header::our_version) {
    found.problem = "its version is not 1";
  } else if (header.procedure == Procedure::message || header.procedure == Procedure::no_message) {
    found.problem = ListParser(in).parse(header);
    if (header.procedure == Procedure::message) found.payload = bytes.subspan(in.offset());
  } else if (header.procedure == Procedure::error) {
    header.refusal = Header::Refusal{in.word()};
  } else if (header.procedure != Procedure::done) {
    found.problem = "its procedure is unknown, or is the retired RDMA_MSGP";
  }
  return found;
}

// A lower layer may have put bytes of its own in front: RFC 8797, 5.2.
Terms Terms::parse(ByteView private_data) {
  for (size_t offset = 0; offset < private_data.size(); ++offset) {
    XdrReader in(private_data.subspan(offset));
    if (in.word() != terms_identifier) continue;
    const uint32_t fields = in.word();
    if (fields >> 24 != terms_version) break;
    return {.takes_invalidation = (fields >> 16 & 1) != 0,
            .send_size = ((fields >> 8 & 0xff) + 1) * terms_unit,
            .receive_size = ((fields & 0xff) + 1) * terms_unit};
  }
  return {};
}

std::vector<std::byte> Terms::emit() const {
  const auto code = [](size_t size) { return static_cast<uint32_t>(size / terms_unit - 1); };
  const uint32_t flags = takes_invalidation ? 1 : 0;
  return XdrWriter()
      .word(terms_identifier)
      .word(terms_version << 24 | flags << 16 | code(send_size) << 8 | code(receive_size))
      .bytes;
}

}  // namespace farwire::nfs
