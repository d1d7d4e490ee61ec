#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "cm/id/connection.hpp"
#include "cm/id/memberships.hpp"

namespace farwire::cm {

// An rdma_cm_id: its life, the order of its calls, and listening. Its public calls take the lock
// themselves. Those that lead to an event return at once; follow them with complete().
class Identifier final : public rdma_cm_id, Listener::Observer {
 public:
  // With no channel the id is synchronous.
  static Result<Identifier*> create(Manager& manager, Channel* channel, void* user_context,
                                    rdma_port_space space, ibv_qp_type type);
  static Identifier& from(rdma_cm_id* id) { return *static_cast<Identifier*>(id); }
  void destroy() EXCLUDES(worker_lock);
  Result<> migrate(Channel* target) EXCLUDES(worker_lock);
  Result<> set_option(int level, int name, std::span<const std::byte> value);

  core::Device& device() const { return addresses_.device(); }
  const Addresses& addresses() const { return addresses_; }
  Connection& connection() { return connection_; }
  Memberships& memberships() { return memberships_; }

  bool is_synchronous() const { return synchronous_; }
  // For a synchronous id, waits for the event of the last call and leaves it in `event`.
  Result<> complete() EXCLUDES(worker_lock);
  // As the program takes an event, which this may change. False if it is to be dropped.
  bool on_taken(Event& taken) EXCLUDES(worker_lock);

  Result<> bind(const sockaddr* address);
  Result<> resolve_address(const sockaddr* source, const sockaddr* destination);
  Result<> resolve_route();
  Result<> listen(int backlog);
  Result<> connect(const rdma_conn_param* parameters);
  Result<> join(const sockaddr* address, bool sends_only, void* user_context);

  // Empties `qp`, out of sight of a thread that is taking an event.
  ibv_qp* give_up_qp();
  // What rdma_get_request gives each new id of a listener from rdma_create_ep.
  std::optional<ibv_qp_init_attr>& qp_template() { return qp_template_; }

 private:
  enum class Stage : uint8_t { idle, bound, listening, address_resolved, route_resolved, session };

  Identifier(Manager& manager, std::shared_ptr<Channel> events, rdma_port_space space,
             ibv_qp_type type);

  bool has_room() const override { return room_for_hosts_ > 0; }
  bool has_room_for_other_users() const override { return room_for_users_ > 0; }
  uint8_t traffic_class() const override { return addresses_.path().traffic_class; }
  void on_request(std::unique_ptr<Session> session, const Path& path, const Terms& theirs) override
      REQUIRES(worker_lock);
  void change_room(const Path& path, int change);
  bool hand_over(Identifier& listener) EXCLUDES(worker_lock);

  Result<> bind_locked(const host::SocketAddress& address, bool may_listen) REQUIRES(worker_lock);
  void move_to(const std::shared_ptr<Channel>& target) REQUIRES(worker_lock);
  void close() REQUIRES(worker_lock);
  void acknowledge_held_event();

  Manager& manager_;
  EventSource events_;
  Addresses addresses_{manager_, *this};
  Memberships memberships_{manager_, *this, addresses_, events_};
  Connection connection_{manager_, *this, addresses_, events_};
  Stage stage_ = Stage::idle;
  bool synchronous_ = false;
  std::atomic<bool> awaits_hand_over_{false};

  std::unique_ptr<Listener> listener_;
  // How many more requests may wait for the program to take them. Our own user's have no limit.
  std::atomic<int> room_for_hosts_{0};
  std::atomic<int> room_for_users_{0};
  std::optional<ibv_qp_init_attr> qp_template_;
};

}  // namespace farwire::cm
