#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/device/device.hpp"
#include "transport/shm/exports.hpp"
#include "transport/shm/link.hpp"
#include "worker/acceptor.hpp"

namespace farwire::shm {

class Endpoint;

// Reaches the QPs of this user's processes in this network namespace. shm_datagrams.cpp has its
// UD, and shm_groups.cpp its multicast.
class ShmTransport final : public core::Transport,
                           core::DatagramService,
                           core::PeerAccess,
                           Source,
                           Link::Observer {
 public:
  // Adds itself to the device. `sharing` is null unless pages are to be moved.
  static Result<std::unique_ptr<ShmTransport>> create(core::Device& device,
                                                      memory::PageSharing* sharing)
      REQUIRES(worker_lock);

  // After a QP has closed its record.
  void quiesce(uint32_t qp_number) REQUIRES(worker_lock);

 private:
  struct Served {
    Link* link;
    bool was_active = true;     // Since the last sweep.
    bool is_streaming = false;  // The last poll found a message.
  };

  // How long a stopped peer may hold up a UD QP's other traffic.
  static constexpr Duration patience_with_a_full_ring = 500ms;

  ShmTransport(core::Device& device, Exports exports);

  Result<> start(host::Slot& slot) override REQUIRES(worker_lock);
  bool is_linked_to(host::SlotNumber slot) override REQUIRES(worker_lock);
  bool reaches(const core::Destination& destination) const override { return destination.local; }
  Result<std::unique_ptr<core::Connection>> connect(core::QueuePair& qp,
                                                    const core::Destination& destination) override
      REQUIRES(worker_lock);
  Sent send_datagram(core::QueuePair& qp, core::SendRequest& request,
                     bool has_worker_lock) override;
  Result<> join_group(const host::IpAddress& group, unsigned interface_index) override
      REQUIRES(worker_lock);
  void leave_group(const host::IpAddress& group) noexcept override;
  bool is_joining() const override;
  Sent send_to_group(core::QueuePair& qp, core::SendRequest& request) override
      REQUIRES(worker_lock);
  void add_region(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
                  const std::optional<memory::SharedRange>& shared) override {
    exports_.add(region, areas, shared);
  }
  void remove_region(const core::RegionRecord& region) noexcept override;
  std::string fence_region(uint32_t key) override REQUIRES(worker_lock);
  std::string fence_qp(uint32_t number) override { return fence(LaneHold::of_qp(number)); }

  bool poll() override REQUIRES(worker_lock);
  void drain() override REQUIRES(worker_lock);
  void announce(Attention attention) override REQUIRES(worker_lock);
  void on_thread_start() override { presence_.life.raise(); }

  void on_open(Link& link) override;
  void on_hangup(Link& link) override REQUIRES(worker_lock);
  void on_file_gone(Link& link) override REQUIRES(worker_lock);

  Result<std::shared_ptr<Link>> link_to(host::SlotNumber slot) REQUIRES(worker_lock);
  // Whether the failure to make a link is the peer's, which requests report, or this process's.
  static bool is_peers_fault(const SystemError& error) {
    return error.code == ECONNREFUSED || error.code == EACCES;
  }
  void answer_calls() REQUIRES(worker_lock);
  Result<> meet_multicast_peers() REQUIRES(worker_lock);
  void set_route(host::SlotNumber slot, std::shared_ptr<Link> link);
  Sent push_datagram(Link& link, core::QueuePair& qp, const core::SendRequest& request);

  std::string fence(memory::MarkPattern pattern) const;
  void wait_for_posting_threads(const Link& link) REQUIRES(worker_lock);

  void watch(Link& link);
  void answer_bell();
  void stop_watching_idle_links();
  bool serve(Link& link, uint32_t max_messages, size_t max_bytes) REQUIRES(worker_lock);
  void dispatch(Link& link, const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  void receive_datagram(core::QueuePair& qp, const Header& header, std::span<const std::byte> body);
  void receive_for_group(const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  Endpoint* endpoint_of(core::QueuePair* qp) const;

  core::Device& device_;
  Exports exports_;
  Presence& presence_;
  std::vector<Served> watched_;  // The links that each poll looks at. The others ring the bell.
  uint32_t polls_ = 0;
  uint32_t rest_count_ = 0;

  std::optional<Link::Home> home_;
  std::optional<Acceptor> acceptor_;
  std::vector<std::shared_ptr<Link>> links_;
  // The link that new traffic to each slot takes. A change holds the worker's lock too.
  Mutex routes_lock_;
  std::vector<std::shared_ptr<Link>> routes_;

  // Until when each slot is taken to be another user's, which spares datagrams a call.
  std::map<host::SlotNumber, Instant> other_users_;

  Descriptor multicast_name_;  // Held once the process has used multicast.
  std::set<host::IpAddress> groups_;
  std::vector<Link*> audience_;  // Of the datagram that is being sent, by slot.
};

}  // namespace farwire::shm
