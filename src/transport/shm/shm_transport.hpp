#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/device/device.hpp"
#include "transport/shm/datagrams.hpp"
#include "transport/shm/exports.hpp"

namespace farwire::shm {

class Endpoint;

// Reaches the QPs of this user's processes in this network namespace.
class ShmTransport final : public core::Transport, core::PeerAccess, Source, Link::Observer {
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

  ShmTransport(core::Device& device, Exports exports);

  Result<> start(host::Slot& slot) override REQUIRES(worker_lock);
  bool is_linked_to(host::SlotNumber slot) override REQUIRES(worker_lock) {
    return links_.reach(slot);
  }
  bool reaches(const core::Destination& destination) const override { return destination.local; }
  Result<std::unique_ptr<core::Connection>> connect(core::QueuePair& qp,
                                                    const core::Destination& destination) override
      REQUIRES(worker_lock);

  void add_region(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
                  const std::optional<memory::SharedRange>& shared) override {
    exports_.add(region, areas, shared);
  }
  void remove_region(const core::RegionRecord& region) noexcept override;
  std::string fence_region(uint32_t key) override REQUIRES(worker_lock);
  std::string fence_qp(uint32_t number) override REQUIRES(worker_lock) {
    return fence(LaneHold::of_qp(number));
  }

  bool poll() override REQUIRES(worker_lock);
  void drain() override REQUIRES(worker_lock);
  void announce(Attention attention) override REQUIRES(worker_lock);
  bool is_holding_posts() override REQUIRES(worker_lock);
  void on_thread_start() override { presence_.life.raise(); }

  void on_open(Link& link) override REQUIRES(worker_lock);
  void on_hangup(Link& link) override REQUIRES(worker_lock);
  void on_file_gone(Link& link) override REQUIRES(worker_lock);

  std::string fence(memory::MarkPattern pattern) const REQUIRES(worker_lock);
  void wait_for_posting_threads(const Link& link) REQUIRES(worker_lock);

  void watch(Link& link);
  void answer_bell() REQUIRES(worker_lock);
  void stop_watching_idle_links();
  bool serve(Link& link, uint32_t max_messages, size_t max_bytes) REQUIRES(worker_lock);
  void dispatch(Link& link, const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  void take_hint(Link& link, const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  Endpoint* endpoint_of(core::QueuePair* qp) const;

  core::Device& device_;
  Exports exports_;
  Presence& presence_;
  std::vector<Served> watched_;  // The links that each poll looks at. The others ring the bell.
  uint32_t polls_ = 0;
  uint32_t rest_count_ = 0;

  Links links_;
  Datagrams datagrams_{device_, links_, presence_};
};

}  // namespace farwire::shm
