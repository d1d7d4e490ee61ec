// An NFSv3 client, by RDMA or by TCP:
//   nfs-load rdma|tcp ADDRESS:PORT MOUNT_ADDRESS:PORT EXPORT FILE churn
//     writes blocks of FILE and reads them back until its input ends, and prints a line for each.
//     When the connection fails it makes another and repeats the call, as a hard mount does.
//   nfs-load rdma|tcp ADDRESS:PORT MOUNT_ADDRESS:PORT EXPORT FILE read COUNT DEPTH
//     reads so many MiB of FILE, with DEPTH calls in flight, and prints the seconds for each.
#include <poll.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <thread>

#include "requester.hpp"

namespace storage_test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t mebibyte = 1 << 20, lane_size = mebibyte + 4096;
constexpr uint32_t lookup = 3, read = 6, write = 7;

// A wrong answer, which no new connection can mend.
struct Wrong : std::logic_error {
  using logic_error::logic_error;
};

XdrReader results_in(ByteView reply) {
  XdrReader in(reply);
  in.skip(20);
  const uint32_t acceptance = in.word(), status = in.word();
  if (acceptance != 0 || status != 0 || !in.is_good()) {
    throw Wrong("RPC status " + std::to_string(acceptance) + ", NFS " + std::to_string(status));
  }
  return in;
}

Data handle_in(ByteView reply) {
  const Range handle = results_in(reply).opaque();
  return {reply.begin() + handle.offset, reply.begin() + handle.offset + handle.size};
}

// Each call in flight has a lane of memory, whose number is in the low bits of its XID.
class Channel {
 public:
  struct Reply {
    size_t lane;
    Data inline_part;
    ByteView data;  // Of a READ.
  };

  Channel(bool by_rdma, const std::string& address, size_t lanes) {
    if (by_rdma) rdma_.emplace(address, lanes * lane_size);
    if (!by_rdma) tcp_.emplace(TcpPeer::connect(address));
    if (!by_rdma) memory_ = Region<std::byte>(lanes * lane_size);
  }

  void start(size_t lane, uint32_t procedure, const XdrWriter& arguments, ByteView data = {}) {
    // A server remembers the replies to XIDs that it has seen.
    static uint32_t serial = std::random_device()();
    Header header{.xid = ++serial << 8 | static_cast<uint32_t>(lane), .credits = 32};
    XdrWriter call = rpc_call(header.xid, 3, procedure).raw(arguments.bytes);
    if (tcp_) {
      if (procedure == write) put_opaque(call, data);
      return tcp_->write(call.bytes);
    }
    if (procedure == read) header.writes = {{rdma_->segment(lane * lane_size, mebibyte)}};
    if (procedure == write) {
      std::ranges::copy(data, rdma_->memory().begin() + lane * lane_size);
      const auto position = static_cast<uint32_t>(call.word(data.size()).bytes.size());
      header.reads = {{position, {rdma_->segment(lane * lane_size, data.size())}}};
    }
    rdma_->send(header, call.bytes);
  }

  Reply finish(uint32_t procedure) {
    if (rdma_) {
      auto [header, payload, key] = rdma_->receive();
      const size_t lane = header.xid & 0xff;
      const size_t size = header.writes.empty() ? 0 : length_of(header.writes[0]);
      return {lane, std::move(payload), rdma_->memory().subspan(lane * lane_size, size)};
    }
    // As by RDMA, the data lands in each lane in turn.
    const size_t offset = received_++ * lane_size % memory_.size();
    const ByteView record = tcp_->read(memory_.span().subspan(offset, lane_size));
    if (record.empty()) throw std::runtime_error("the server has closed the connection");
    const size_t lane = XdrReader(record).word() & 0xff;
    if (procedure != read) return {lane, {record.begin(), record.end()}};
    XdrReader in = results_in(record);
    in.skip(in.flag() ? 84 + 8 : 8);
    const Range data = in.opaque();
    return {lane,
            {record.begin(), record.begin() + data.offset},
            record.subspan(data.offset, data.size)};
  }

