#include "transport/shm/shm_transport.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "host/cross_memory.hpp"
#include "transport/shm/initiator.hpp"
#include "transport/shm/target.hpp"

namespace farwire::shm {
namespace {

// One link's share of a poll. A program that reposts receives as it polls then keeps ahead of UC
// and UD senders, as it would with an adapter.
constexpr uint32_t messages_per_poll = 16;
constexpr size_t bytes_per_poll = size_t{64} * 1024;

constexpr size_t links_always_watched = 2;
constexpr uint32_t polls_between_sweeps = 512;

}  // namespace

// Both sides of a connected QP.
class Endpoint final : public Initiator {
 public:
  Endpoint(core::QueuePair& qp, ShmTransport& transport, std::shared_ptr<Link> link,
           Presence& presence)
      : Initiator(qp, transport, std::move(link), presence),
        transport_(transport),
        target_(qp, presence) {
    set_epoch(target_.epoch());
  }

  Target& target() { return target_; }
  void forget_views() {
    forget_view();
    target_.forget_view();
  }

 private:
  void on_receive_posted() override { target_.on_receive_posted(); }
  void on_modified() override {
    if (qp().current_state() == IBV_QPS_SQE) start_from_oldest();
    target_.on_modified();
  }
  void quiesce() override REQUIRES(worker_lock) {
    if (std::exchange(is_quiet_, true)) return;
    finish_offers();
    target_.close();
    transport_.quiesce(qp().qp_num);
  }

