#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "core/qp/work_request.hpp"
#include "host/memory_map.hpp"
#include "settings/fault_plan.hpp"
#include "util/error.hpp"
#include "util/findings.hpp"
#include "util/time.hpp"

namespace farwire::core {

class QueuePair;
class Resource;

// The points at which the tools of src/inspect see what happens, and can change it. A device has an
// observer only if a tool is on, so each point otherwise costs the test of a pointer. An observer's
// own locks come after all others but the task queue's.
class Observer {
 public:
  enum class Admission : uint8_t {
    start,
    defer,  // Until may_start() agrees, which is asked again after QueuePair::start_deferred().
    queue_full,
  };
  // One direction of a UDP flow or a TCP connection.
  struct Flow {
    host::SocketAddress from;
    host::SocketAddress to;
    bool is_outgoing;
  };
  // What becomes of a packet that has arrived.
  struct Fate {
    unsigned copies = 1;
    Duration delay{};
    std::optional<size_t> flipped_bit;

    static Fate draw(const FaultPlan& plan, size_t size, std::mt19937_64& random);
  };

  virtual ~Observer() = default;

  // Objects, with the worker's lock held. A failure refuses the creation.
  virtual Result<> on_created(Resource& resource) = 0;
  // The program has asked for it, and it is still whole.
  virtual void on_destroying(Resource& resource) = 0;
  virtual void on_destroyed(Resource& resource) = 0;

  // Requests, with the lock of their queue held. The first may set the request's `forced_status`.
  virtual Admission on_send_posted(QueuePair& qp, SendRequest& request) = 0;
  // Whether so many more would be admitted.
  virtual bool has_room(QueuePair& qp, uint32_t count) = 0;
  virtual bool may_start(QueuePair& qp) = 0;
  virtual void on_send_retired(QueuePair& qp, const SendRequest& request, ibv_wc_status status) = 0;
  // A completion of the send queue is about to enter its CQ.
  virtual void on_send_reported(QueuePair& qp) = 0;
  // Before any message can find it. `queue` is a QP or an SRQ.
  virtual void on_receive_posted(Resource& queue, DomainId domain,
                                 const ReceiveRequest& request) = 0;
  virtual void on_receiver_not_ready(QueuePair& qp, uint8_t timer_code) = 0;
  // Whether a peer may go on to touch memory that its key allows.
  virtual bool on_reached(QueuePair& qp, const RegionRecord& region, host::AddressRange range,
                          Opcode opcode) = 0;
  // Whether the library may, with the buffers of a request that was posted by an earlier call.
  virtual bool may_touch(const QueuePair& qp, const Buffers& buffers) = 0;
  virtual void on_reset(QueuePair& qp) = 0;
  // With the CQ's lock held.
  virtual void on_polled(const ibv_wc& completion) = 0;

  // Where the oldest request of the send queue was posted, and where an object was made.
  virtual std::vector<Trace> trace_oldest(QueuePair& qp) = 0;
  virtual std::vector<Trace> trace_creation(const Resource& resource) = 0;

  // Wires, with the worker's lock held. Outgoing bytes are shown before they leave.
  virtual Fate fate_of_packet(size_t size) = 0;
  virtual void on_packet(const Flow& flow, uint16_t identification,
                         std::span<const std::byte> udp_payload) = 0;
  virtual void on_stream(const Flow& flow, std::span<const std::byte> bytes) = 0;
  virtual void on_stream_closed(const host::SocketAddress& local,
                                const host::SocketAddress& remote) = 0;
};

}  // namespace farwire::core
