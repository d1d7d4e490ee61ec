// The traffic of Linux's siw driver as test vectors.
#include <gtest/gtest.h>

#include <set>

#include "captures.hpp"
#include "transport/iwarp/handshake.hpp"
#include "transport/iwarp/outbox.hpp"

namespace farwire::iwarp {
namespace {

using wire::MpaGreeting;
using wire::Rdmap;

// Takes the greeting from the front of `stream`.
MpaGreeting take_greeting(MpaGreeting::Kind kind, std::span<const std::byte>& stream) {
  size_t size = 0;
  while (const size_t missing = MpaGreeting::missing(kind, stream.first(size)).value()) {
    size += missing;
  }
  MpaGreeting greeting = MpaGreeting::parse(kind, stream.first(size)).value();
  EXPECT_TRUE(std::ranges::equal(greeting.emit(), stream.first(size)));
  stream = stream.subspan(size);
  return greeting;
}

void expect_to_frame_it_alike(const wire::Fpdu& fpdu, const wire::DdpHeader& header, bool crc) {
  static Outbox outbox;
  const auto payload = fpdu.segment.subspan(header.size());
  outbox.reset(crc, wire::Fpdu::largest);
  if (header.opcode == Rdmap::read_request) {
    outbox.add(header, wire::ReadRequest::parse(payload.first<wire::ReadRequest::size>()));
  } else {
    outbox.begin(header, payload.size());
    std::ranges::copy(payload, outbox.copy(payload.size()).begin());
    outbox.end();
  }
  EXPECT_TRUE(std::ranges::equal(outbox.bytes(), fpdu.bytes));
}

void check_fpdus(std::span<const std::byte> stream, bool crc, std::set<Rdmap>& seen) {
  while (const auto fpdu = wire::Fpdu::first_of(stream)) {
    EXPECT_EQ(fpdu->has_valid_crc(), crc);
    const wire::DdpHeader header = wire::DdpHeader::parse(fpdu->segment).value();
    EXPECT_EQ(wire::queue_of(header.opcode),
              header.tagged ? std::nullopt : std::optional(header.queue));
    expect_to_frame_it_alike(*fpdu, header, crc);
    seen.insert(header.opcode);
    stream = stream.subspan(fpdu->bytes.size());
  }
  EXPECT_TRUE(stream.empty());
}

TEST(SiwCaptures, EveryGreetingIsAgreeableAndEveryFpduIsEmittedAsItWasRead) {
  if (!captures::are_present()) GTEST_SKIP() << "the captures are not in " FARWIRE_CAPTURES;
  std::set<Rdmap> seen;
  size_t connections = 0;
  for (const auto& [name, frames] : captures::named("siw-")) {
    SCOPED_TRACE(name);
    const auto flows = captures::flows_in(frames);
    for (const auto& [ports, flow] : flows) {
      if (!flow.is_clients) continue;
      std::span<const std::byte> requests = flow.bytes;
      std::span<const std::byte> answers = flows.at({ports.second, ports.first}).bytes;
      const MpaGreeting request = take_greeting(MpaGreeting::Kind::request, requests);
      const MpaGreeting reply = take_greeting(MpaGreeting::Kind::reply, answers);
      EXPECT_TRUE(judge_request({}, request));
      const Agreement agreement = judge_reply(request, reply, {}).value();
      EXPECT_EQ(agreement.ready == Rdmap::write, name == "siw-rping-p2p.pcap");
      check_fpdus(requests, agreement.crc, seen);
      check_fpdus(answers, agreement.crc, seen);
      ++connections;
    }
  }
  EXPECT_GE(connections, 7U);
  EXPECT_EQ(seen, (std::set{Rdmap::write, Rdmap::read_request, Rdmap::read_response, Rdmap::send,
                            Rdmap::send_invalidate}));
}

}  // namespace
}  // namespace farwire::iwarp