  ShmTransport& transport_;
  Target target_;
  bool is_quiet_ = false;
};

Result<std::unique_ptr<ShmTransport>> ShmTransport::create(core::Device& device,
                                                           memory::PageSharing* sharing) {
  auto exports = Exports::create(device, sharing);
  if (!exports) return pass_on(exports);
  std::unique_ptr<ShmTransport> transport(new ShmTransport(device, std::move(*exports)));
  device.add_transport(*transport);
  device.add_datagram_service(transport->datagrams_);
  device.set_peer_access(*transport);
  device.worker().add(*transport);
  return transport;
}

ShmTransport::ShmTransport(core::Device& device, Exports exports)
    : device_(device), exports_(std::move(exports)), presence_(exports_.presence()) {
  presence_.alertness = {.attention = Attention::awake};
}

Result<> ShmTransport::start(host::Slot& slot) {
  const bool may_copy =
      device_.settings().shm_tier != ShmTier::ring && host::check_cross_memory_calls().has_value();
  return links_.start({device_, exports_, *this, slot.number, may_copy}, slot.listener.get());
}

Result<std::unique_ptr<core::Connection>> ShmTransport::connect(
    core::QueuePair& qp, const core::Destination& /*destination*/) {
  auto link = links_.to(host::slot_of(qp.attributes().dest_qp_num));
  if (link) return std::make_unique<Endpoint>(qp, *this, std::move(*link), presence_);
  if (link.error().code != ECONNREFUSED) return pass_on(link);
  return core::make_dead_end(qp, "no process here has that QP");
}

void ShmTransport::on_open(Link& link) {
  links_.on_open(link);
  watch(link);
}

void ShmTransport::on_hangup(Link& link) {
  if (link.state() == Link::State::open) serve(link, RingStorage::line_count, SIZE_MAX);
  link.close();
  for (core::QueuePair* qp : device_.qps()) {
    if (Endpoint* endpoint = endpoint_of(qp); endpoint != nullptr && &endpoint->link() == &link) {
      const Lock lock(qp->lock());
      endpoint->on_link_closed();
    }
  }
  std::erase_if(watched_, [&](const Served& served) { return served.link == &link; });
  links_.remove(link);
}

void ShmTransport::on_file_gone(Link& link) {
  for (core::QueuePair* qp : device_.qps()) {
    Endpoint* endpoint = endpoint_of(qp);
    if (endpoint != nullptr && endpoint->link().peer_slot() == link.peer_slot()) {
      const Lock lock(qp->lock());
      endpoint->forget_views();
    }
  }
}

Endpoint* ShmTransport::endpoint_of(core::QueuePair* qp) const {
  return qp != nullptr ? static_cast<Endpoint*>(qp->connection_by(*this)) : nullptr;
}

// Regions

std::string ShmTransport::fence(memory::MarkPattern pattern) const {
  const Link* busy = nullptr;
  for (const auto& link : links_.all()) {
    if (link->fence(pattern)) busy = link.get();
  }
  if (busy == nullptr) return {};
  return fmt::format("process {} to finish a copy; is it stopped?", busy->peer_pid());
}

std::string ShmTransport::fence_region(uint32_t key) {
  for (const auto& link : links_.all()) {
    if (link->is_in_use_here()) wait_for_posting_threads(*link);
  }
  return fence(LaneHold::of_key(key));
}

// A thread of ours may be landing a Read in the region. It holds its QP's lock until it is done.
void ShmTransport::wait_for_posting_threads(const Link& link) {
  for (core::QueuePair* qp : device_.qps()) {
    const Endpoint* endpoint = endpoint_of(qp);
    if (endpoint != nullptr && &endpoint->link() == &link &&
        link.is_in_use_here(endpoint->peer_qp())) {
      const Lock lock(qp->lock());
    }
  }
}

void ShmTransport::remove_region(const core::RegionRecord& region) noexcept {
  if (const auto file = exports_.remove(region)) {
    const WorkerLock lock(device_.worker());
    for (const auto& link : links_.all()) link->tell_file_gone(*file);
  }
}

// A copy that is running ends by itself. The verbs wait for that without the lock, and a Send that
// was being fetched is refused by its receiver.
void ShmTransport::quiesce(uint32_t qp_number) {
  drain();
  fence_qp(qp_number);
}

// Polling

void ShmTransport::announce(Attention attention) {
  if (attention != Attention::awake) ++rest_count_;
  presence_.alertness.store({rest_count_, attention});
}

void ShmTransport::watch(Link& link) {
  if (link.is_watching()) return;
  watched_.push_back({&link});
  link.set_watching(true);
}

[[gnu::noinline]] void ShmTransport::answer_bell() {
  const uint64_t rung = presence_.bell.exchange(0);
  for (const auto& link : links_.all()) {
    if (link->state() == Link::State::open && (link->bell_mask() & rung) != 0) watch(*link);
  }
}

[[gnu::noinline]] void ShmTransport::stop_watching_idle_links() {
  for (size_t index = watched_.size(); index-- != 0 && watched_.size() > links_always_watched;) {
    if (std::exchange(watched_[index].was_active, false)) continue;
    // The peer publishes and then looks at `watching`, so one of us sees the other.
    Link& link = *watched_[index].link;
    link.set_watching(false);
    if (link.inbox().has_message()) {
      link.set_watching(true);
    } else {
      watched_[index] = watched_.back();
      watched_.pop_back();
    }
  }
}

bool ShmTransport::poll() {
  if (presence_.bell.load() != 0) [[unlikely]] {
    answer_bell();
  }
  bool worked = false;
  for (Served& served : watched_) {
    if (!served.link->inbox().has_message()) {
      served.is_streaming = false;
      continue;
    }
    // A lone message goes to the program at once: looking for a second would miss the cache.
    const uint32_t most = std::exchange(served.is_streaming, true) ? messages_per_poll : 1;
    if (serve(*served.link, most, bytes_per_poll)) worked = served.was_active = true;
  }
  if (watched_.size() > links_always_watched && ++polls_ % polls_between_sweeps == 0) [[unlikely]] {
    stop_watching_idle_links();
  }
  return worked;
}

void ShmTransport::drain() {
  if (presence_.bell.load() != 0) answer_bell();
  for (const Served& served : watched_) serve(*served.link, RingStorage::line_count, SIZE_MAX);
}

bool ShmTransport::is_holding_posts() {
  return std::ranges::any_of(device_.qps(), [&](core::QueuePair* qp) {
    const Endpoint* endpoint = endpoint_of(qp);
    if (endpoint == nullptr) return false;
    if (!qp->lock().lock_within(1ms)) return true;
    const Lock lock(qp->lock(), std::adopt_lock);
    return endpoint->is_offering();
  });
}

[[gnu::flatten, gnu::noinline]] bool ShmTransport::serve(Link& link, uint32_t max_messages,
                                                         size_t max_bytes) {
  uint32_t count = 0;
  size_t bytes = 0;
  for (; count < max_messages && bytes < max_bytes; ++count) {
    const std::span<const std::byte> message = link.inbox().peek();
    if (message.size() < sizeof(Header)) break;
    const auto header = load<Header>(message.data());
    dispatch(link, header, message.subspan(sizeof header));
    link.inbox().pop(message);
    if (message.size() > short_payload) link.inbox().release();  // The sender may be waiting.
    if (count != 0) link.inbox().prefetch();
    const bool moves_more = header.kind == Kind::send_in_place || header.kind == Kind::read;
    bytes += moves_more ? header.length : message.size();
  }
  if (count != 0) link.finish_round();
  if (bytes >= bytes_per_poll) device_.worker().note_bulk();
  return count != 0;
}

[[gnu::noinline]] void ShmTransport::take_hint(Link& link, const Header& header,
                                               std::span<const std::byte> body) {
  if (header.kind == Kind::half_copy) {
    if (body.size() != sizeof(HalfCopy)) return;
    presence_.busy.store(true, std::memory_order_relaxed);
    const bool is_of_use = link.split_copy().help(load<HalfCopy>(body.data()), device_.keys());
    presence_.busy.store(false, std::memory_order_relaxed);
    if (!is_of_use) return;
    device_.worker().note_bulk();
  }
  device_.worker().expect_more();
}

void ShmTransport::dispatch(Link& link, const Header& header, std::span<const std::byte> body) {
  if (header.kind == Kind::datagram) return datagrams_.receive(header, body);
  if (is_hint(header.kind)) [[unlikely]] {
    return take_hint(link, header, body);
  }
  core::QueuePair* qp = device_.find_qp(header.to_qp);
  Endpoint* endpoint = endpoint_of(qp);
  if (endpoint == nullptr || endpoint->target().epoch() != header.to_epoch) [[unlikely]] {
    if (!is_reply(header.kind)) link.refuse(header, {Refusal::Reason::closed});
    return;
  }
  const Lock lock(qp->lock());
  if (is_reply(header.kind)) {
    endpoint->on_reply(header, body);
  } else {
    endpoint->catch_up();
    endpoint->target().on_request(link, header, body);
  }
}

}  // namespace farwire::shm
