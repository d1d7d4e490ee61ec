#pragma once

#include <memory>

#include "cm/id/event_source.hpp"
#include "cm/id/negotiation.hpp"
#include "cm/id/weak_qp.hpp"

namespace farwire::cm {

// An id's connection. It turns the steps of a Session into events and into changes of the id's QP.
//
// Programs rely on when rdma-core changes a QP: in rdma_accept and rdma_disconnect, and in
// rdma_get_cm_event for a reply or a rejection.
class Connection final : Session::Observer, Task {
 public:
  Connection(Manager& manager, rdma_cm_id& id, Addresses& addresses, EventSource& events);

  // The calls of rdma_cm. The first two say whether an event follows.
  Result<bool> accept(const rdma_conn_param* parameters) EXCLUDES(worker_lock);
  Result<bool> disconnect() EXCLUDES(worker_lock);
  Result<> reject(std::span<const std::byte> private_data) EXCLUDES(worker_lock);
  Result<> establish() EXCLUDES(worker_lock);
  Result<> notify(ibv_event_type type) EXCLUDES(worker_lock);
  Result<int> qp_attributes(ibv_qp_attr& attributes) EXCLUDES(worker_lock);
  // Takes a new QP as far as it goes without a peer.
  Result<> prepare(core::QueuePair& qp) EXCLUDES(worker_lock);
  // As the program takes an event, which this may change. False if it is to be dropped.
  bool on_taken(Event& event) EXCLUDES(worker_lock);

  // It may give not_yet().
  Result<> connect(const rdma_conn_param* parameters) REQUIRES(worker_lock);
  // Gives the CONNECT_REQUEST.
  std::unique_ptr<Event> take_request(std::unique_ptr<Session> session, const Terms& theirs)
      REQUIRES(worker_lock);
  void disconnect_if_it_has(uint32_t qp_number) REQUIRES(worker_lock);
  // The id's next QP may get the same address.
  void forget_qp() REQUIRES(worker_lock) { managed_ = nullptr; }
  void close() REQUIRES(worker_lock);

 private:
  using States = std::initializer_list<ibv_qp_state>;

  void on_accepted(const Terms& theirs) override REQUIRES(worker_lock);
  void on_event(rdma_cm_event_type type, int status,
                std::span<const std::byte> private_data) override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);

  std::unique_ptr<Event> make_offer_event(rdma_cm_event_type type, const Terms& theirs);
  Result<> try_accept(const rdma_conn_param* parameters) REQUIRES(worker_lock);
  Result<> confirm_reply(Event& response) REQUIRES(worker_lock);
  void send_held_posts() REQUIRES(worker_lock);
  void report_disconnect() REQUIRES(worker_lock);

  void note_qp(uint32_t number) REQUIRES(worker_lock);
  void follow_id_qp() REQUIRES(worker_lock);
  // With a DeviceLock.
  core::QueuePair* managed_qp() const REQUIRES(worker_lock);
  bool has_managed_qp() const REQUIRES(worker_lock);
  Result<> move(core::QueuePair& qp, const Negotiation& terms, States states) const
      REQUIRES(worker_lock);
  // These two do nothing if the program changes the QP itself. The second gives its number, or 0.
  Result<> move_managed_qp(const Negotiation& terms, States states) const REQUIRES(worker_lock);
  uint32_t fail_managed_qp() const REQUIRES(worker_lock);

  Manager& manager_;
  rdma_cm_id& id_;
  Addresses& addresses_;
  EventSource& events_;
  std::unique_ptr<Session> session_;
  Negotiation negotiation_;
  ibv_qp_type qp_type_;
  // The QP that `qp` named when the program last called. It may have destroyed that since.
  const ibv_qp* managed_ = nullptr;
  WeakQp connected_;  // That one, or else the one that the program has named by its number.
  bool has_disconnected_ = false;  // The program has called rdma_disconnect.
  bool is_over_ = false;           // DISCONNECTED or a failure has been raised.
  bool has_failed_to_confirm_ = false;
  // DISCONNECTED, while it waits for the program to poll what came before it.
  std::unique_ptr<Event> held_disconnect_;
  Instant disconnect_due_{};
};

}  // namespace farwire::cm
