#pragma once

#include <memory>
#include <optional>

#include "inspect/capture.hpp"
#include "inspect/checker.hpp"
#include "inspect/faults.hpp"
#include "inspect/request_trace.hpp"
#include "inspect/strictness.hpp"

namespace farwire::inspect {

// Before any device is made. It fails if the suppressions cannot be read.
Result<> prepare_findings(const Settings& settings);

// The device's observer. It keeps the ledger, and passes each event to the tools that are on.
class Inspector final : public core::Observer {
 public:
  // Null if the settings ask for no tool. It must last as long as the process.
  static std::unique_ptr<Inspector> create(core::Device& device, Faults::Disconnect disconnect);

  // These take no lock but its own.
  Result<> admit_call(std::string_view verb);
  // `own` is an object that the library has made for itself.
  void at_exit(const core::Resource* own);

 private:
  Inspector(core::Device& device, Faults::Disconnect disconnect);

  Result<> on_created(core::Resource& resource) override;
  void on_destroying(core::Resource& resource) override;
  void on_destroyed(core::Resource& resource) override;
  Admission on_send_posted(core::QueuePair& qp, core::SendRequest& request) override;
  bool has_room(core::QueuePair& qp, uint32_t count) override;
  bool may_start(core::QueuePair& qp) override;
  void on_send_retired(core::QueuePair& qp, const core::SendRequest& request,
                       ibv_wc_status status) override;
  void on_send_reported(core::QueuePair& qp) override;
  void on_receive_posted(core::Resource& queue, core::DomainId domain,
                         const core::ReceiveRequest& request) override;
  void on_receiver_not_ready(core::QueuePair& qp, uint8_t timer_code) override;
  bool on_reached(core::QueuePair& qp, const core::RegionRecord& region, host::AddressRange range,
                  core::Opcode opcode) override;
  bool may_touch(const core::QueuePair& qp, const core::Buffers& buffers) override;
  void on_reset(core::QueuePair& qp) override;
  void on_polled(const ibv_wc& completion) override;
  std::vector<Trace> trace_oldest(core::QueuePair& qp) override;
  std::vector<Trace> trace_creation(const core::Resource& resource) override;
  Fate fate_of_packet(size_t size) override;
  void on_packet(const Flow& flow, uint16_t identification,
                 std::span<const std::byte> udp_payload) override;
  void on_stream(const Flow& flow, std::span<const std::byte> bytes) override;
  void on_stream_closed(const host::SocketAddress& local,
                        const host::SocketAddress& remote) override;

  void compare_mtus(const Account& account, const Pending& pending, core::SendRequest& request);
  void leave_region(const core::MemoryRegion& region);
  bool is_listening(const Account& account);
  void release_sends(Account& account, uint64_t end, bool have_succeeded);

  Mutex lock_;
  Ledger ledger_;
  std::optional<Checker> checker_;
  std::optional<Strictness> strictness_;
  std::optional<Faults> faults_;
  std::optional<Capture> capture_;
  std::optional<RequestTrace> trace_;
  bool has_asan_;
};

}  // namespace farwire::inspect
