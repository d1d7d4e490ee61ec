// Linux's NFS client and server as test vectors: given the same call and the same reply, the
// gateway must make the same Reads and Writes as Linux's server did.
#include <gtest/gtest.h>

#include <set>

#include "captures.hpp"
#include "gateway/nfs/chunks.hpp"
#include "rpc.hpp"
#include "wire/ib_packet.hpp"
#include "wire/mpa.hpp"
#include "wire/rdmap.hpp"

namespace farwire::nfs {
namespace {

struct Conversation {
  std::vector<Data> sends;  // The calls and replies, in order or one direction after the other.
  std::map<uint32_t, Data> written;  // By key.
  std::map<uint32_t, uint64_t> read;
  std::set<uint32_t> invalidated;
};

void append(Data& to, ByteView more) { to.insert(to.end(), more.begin(), more.end()); }

Conversation on_roce(const captures::Frames& frames) {
  constexpr size_t udp_payload = 14 + 20 + 8;
  Conversation heard;
  uint32_t key = 0;
  for (const ByteView frame : frames) {
    const auto packet = wire::Packet::parse(frame.subspan(udp_payload));
    if (!packet || packet->headers.service != wire::Service::rc) continue;
    const wire::Headers& headers = packet->headers;
    if (headers.verb == wire::Verb::send) {
      append(headers.first ? heard.sends.emplace_back() : heard.sends.back(), packet->payload);
      if (headers.has_invalidate) heard.invalidated.insert(headers.immediate);
    } else if (headers.verb == wire::Verb::write) {
      append(heard.written[key = headers.first ? headers.key : key], packet->payload);
    } else if (headers.verb == wire::Verb::read) {
      heard.read[headers.key] += headers.length;
    }
  }
  return heard;
}

Conversation on_iwarp(const captures::Frames& frames) {
  using wire::Rdmap;
  Conversation heard;
  for (const auto& [ports, flow] : captures::flows_in(frames)) {
    constexpr size_t greeting_size = 20, terms_offset = greeting_size + 4;
    ByteView stream = flow.bytes;
    // Linux's server invalidates keys, but leaves the flag to its client.
    EXPECT_EQ(Terms::parse(stream.first(terms_offset + 8)), (Terms{flow.is_clients, 4096, 4096}));
    stream = stream.subspan(terms_offset + 8);
    while (const auto fpdu = wire::Fpdu::first_of(stream)) {
      stream = stream.subspan(fpdu->bytes.size());
      const wire::DdpHeader header = wire::DdpHeader::parse(fpdu->segment).value();
      const ByteView payload = fpdu->segment.subspan(header.size());
      if (header.opcode == Rdmap::send || header.opcode == Rdmap::send_invalidate) {
        append(header.offset == 0 ? heard.sends.emplace_back() : heard.sends.back(), payload);
        if (header.opcode == Rdmap::send_invalidate) heard.invalidated.insert(header.stag);
      } else if (header.opcode == Rdmap::write) {
        append(heard.written[header.stag], payload);
      } else if (header.opcode == Rdmap::read_request) {
        const auto request = wire::ReadRequest::parse(payload.first<wire::ReadRequest::size>());
        heard.read[request.source_stag] += request.length;
      }
    }
  }
  return heard;
}

// In these captures a chunk has one key, and the data of a READ ends its reply.
void check_exchange(const Conversation& heard, const Envelope& call, const Envelope& reply) {
  Data whole_call(1 << 20);
  const Assembly assembly = assemble(call, whole_call);
  ASSERT_EQ(assembly.problem, "");
  for (const auto& [offset, remote] : assembly.reads) {
    EXPECT_EQ(heard.read.at(remote.key), remote.length);
  }

  Data record(reply.payload.begin(), reply.payload.end());
  if (reply.header.reply) record = heard.written.at(reply.header.reply->at(0).key);
  for (const Chunk& chunk : reply.header.writes) append(record, heard.written.at(chunk.at(0).key));
  const Division division =
      divide(call.header, shape_of_reply_to(whole_call), record, 4096, reply.header.credits);
  const Envelope ours = Envelope::parse(division.send).value();
  EXPECT_EQ(ours.header, reply.header);
  EXPECT_TRUE(std::ranges::equal(ours.payload, reply.payload));
  if (const auto key = key_to_invalidate(call.header)) {
    EXPECT_TRUE(heard.invalidated.contains(*key));
  }
}

void check(const Conversation& heard) {
  std::map<uint32_t, Envelope> calls, replies;
  for (const Data& send : heard.sends) {
    const Envelope envelope = Envelope::parse(send).value();
    ASSERT_EQ(envelope.problem, "");
    EXPECT_EQ(XdrWriter{envelope.header.emit()}.raw(envelope.payload).bytes, send);
    const auto prefix = RpcPrefix::parse(envelope.payload);
    (prefix && prefix->is_call ? calls : replies)[envelope.header.xid] = envelope;
  }
  EXPECT_GE(calls.size(), 20);
  EXPECT_FALSE(heard.read.empty() || heard.written.empty() || heard.invalidated.empty());
  for (const auto& [xid, call] : calls) check_exchange(heard, call, replies.at(xid));
}

TEST(NfsCaptures, OnRxe) {
  if (!captures::are_present()) GTEST_SKIP() << "the captures are not in " FARWIRE_CAPTURES;
  check(on_roce(captures::read(FARWIRE_CAPTURES "/rxe-nfs.pcap")));
}

TEST(NfsCaptures, OnSiw) {
  if (!captures::are_present()) GTEST_SKIP() << "the captures are not in " FARWIRE_CAPTURES;
  check(on_iwarp(captures::read(FARWIRE_CAPTURES "/siw-nfs.pcap")));
}

}  // namespace
}  // namespace farwire::nfs
