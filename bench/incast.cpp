// Senders that share one core write as fast as they can into one receiver on another. It prints the
// bytes a second of all QPs together, and what the slowest QP got as a part of an even share.
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <vector>

#include "endpoint.hpp"

namespace bench {
namespace {

constexpr size_t message_size = size_t{64} * 1024;
constexpr double warm_up_seconds = 0.3;
constexpr double measured_seconds = 1;

// Tells the receiver how many Writes each of its QPs completed in the measured time.
void keep_writing(Channel receiver, size_t qp_count) {
  take_core(Side::client);
  Endpoint endpoint(static_cast<int>(qp_count * Endpoint::queue_depth));
  const Region source = endpoint.register_memory(fresh_memory(message_size));
  std::vector<ibv_qp*> qps(qp_count);
  for (auto& qp : qps) qp = endpoint.connect(receiver);
  const auto target = receiver.receive<RemoteBuffer>();
  const auto start = receiver.receive<double>();

  for (uint32_t depth = 0; depth < Endpoint::queue_depth; ++depth) {
    for (size_t n = 0; n < qp_count; ++n) Endpoint::start_write(qps[n], source, target, n);
  }
  std::vector<size_t> counts(qp_count);
  for (double now = 0; (now = wall_seconds()) < start + measured_seconds;) {
    const auto done = endpoint.poll();
    if (!done) {
      // The senders stand for separate machines, which do not spin in each other's way.
      sched_yield();
      continue;
    }
    if (now >= start) ++counts[done->wr_id];
    Endpoint::start_write(qps[done->wr_id], source, target, done->wr_id);
  }
  for (const size_t count : counts) receiver.send(count);
  receiver.meet();  // Writes are still in flight, so the region must stay.
}

void measure(size_t sender_count, size_t qps_each) {
  std::deque<Child> senders;
  for (size_t n = 0; n < sender_count; ++n) {
    senders.emplace_back([=](Channel receiver) { keep_writing(receiver, qps_each); });
  }
  take_core(Side::server);
  const Endpoint endpoint;
  const Region target = endpoint.register_memory(fresh_memory(message_size));
  for (const Child& sender : senders) {
    for (size_t n = 0; n < qps_each; ++n) endpoint.connect(sender.channel());
    sender.channel().send(RemoteBuffer::of(target));
  }
  const double start = wall_seconds() + warm_up_seconds;
  for (const Child& sender : senders) sender.channel().send(start);

  std::vector<double> counts;
  for (const Child& sender : senders) {
    for (size_t n = 0; n < qps_each; ++n) {
      counts.push_back(static_cast<double>(sender.channel().receive<size_t>()));
    }
  }
  senders.clear();
  const double total = std::reduce(counts.begin(), counts.end());
  const double even_share = total / static_cast<double>(counts.size());
  std::printf("%f %f\n", total * message_size / measured_seconds,
              std::ranges::min(counts) / even_share);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const size_t senders = argc == 3 ? std::strtoul(argv[1], nullptr, 10) : 0;
  const size_t qps_each = argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 0;
  if (senders == 0 || qps_each == 0) {
    std::fputs("usage: bench-incast SENDERS QPS_OF_EACH\n", stderr);
    return 2;
  }
  bench::measure(senders, qps_each);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
