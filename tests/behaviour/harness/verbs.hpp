#pragma once

// Regions, work requests and queue pairs, with defaults that most tests need not mention.

#include <infiniband/verbs.h>

#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "harness/device.hpp"
#include "harness/memory.hpp"
#include "harness/owned.hpp"

void PrintTo(ibv_wc_status status, std::ostream* out);
void PrintTo(ibv_event_type type, std::ostream* out);

namespace behaviour {

inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | remote_rights;
inline constexpr uint32_t default_qkey = 0x1234'5678;
inline constexpr size_t grh_size = sizeof(ibv_grh);

// A place in another process's region.
struct Remote {
  uint64_t address;
  uint32_t rkey;
  Remote operator+(size_t offset) const { return {address + offset, rkey}; }
};

class Region {
 public:
  // Of fresh pages.
  Region(ibv_pd* pd, size_t size, unsigned access = all_rights, Here here = Here());
  // Of the caller's memory, which requests address from `iova` if it is given.
  Region(ibv_pd* pd, Bytes bytes, unsigned access = all_rights, std::optional<uint64_t> iova = {},
         Here here = Here());

  Bytes bytes(size_t offset = 0, size_t size = std::dynamic_extent) const;
  ibv_sge sge(size_t offset = 0, size_t size = std::dynamic_extent) const;
  Remote remote() const { return {iova_, mr_->rkey}; }
  ibv_mr* mr() const { return mr_.get(); }
  // The memory stays.
  void deregister() { mr_.reset(); }

 private:
  Pages pages_;
  Bytes bytes_;
  uint64_t iova_;
  Owned<ibv_mr> mr_;
};

using Sges = std::vector<ibv_sge>;

// A send work request; signalled unless it says otherwise.
class Wr {
 public:
  static Wr send(const Sges& from);
  static Wr write(const Sges& from, Remote to);
  static Wr read(const Sges& into, Remote from);
  static Wr fetch_add(ibv_sge old, Remote word, uint64_t addend);
  static Wr compare_swap(ibv_sge old, Remote word, uint64_t expected, uint64_t desired);

  Wr& id(uint64_t value);
  Wr& immediate(uint32_t value);
  Wr& with(ibv_send_flags flag);
  Wr& unsignalled();
  Wr& to(ibv_ah* ah, uint32_t qp_number, uint32_t qkey = default_qkey);

  // Valid as long as this object.
  ibv_send_wr* raw();

 private:
  Wr(ibv_wr_opcode opcode, Sges sges);
  ibv_send_wr wr_{};
  Sges sges_;
};

struct Settings {
  ibv_qp_type type = IBV_QPT_RC;
  uint32_t depth = 64;
  int cq_entries = 256;
  size_t buffer = 256 * kib;
  bool srq = false;
  bool signal_all = false;
  unsigned qp_access = remote_rights;
  ibv_mtu mtu = IBV_MTU_1024;
  uint8_t timeout = 19;  // 2 s, which a busy machine never needs.
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;
  bool with_grh = false;
};
// For tests that wait for the retries to run out. To rxe, a count of 7 means for ever.
inline constexpr Settings impatient{.timeout = 13, .retry_count = 2};

inline constexpr uint32_t max_sges = 6;
inline constexpr uint32_t max_inline = 200;
inline constexpr uint8_t reads_in_flight = 16;

// All that a process needs besides QPs. One CQ serves both queues of every QP.
struct Node {
  explicit Node(const Settings& chosen = {});
  ibv_qp_init_attr qp_init_attributes() const;
  // Waits for an asynchronous event and acknowledges it.
  ibv_async_event next_event(Here here = Here()) const;
  bool has_event() const { return is_readable(context->async_fd); }

  Settings settings;
  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  Owned<ibv_comp_channel> channel;
  Owned<ibv_cq> cq;
  Owned<ibv_srq> srq;
  Region buffer;
};

// Passes over other events.
void await_port_event(ibv_context* context, ibv_event_type type, Here here = Here());

std::optional<ibv_wc> poll_one(ibv_cq* cq);
ibv_wc next_completion(ibv_cq* cq, Here here = Here());
// The next completion, which must be a success.
ibv_wc next_success(ibv_cq* cq, Here here = Here());
int try_post_receive(ibv_srq* srq, Sges into, uint64_t id = 0);

struct QpAddress {
  PortAddress port;
  uint32_t number;
  uint32_t psn;
};

// The arguments of one ibv_modify_qp.
struct Transition {
  ibv_qp_attr attributes;
  int mask;
};
// The step up to INIT, RTR or RTS, with the required attributes and no others.
Transition step_to(ibv_qp_state state, const Settings& settings, const QpAddress& peer);

class Qp {
 public:
  explicit Qp(const Node& node) : Qp(node, node.qp_init_attributes()) {}
  Qp(const Node& node, ibv_qp_init_attr init, Here here = Here())
      : Qp(node.pd.get(), init, node.settings, here) {}
  Qp(ibv_pd* pd, ibv_qp_init_attr init, const Settings& settings, Here here = Here());
  // Borrows a QP that rdma_cm made.
  explicit Qp(ibv_qp* borrowed) : qp_(borrowed) {}

  ibv_qp* get() const { return qp_; }
  const Settings& settings() const { return settings_; }
  // For what must last as long as the QP.
  void keep(std::shared_ptr<void> object) const { kept_.push_back(std::move(object)); }
  void destroy() {
    owned_.reset();
    kept_.clear();
  }
  QpAddress address() const;
  ibv_qp_attr query() const;
  ibv_qp_state state() const { return query().qp_state; }

  int try_modify(Transition transition) const;
  // To RESET or ERR.
  void move_to(ibv_qp_state state, Here here = Here()) const;
  // From RESET, through each state up to `last`. On iWARP the peer must be the QP itself.
  void connect(const QpAddress& peer, ibv_qp_state last = IBV_QPS_RTS, Here here = Here()) const;

  int try_post(Wr request) const;
  void post(const Wr& request, Here here = Here()) const;
  // A Send that does not complete until the peer has a receive for it. Returns the opcode of that
  // completion, which on iWARP comes from a Read behind the Send.
  ibv_wc_opcode post_waiting_send(uint64_t id = 0, Here here = Here()) const;
  // Posts a request and waits for the next completion, and on iWARP for the peer's verdict too.
  ibv_wc_status perform(const Wr& request, Here here = Here()) const;
  // The same, for a request that must succeed.
  ibv_wc complete(const Wr& request, Here here = Here()) const;
  // To the SRQ, if the QP has one.
  int try_post_receive(Sges into, uint64_t id = 0) const;
  void post_receive(const Sges& into, uint64_t id = 0, Here here = Here()) const;

 private:
  Settings settings_;
  mutable std::vector<std::shared_ptr<void>> kept_;
  Owned<ibv_qp> owned_;
  ibv_qp* qp_;
};

// Connects two QPs of this process.
void join(const Qp& first, const Qp& second);

// What the oldest request completes with when the peer has died.
ibv_wc_status lost_peer();

}  // namespace behaviour