 private:
  std::optional<Requester> rdma_;
  std::optional<TcpPeer> tcp_;
  Region<std::byte> memory_;  // Whole pages, into which some processors copy much faster.
  size_t received_ = 0;
};

// The start of the arguments of READ and WRITE.
XdrWriter find_file(Channel& channel, const std::string& mounter, Bytes folder, Bytes name) {
  const TcpPeer peer = TcpPeer::connect(mounter);
  XdrWriter mount = rpc_call(1, 3, 1, 100005), arguments, file;
  put_opaque(mount, folder);
  peer.write(mount.bytes);
  put_opaque(arguments, handle_in(peer.read()));
  put_opaque(arguments, name);
  channel.start(0, lookup, arguments);
  put_opaque(file, handle_in(channel.finish(lookup).inline_part));
  return file;
}

void write_and_read(Channel& channel, const XdrWriter& file, uint64_t offset, ByteView data) {
  constexpr uint32_t unstable = 0;
  XdrWriter range = XdrWriter(file).hyper(offset).word(data.size());
  channel.start(0, write, XdrWriter(range).word(unstable), data);
  results_in(channel.finish(write).inline_part);
  channel.start(0, read, range);
  if (!std::ranges::equal(channel.finish(read).data, data)) throw Wrong("the data differs");
}

void churn(bool by_rdma, const std::string& address, const XdrWriter& file) {
  std::optional<Channel> channel;
  std::minstd_rand random(XdrReader(ByteView(file.bytes).last(8)).word());
  pollfd input{STDIN_FILENO, POLLIN};
  for (unsigned block = 0, connections = 0; poll(&input, 1, 20) == 0; ++block) {
    const Data data = pattern(random(), 1 + random() % (block % 8 == 0 ? mebibyte : 20000));
    const uint64_t offset = random() % mebibyte;
    for (const auto deadline = Clock::now() + patience;; std::this_thread::sleep_for(100ms)) {
      try {
        if (!channel) channel.emplace(by_rdma, address, 1), ++connections;
        write_and_read(*channel, file, offset, data);
        break;
      } catch (const std::runtime_error&) {
        channel.reset();
        if (Clock::now() > deadline) throw;
      }
    }
    std::printf("verified on connection %u\n", connections);
    std::fflush(stdout);
  }
}

double time_reads(Channel& channel, const XdrWriter& file, size_t count, size_t depth) {
  constexpr size_t file_mebibytes = 64;
  size_t started = 0;
  const auto start = [&](size_t lane) {
    channel.start(lane, read,
                  XdrWriter(file).hyper(started++ % file_mebibytes * mebibyte).word(mebibyte));
  };
  const auto begun = Clock::now();
  while (started < std::min(count, depth)) start(started);
  for (size_t done = 0; done < count; ++done) {
    const Channel::Reply reply = channel.finish(read);
    if (reply.data.size() != mebibyte) throw Wrong("a read was short");
    if (started < count) start(reply.lane);
  }
  return std::chrono::duration<double>(Clock::now() - begun).count() / static_cast<double>(count);
}

}  // namespace
}  // namespace storage_test

int main(int argc, char** argv) try {
  using namespace storage_test;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool by_rdma = words.at(0) == "rdma", churns = words.at(5) == "churn";
  const size_t depth = churns ? 1 : std::clamp<size_t>(std::stoul(words.at(7)), 1, 32);
  std::optional<Channel> channel(std::in_place, by_rdma, words[1], depth);
  const XdrWriter file = find_file(*channel, words[2], words[3], words[4]);
  if (churns) {
    channel.reset();
    churn(by_rdma, words[1], file);
  } else {
    time_reads(*channel, file, 64, depth);
    std::printf("%.9f\n", time_reads(*channel, file, std::stoul(words[6]), depth));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nfs-load: %s\n", error.what());
  return 1;
}
