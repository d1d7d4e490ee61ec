// A job with far more processes than cores, each connected to every other.

#include <poll.h>

#include <algorithm>
#include <array>
#include <memory>

#include "harness/cm.hpp"

namespace behaviour {
namespace {

constexpr size_t rank_count = 100;
constexpr size_t note_size = 64;
using Directory = std::array<Address, rank_count>;

// Calls every lower rank at once, and answers the higher ones. Both ends of each connection send a
// note that only they could have written.
class Rank {
 public:
  Rank(size_t number, const Link& link)
      : number_(number),
        listener_(cm_.listen(link)),
        directory_(link.hear<Directory>()),
        pd_(own(ibv_alloc_pd(context()))),
        channel_(own(ibv_create_comp_channel(context()))),
        cq_(own(ibv_create_cq(context(), 2 * rank_count, nullptr, channel_.get(), 0))),
        notes_(pd_.get(), 2 * rank_count * note_size) {}

  void meet_all() {
    for (size_t peer = 0; peer < number_; ++peer) {
      ids_.at(peer) = cm_.make_id();
      check(rdma_resolve_addr(ids_.at(peer).get(), nullptr, directory_.at(peer).get(), 5000));
    }
    check(ibv_req_notify_cq(cq_.get(), 0));
    while (completions_ < 2 * (rank_count - 1)) {
      std::array<pollfd, 2> sources{{{cm_.channel()->fd, POLLIN}, {channel_->fd, POLLIN}}};
      if (poll(sources.data(), sources.size(), 3 * patience / 1ms) <= 0) fail("nothing happens");
      if (sources[0].revents != 0) on_event(cm_.next());
      if (sources[1].revents != 0) take_completions();
    }
  }

 private:
  static ibv_context* context() {
    ibv_context** devices = check(rdma_get_devices(nullptr));
    ibv_context* first = devices[0];
    rdma_free_devices(devices);
    return first;
  }
  static size_t seed_of(size_t from, size_t to) { return from * rank_count + to; }
  static size_t inbox_of(size_t peer) { return 2 * peer * note_size; }
  size_t peer_of(const rdma_cm_id* id) const {
    return std::ranges::find(ids_, id, &Id::get) - ids_.begin();
  }

  void prepare(size_t peer) {
    auto init = small_qp(IBV_QPT_RC, cq_.get());
    check(rdma_create_qp(ids_.at(peer).get(), pd_.get(), &init));
    Qp(ids_.at(peer)->qp).post_receive({notes_.sge(inbox_of(peer), note_size)}, peer);
  }

  void on_event(const CmEvent& event) {
    const size_t peer = event.event == RDMA_CM_EVENT_CONNECT_REQUEST
                            ? static_cast<size_t>(event.private_data.at(0))
                            : peer_of(event.id);
    const std::string name(1, static_cast<char>(number_));
    auto offer = parameters(name);
    const size_t outbox = inbox_of(peer) + note_size;
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: return check(rdma_resolve_route(event.id, 5000));
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        prepare(peer);
        return check(rdma_connect(event.id, &offer));
      case RDMA_CM_EVENT_CONNECT_REQUEST:
        if (ids_.at(peer)) fail("a request came twice");
        ids_.at(peer) = own(event.id);
        prepare(peer);
        return check(rdma_accept(event.id, &offer));
      case RDMA_CM_EVENT_ESTABLISHED:
        fill(notes_.bytes(outbox, note_size), seed_of(number_, peer));
        return Qp(event.id->qp).post(Wr::send({notes_.sge(outbox, note_size)}));
      default:
        fail(std::string(rdma_event_str(event.event)) + " with status " +
             std::to_string(event.status));
    }
  }

  void take_completions() {
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    check(ibv_get_cq_event(channel_.get(), &cq, &unused));
    ibv_ack_cq_events(cq, 1);
    check(ibv_req_notify_cq(cq, 0));
    while (const auto completion = poll_one(cq)) {
      if (completion->status != IBV_WC_SUCCESS) fail(ibv_wc_status_str(completion->status));
      ++completions_;
      if (completion->opcode != IBV_WC_RECV) continue;
      const size_t peer = completion->wr_id;
      EXPECT_TRUE(holds(notes_.bytes(inbox_of(peer), note_size), seed_of(peer, number_)));
    }
  }

  size_t number_;
  Cm cm_;
  Id listener_;
  Directory directory_;
  Owned<ibv_pd> pd_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> cq_;
  Region notes_;
  std::array<Id, rank_count> ids_;
  size_t completions_ = 0;
};

TEST(AllToAll, AHundredProcessesConnectAndExchangeMessages) {
  ROCE_ONLY("it is the wire on which a process that waits for a core looks dead");
  SKIP_IF(sanitized, "a hundred sanitized processes need too much memory");
  run([] {
    std::vector<std::unique_ptr<Process>> ranks;
    ranks.reserve(rank_count);
    for (size_t number = 0; number < rank_count; ++number) {
      const auto play = [number](const Link& link) {
        Rank rank(number, link);
        rank.meet_all();
        link.sync();
      };
      ranks.push_back(std::make_unique<Process>(play, number % 2 == 0 ? Host::same : Host::other));
    }
    Directory directory;
    for (size_t number = 0; number < rank_count; ++number) {
      directory.at(number) = ranks[number]->link().hear<Address>();
    }
    for (const auto& rank : ranks) rank->link().tell(directory);
    for (const auto& rank : ranks) rank->link().hear<char>();
    for (const auto& rank : ranks) rank->link().tell('.');
    for (const auto& rank : ranks) rank->join();
  });
}

}  // namespace
}  // namespace behaviour
