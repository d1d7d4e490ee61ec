// Many processes on one UDP port, of which any may be stopped, killed or new.

#include <array>
#include <memory>

#include "harness/cm.hpp"

namespace behaviour {
namespace {

constexpr size_t member_count = 16;
constexpr size_t message_size = 10'000;

// What the test's own process, which never opens the device, asks of a member.
struct Order {
  enum class Kind { connect, accept, send, receive, hang_up, leave } kind;
  size_t connection;
  Address server;
  size_t seed;  // Of the message.
};

// Listens, and follows orders. It answers each when it is done.
void member(const Link& link) {
  const Cm servers;
  const Id listener = servers.listen(link);
  struct Line {
    Cm cm;
    std::optional<Connection> end;
  };
  std::array<Line, 2> lines;
  while (true) {
    const auto order = link.hear<Order>();
    auto& [cm, end] = lines.at(order.connection);
    switch (order.kind) {
      case Order::Kind::connect: end.emplace(cm.resolve(order.server)).connect(cm); break;
      case Order::Kind::accept:
        end.emplace(servers.next_request());
        check(rdma_migrate_id(end->id.get(), cm.channel()));
        end->accept(cm);
        end->qp.post_receive({end->buffer.sge()});
        break;
      case Order::Kind::send:
        fill(end->buffer.bytes(0, message_size), order.seed);
        end->qp.complete(Wr::send({end->buffer.sge(0, message_size)}));
        break;
      case Order::Kind::receive:
        EXPECT_EQ(next_success(end->cq.get()).byte_len, message_size);
        EXPECT_TRUE(holds(end->buffer.bytes(0, message_size), order.seed));
        end->qp.post_receive({end->buffer.sge()});
        break;
      case Order::Kind::hang_up:
        check(rdma_disconnect(end->id.get()));
        cm.expect(RDMA_CM_EVENT_DISCONNECTED);
        end.reset();
        break;
      case Order::Kind::leave: return;
    }
    link.tell(testing::Test::HasFailure());
  }
}

// Sixteen members on one host, each with a lasting connection to a partner of its own. The partners
// are on the other host, if there is one.
class Crowd {
 public:
  Crowd() {
    for (auto& pair : pairs_) start(pair);
  }

  Process& operator[](size_t index) { return *pairs_.at(index)[0].process; }

  // Replaces a member, which may be dead, and its partner.
  void restart(size_t index) { start(pairs_.at(index)); }

  // Every member but `absent` uses its old connection, and makes a new one in each direction.
  void expect_service(std::optional<size_t> absent) const {
    for (size_t index = 0; index < member_count; ++index) {
      if (index == absent) continue;
      SCOPED_TRACE("member " + std::to_string(index));
      const auto& [ours, partner] = pairs_.at(index);
      greet(partner, ours, lasting);
      visit(ours, partner);
      visit(partner, ours);
    }
  }

  void dismiss() {
    for (auto& pair : pairs_) {
      for (auto& one : pair) {
        one.process->link().tell(Order{Order::Kind::leave});
        one.process->join();
      }
    }
  }

 private:
  struct Member {
    std::unique_ptr<Process> process;
    Address address;
  };
  using Pair = std::array<Member, 2>;
  static constexpr size_t lasting = 0;
  static constexpr size_t brief = 1;

  static void together(const Member& first, Order::Kind first_does, const Member& second,
                       Order::Kind second_does, size_t connection) {
    static size_t seed = 0;
    ++seed;
    second.process->link().tell(Order{second_does, connection, first.address, seed});
    first.process->link().tell(Order{first_does, connection, second.address, seed});
    if (first.process->link().hear<bool>() || second.process->link().hear<bool>()) {
      fail("a member failed");
    }
  }
  static void connect(const Member& client, const Member& server, size_t connection) {
    together(client, Order::Kind::connect, server, Order::Kind::accept, connection);
  }
  static void greet(const Member& from, const Member& to, size_t connection) {
    together(from, Order::Kind::send, to, Order::Kind::receive, connection);
  }
  static void visit(const Member& client, const Member& server) {
    connect(client, server, brief);
    greet(client, server, brief);
    together(client, Order::Kind::hang_up, server, Order::Kind::hang_up, brief);
  }

  static void start(Pair& pair) {
    pair[0].process = std::make_unique<Process>(member, Host::same);
    pair[1].process = std::make_unique<Process>(member, Host::other);
    for (auto& one : pair) one.address = one.process->link().hear<Address>();
    connect(pair[1], pair[0], lasting);
  }

  std::array<Pair, member_count> pairs_;
};

TEST(SharedPort, TheOthersCarryOnWhileEachInTurnIsStopped) {
  ROCE_ONLY("no other wire shares a port");
  run([] {
    Crowd crowd;
    for (size_t index = 0; index < member_count; ++index) {
      SCOPED_TRACE("stopped " + std::to_string(index));
      crowd[index].stop();
      crowd.expect_service(index);
      crowd[index].resume();
    }
    crowd.expect_service({});
    crowd.dismiss();
  });
}

TEST(SharedPort, TheOthersCarryOnWhileEachInTurnIsKilledAndRestarted) {
  ROCE_ONLY("no other wire shares a port");
  run([] {
    Crowd crowd;
    for (size_t index = 0; index < member_count; ++index) {
      SCOPED_TRACE("killed " + std::to_string(index));
      crowd[index].kill();
      crowd.expect_service(index);
      crowd.restart(index);
    }
    crowd.expect_service({});
    crowd.dismiss();
  });
}

TEST(SharedPort, ANewcomerJoinsWhileEveryMemberIsStopped) {
  ROCE_ONLY("no other wire shares a port");
  run([] {
    Crowd crowd;
    for (size_t index = 0; index < member_count; ++index) crowd[index].stop();
    crowd.restart(0);
    for (size_t index = 1; index < member_count; ++index) crowd[index].resume();
    crowd.expect_service({});
    crowd.dismiss();
  });
}

}  // namespace
}  // namespace behaviour
