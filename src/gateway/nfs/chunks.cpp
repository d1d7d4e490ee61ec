#include "gateway/nfs/chunks.hpp"

#include <algorithm>
#include <utility>

namespace farwire::nfs {
namespace {

// Gives out a chunk's memory from the front.
class ChunkCursor {
 public:
  explicit ChunkCursor(const Chunk& chunk) : chunk_(chunk), used_(chunk) {
    for (Segment& segment : used_) segment.length = 0;
  }

  // The chunk must have that much left.
  void take(Range range, std::vector<Transfer>& transfers) {
    while (range.size != 0) {
      Segment& used = used_[index_];
      const auto size =
          static_cast<uint32_t>(std::min<size_t>(range.size, chunk_[index_].length - used.length));
      if (size != 0)
        transfers.push_back({range.offset, {used.key, size, used.address + used.length}});
      used.length += size;
      range = {range.offset + size, range.size - size};
      if (range.size != 0) ++index_;
    }
  }
  // The same segments, each with the length that was taken of it.
  const Chunk& used() const { return used_; }

 private:
  const Chunk& chunk_;
  Chunk used_;
  size_t index_ = 0;
};

std::string_view check_reads(std::span<const ReadChunk> chunks, uint64_t rest, size_t room) {
  uint64_t end = 0;
  for (const auto& [position, segments] : chunks) {
    if (position == 0) return "a call that is inline also has a Read chunk at position 0";
    if (position % 4 != 0) return "the position of a Read chunk is no multiple of 4";
    if (position < end) return "its Read chunks overlap";
    if (position - end > rest) return "a Read chunk lies beyond the end of the call";
    rest -= position - end;
    end = position + padded(length_of(segments));
  }
  return end + rest > room ? "it is longer than --max-message" : "";
}

}  // namespace

Assembly assemble(const Envelope& envelope, std::span<std::byte> call) {
  // The chunks are set into a frame, which is either inline or the chunk at position 0.
  const bool is_long = envelope.header.procedure == Header::Procedure::no_message;
  std::span<const ReadChunk> chunks = envelope.header.reads;
  if (is_long && (chunks.empty() || chunks.front().position != 0)) {
    return {.problem = "it is neither inline nor has a Read chunk at position 0"};
  }
  const Chunk remote_frame = is_long ? chunks.front().segments : Chunk();
  if (is_long) chunks = chunks.subspan(1);
  const size_t frame_size = is_long ? length_of(remote_frame) : envelope.payload.size();
  Assembly result{.problem = check_reads(chunks, frame_size, call.size())};
  if (!result.problem.empty()) return result;

  ChunkCursor frame(remote_frame);
  size_t taken = 0;
  const auto take_frame = [&](size_t size) {
    if (is_long) frame.take({result.size, size}, result.reads);
    if (!is_long)
      std::ranges::copy(envelope.payload.subspan(taken, size), call.data() + result.size);
    taken += size;
    result.size += size;
  };
  for (const auto& [position, segments] : chunks) {
    take_frame(position - result.size);
    const size_t length = length_of(segments);
    ChunkCursor(segments).take({position, length}, result.reads);
    std::ranges::fill(call.subspan(position + length, padded(length) - length), std::byte{0});
    result.size += padded(length);
  }
  take_frame(frame_size - taken);
  return result;
}

Division divide(const Header& call, ReplyShape shape, ByteView reply, size_t send_size,
                uint32_t credits) {
  Division result;
  Header header{.xid = call.xid, .credits = credits};
  const std::vector<Range> items = find_placeable(shape, reply, call.writes.size());
  std::vector<Range> rest;
  size_t done = 0, rest_size = reply.size();
  for (size_t index = 0; index < call.writes.size(); ++index) {
    ChunkCursor chunk(call.writes[index]);
    // An empty chunk asks for its item inline: RFC 8267, 6.4.1.
    if (const uint64_t room = length_of(call.writes[index]); index < items.size() && room != 0) {
      const Range item = items[index];
      if (item.size > room) return {.problem = "its Write chunk is too short for the data"};
      chunk.take(item, result.writes);
      rest.push_back({done, item.offset - done});
      done = item.offset + padded(item.size);
      rest_size -= padded(item.size);
    }
    header.writes.push_back(chunk.used());
  }
  rest.push_back({done, reply.size() - done});

  if (call.reply) {
    ChunkCursor chunk(*call.reply);
    result.is_long = rest_size <= length_of(*call.reply);
    if (result.is_long) {
      header.procedure = Header::Procedure::no_message;
      for (const Range range : std::exchange(rest, {})) chunk.take(range, result.writes);
    }
    header.reply = chunk.used();
  }
  XdrWriter send{header.emit()};
  if (send.bytes.size() + (result.is_long ? 0 : rest_size) > send_size) {
    return {.problem = "the reply fits neither inline nor in a Reply chunk"};
  }
  for (const Range range : rest) send.raw(reply.subspan(range.offset, range.size));
  result.send = std::move(send.bytes);
  return result;
}

std::optional<uint32_t> key_to_invalidate(const Header& call) {
  if (!call.reads.empty()) return call.reads.front().segments.front().key;
  for (const Chunk& chunk : call.writes) {
    if (!chunk.empty()) return chunk.front().key;
  }
  if (call.reply && !call.reply->empty()) return call.reply->front().key;
  return std::nullopt;
}

}  // namespace farwire::nfs
