#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "cm/channel.hpp"
#include "cm/connector.hpp"
#include "cm/manager.hpp"
#include "core/queue_pair.hpp"

namespace farwire::cm {

// An rdma_cm_id. Its public calls take the engine lock themselves. Those that lead to an event
// return at once; follow them with complete().
//
// identifier.cpp has its life and events, and the other identifier_*.cpp files one topic each.
class Identifier final : public rdma_cm_id, Session::Observer, Listener::Observer {
 public:
  // With no channel the id is synchronous.
  static Result<Identifier*> create(Manager& manager, Channel* channel, void* user_context,
                                    rdma_port_space space, ibv_qp_type type);
  static Identifier& from(rdma_cm_id* id) { return *static_cast<Identifier*>(id); }
  void destroy();
  Result<> migrate(Channel* target);
  Result<> set_option(int level, int name, std::span<const std::byte> value);

  core::Device& device() const { return manager_.device(); }
  bool is_synchronous() const { return synchronous_; }
  // For a synchronous id, waits for the event of the last call and leaves it in `event`.
  Result<> complete();
  // Readies a new id as the program takes its request. False if it had to be destroyed instead.
  bool hand_over(const Event& request);
  // For a thread that has taken the next event of such an id while another is still doing that.
  void wait_for_hand_over() const;

  Result<> bind(const sockaddr* address);
  Result<> resolve_address(const sockaddr* source, const sockaddr* destination);
  Result<> resolve_route();
  Result<> listen(int backlog);

  Result<> connect(const rdma_conn_param* parameters);
  // These two say whether an event follows.
  Result<bool> accept(const rdma_conn_param* parameters);
  Result<bool> disconnect();
  // With the engine lock held.
  void disconnect_if_it_has(uint32_t qp_number);
  Result<> reject(std::span<const std::byte> private_data);
  Result<> establish();
  Result<> notify(ibv_event_type type);

  Result<> join(const sockaddr* address, bool sends_only, void* user_context);
  // As the program takes the event of a join. A failure turns it into MULTICAST_ERROR.
  void attach_for(Event& joined);
  Result<> leave(const sockaddr* address);

  Result<> create_qp(ibv_pd* domain, ibv_qp_init_attr& initial);
  void destroy_qp();
  Result<> create_srq(ibv_pd* domain, ibv_srq_init_attr& initial);
  void destroy_srq();
  // Fills in the attributes for the state that `attributes` names, and returns their mask.
  Result<int> qp_attributes(ibv_qp_attr& attributes);

  // What rdma_get_request gives each new id of a listener from rdma_create_ep.
  std::optional<ibv_qp_init_attr>& qp_template() { return qp_template_; }

 private:
  enum class Stage : uint8_t { idle, bound, listening, address_resolved, route_resolved, session };

  // A QP that the program may have destroyed. A later one can have its number and its address.
  struct WeakQp {
    uint32_t number = 0;
    core::QpSerial serial{};

    static WeakQp to(const core::QueuePair* known) {
      return known != nullptr ? WeakQp{known->qp_num, known->serial()} : WeakQp{};
    }
  };

  struct Membership {
    bool receives;
    WeakQp attached{};
  };

  Identifier(Manager& manager, std::shared_ptr<Channel> events, bool synchronous);
  std::unique_ptr<Event> make_event(rdma_cm_event_type type, int status);
  void raise(std::unique_ptr<Event> raised);
  void move_to(const std::shared_ptr<Channel>& target);
  void close();
  void acknowledge_held_event();

  Result<> bind_locked(host::SocketAddress address, bool may_listen);
  Result<> choose_source(host::SocketAddress& remote);
  void attach_device();
  void publish_addresses();
  void publish_route();

  Result<Terms> offer(const rdma_conn_param* parameters, uint8_t default_resources,
                      uint8_t default_depth) const;
  void take_terms(const Terms& theirs);
  std::unique_ptr<Event> make_offer_event(rdma_cm_event_type type, const Terms& theirs);
  bool has_room() const override { return backlog_room_ > 0; }
  uint8_t traffic_class() const override { return path_.traffic_class; }
  void on_request(std::unique_ptr<Session> session, const Path& path, const Terms& theirs) override;
  void on_accepted(const Terms& theirs) override;
  void on_event(rdma_cm_event_type type, int status,
                std::span<const std::byte> private_data) override;
  void review_disconnect(Instant now);
  void report_disconnect();

  void end_membership(const host::IpAddress& group, const Membership& membership);

  Result<core::ProtectionDomain*> domain_for(ibv_pd* domain);
  Result<> create_queue(ibv_cq*& queue, ibv_comp_channel*& events, uint32_t depth);
  void destroy_queue(ibv_cq*& queue, ibv_comp_channel*& events);
  ibv_ah_attr address_vector() const;
  Result<int> qp_attributes_locked(ibv_qp_attr& attributes, ibv_qp_type type) const;
  Result<> move_qp(core::QueuePair& managed, std::initializer_list<ibv_qp_state> states) const;
  core::QueuePair* find(const WeakQp& wanted) const;
  void note_qp(uint32_t number);
  core::QueuePair* managed_qp() const;
  void fail_qp() const;

  Manager& manager_;
  std::shared_ptr<Channel> channel_;
  core::EventDebt debt_;
  bool synchronous_;
  std::atomic<bool> awaits_hand_over_{false};
  Stage stage_ = Stage::idle;

  Path path_;
  ibv_sa_path_rec path_record_{};
  bool reuse_address_ = false;
  bool ipv6_only_ = false;
  bool has_own_ack_timeout_ = false;
  std::unique_ptr<Port> port_;
  std::unique_ptr<Listener> listener_;
  // How many more requests from other hosts may wait for the program to take them.
  std::atomic<int> backlog_room_{0};
  std::optional<ibv_qp_init_attr> qp_template_;
  std::map<host::IpAddress, Membership> memberships_;

  std::unique_ptr<Session> session_;
  Terms ours_{};
  std::optional<Terms> theirs_;
  // The QP that `qp` named when the program last called. It may have destroyed that since.
  const ibv_qp* managed_ = nullptr;
  WeakQp connected_;  // That one, or else the one that the program has named by its number.
  bool has_disconnected_ = false;  // The program has called rdma_disconnect.
  bool is_over_ = false;           // DISCONNECTED or a failure has been raised.
  // DISCONNECTED, while it waits for the program to poll what came before it.
  std::unique_ptr<Event> held_disconnect_;
  Instant disconnect_due_{};
  core::Timer<Identifier, &Identifier::review_disconnect> disconnect_timer_{device().progress(),
                                                                            *this};
};

}  // namespace farwire::cm
