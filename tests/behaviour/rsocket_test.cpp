// rsockets, which should behave as TCP's sockets do.

#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>

#include <array>
#include <random>

#include "harness/cm.hpp"

namespace behaviour {
namespace {

class Rsocket : public testing::Test {
 protected:
  void SetUp() override { FARWIRE_ONLY("rdma-core's own differ from TCP in the corners"); }
};

int listen_for(const Link& client) {
  Address address = Address::of_host();
  socklen_t size = sizeof(sockaddr_in);
  const int listener = rsocket(AF_INET, SOCK_STREAM, 0);
  check(rbind(listener, address.get(), size));
  check(rlisten(listener, 4));
  check(rgetsockname(listener, address.get(), &size));
  client.tell(address);
  return listener;
}

int connect_to(Address server) {
  const int fd = rsocket(AF_INET, SOCK_STREAM, 0);
  check(rconnect(fd, server.get(), sizeof(sockaddr_in)));
  return fd;
}

int accept_one(const Link& client) {
  const int listener = listen_for(client);
  const int fd = raccept(listener, nullptr, nullptr);
  check(rclose(listener));
  return fd;
}

void streaming(const std::function<void(int, const Link&)>& client,
               const std::function<void(int, const Link&)>& server) {
  run(
      [&](const Link& link) {
        const int fd = connect_to(link.hear<Address>());
        client(fd, link);
        check(rclose(fd));
      },
      [&](const Link& link) {
        const int fd = accept_one(link);
        server(fd, link);
        check(rclose(fd));
      });
}

std::string read_text(int fd, int flags = 0) {
  std::array<char, 64> text{};
  const ssize_t size = rrecv(fd, text.data(), text.size(), flags);
  return size < 0 ? strerrorname_np(errno) : std::string(text.data(), size);
}

// In pieces of every scale, which differ between the two ends.
void transfer(int fd, Bytes bytes, bool is_sending) {
  std::mt19937 random(is_sending ? 1 : 2);
  while (!bytes.empty()) {
    const size_t size = std::min<size_t>(bytes.size(), 1 + random() % (1U << random() % 19));
    const ssize_t done =
        is_sending ? rwrite(fd, bytes.data(), size) : rread(fd, bytes.data(), size);
    ASSERT_GT(done, 0) << strerrorname_np(errno);
    bytes = bytes.subspan(done);
  }
}

TEST_F(Rsocket, CarriesBothWaysAtOnceForTwoThreads) {
  const auto side = [](int fd, const Link&) {
    const Pages out(2 * mib), in(2 * mib);
    fill(out.bytes(), 1);
    const Thread writer([&] { transfer(fd, out.bytes(), true); });
    transfer(fd, in.bytes(), false);
    EXPECT_TRUE(holds(in.bytes(), 1));
  };
  streaming(side, side);
}

TEST_F(Rsocket, WhatWasSentBeforeACloseIsReadBeforeTheEnd) {
  run(
      [](const Link& link) {
        const int fd = connect_to(link.hear<Address>());
        EXPECT_EQ(rsend(fd, "last", 4, 0), 4);
        check(rclose(fd));
        link.sync();
      },
      [](const Link& link) {
        const int listener = listen_for(link);
        link.sync();
        const int fd = raccept(listener, nullptr, nullptr);
        EXPECT_EQ(read_text(fd, MSG_PEEK), "last");
        pollfd polled{fd, POLLIN};
        EXPECT_EQ(rpoll(&polled, 1, 0), 1);
        EXPECT_EQ(polled.revents, POLLIN);
        EXPECT_EQ(read_text(fd), "last");
        EXPECT_EQ(read_text(fd), "");
        EXPECT_EQ(rsend(fd, "x", 1, MSG_NOSIGNAL), -1);
        EXPECT_EQ(errno, EPIPE);
        check(rclose(fd) | rclose(listener));
      });
}

TEST_F(Rsocket, OneDirectionCanBeShut) {
  streaming(
      [](int fd, const Link&) {
        check(rshutdown(fd, SHUT_WR));
        EXPECT_EQ(read_text(fd), "answer");
      },
      [](int fd, const Link&) {
        EXPECT_EQ(read_text(fd), "");
        EXPECT_EQ(rsend(fd, "answer", 6, 0), 6);
      });
}

TEST_F(Rsocket, AFullOneSaysSoUntilItsPeerReads) {
  streaming(
      [](int fd, const Link& link) {
        check(rfcntl(fd, F_SETFL, O_NONBLOCK));
        EXPECT_EQ(read_text(fd), "EAGAIN");
        size_t sent = 0;
        while (sent < mib && rsend(fd, "x", 1, 0) == 1) ++sent;
        EXPECT_EQ(errno, EAGAIN);
        link.tell(sent);
        pollfd polled{fd, POLLOUT};
        EXPECT_EQ(rpoll(&polled, 1, patience / 1ms), 1);
        EXPECT_EQ(polled.revents, POLLOUT);
        link.sync();
      },
      [](int fd, const Link& link) {
        std::string text(link.hear<size_t>(), ' ');
        EXPECT_EQ(rrecv(fd, text.data(), text.size(), MSG_WAITALL), std::ssize(text));
        EXPECT_EQ(text, std::string(text.size(), 'x'));
        link.sync();
      });
}

TEST_F(Rsocket, TheLastFewBytesOfItsBufferDoNotLimitLaterMessages) {
  static constexpr size_t nearly_all = 128 * kib - 8;
  streaming(
      [](int fd, const Link& link) {
        const Pages data(nearly_all);
        EXPECT_EQ(rsend(fd, data.bytes().data(), nearly_all, 0), nearly_all);
        EXPECT_EQ(rsend(fd, data.bytes().data(), 32 * kib, 0), 32 * kib);
        link.sync();
      },
      [](int fd, const Link& link) {
        const Pages data(nearly_all);
        EXPECT_EQ(rrecv(fd, data.bytes().data(), nearly_all, MSG_WAITALL), nearly_all);
        link.sync();
      });
}

TEST_F(Rsocket, AReadKeepsItsTimeout) {
  streaming(
      [](int fd, const Link& link) {
        const timeval limit{0, 20'000};
        check(rsetsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
        EXPECT_EQ(read_text(fd), "EAGAIN");
        link.sync();
      },
      [](int, const Link& link) { link.sync(); });
}

TEST_F(Rsocket, AnAcceptedOneIsWhatLibrspreloadAndIperfExpect) {
  run(
      [](const Link& link) {
        const int fd = connect_to(link.hear<Address>());
        link.sync();
        link.sync();
        check(rclose(fd));
      },
      [](const Link& link) {
        const int listener = listen_for(link);
        link.sync();
        const int stand_in = open("/dev/null", O_RDONLY | O_CLOEXEC);
        const int fd = raccept(listener, nullptr, nullptr);
        EXPECT_GT(fd, stand_in);
        pollfd polled{fd, POLLOUT};
        EXPECT_EQ(rpoll(&polled, 1, patience / 1ms), 1);
        tcp_info info{};
        socklen_t size = sizeof info;
        check(rgetsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size));
        EXPECT_EQ(info.tcpi_state, TCP_ESTABLISHED);
        link.sync();
        check(rclose(fd) | rclose(listener) | close(stand_in));
      });
}

TEST_F(Rsocket, NobodyListening) {
  run([] {
    const int fd = rsocket(AF_INET, SOCK_STREAM, 0);
    EXPECT_EQ(rconnect(fd, Address::of_host().with_port(9).get(), sizeof(sockaddr_in)), -1);
    EXPECT_EQ(errno, ECONNREFUSED);
    check(rclose(fd));
  });
}

TEST_F(Rsocket, AReaderLearnsThatItsPeerWasKilled) {
  run([] {
    Process server(
        [](const Link& link) {
          EXPECT_EQ(rsend(accept_one(link), "alive", 5, 0), 5);
          await_death();
        },
        Host::same);
    const int fd = connect_to(server.link().hear<Address>());
    EXPECT_EQ(read_text(fd), "alive");
    server.kill();
    const std::string end = read_text(fd);
    EXPECT_TRUE(end.empty() || end == "ECONNRESET") << end;
    check(rclose(fd));
  });
}

template <class Function>
Function* newer_call(const char* name) {
  return reinterpret_cast<Function*>(check(dlsym(RTLD_DEFAULT, name)));
}

TEST_F(Rsocket, ASetWaitsForSocketsAndOrdinaryDescriptors) {
  streaming(
      [](int fd, const Link& link) {
        const int set = newer_call<int(int)>("repoll_create")(1);
        const auto add = [&](int added, uint32_t events) {
          epoll_event event{events, {.fd = added}};
          check(newer_call<decltype(epoll_ctl)>("repoll_ctl")(set, EPOLL_CTL_ADD, added, &event));
        };
        const auto next = [&](int milliseconds) -> int {
          epoll_event event{0, {.fd = -1}};
          newer_call<decltype(epoll_wait)>("repoll_wait")(set, &event, 1, milliseconds);
          return event.data.fd;
        };
        add(fd, EPOLLIN);
        add(link.fd(), EPOLLIN);
        EXPECT_EQ(next(0), -1);
        link.tell('.');
        EXPECT_EQ(next(patience / 1ms), fd);
        EXPECT_EQ(next(0), fd);
        EXPECT_EQ(read_text(fd), "news");
        link.tell('.');
        EXPECT_EQ(next(patience / 1ms), link.fd());
        link.sync();
        check(rclose(set));
      },
      [](int fd, const Link& link) {
        link.hear<char>();
        EXPECT_EQ(rsend(fd, "news", 4, 0), 4);
        link.hear<char>();
        link.sync();
      });
}

TEST_F(Rsocket, APeerThatBreaksTheProtocolLosesOnlyItsOwnConnection) {
  run(
      [](const Link& link) {
        const auto server = link.hear<Address>();
        const int honest = connect_to(server);
        const Cm cm;
        const Connection rogue(cm.resolve(server));
        const Remote buffer = rogue.buffer.remote() + page;
        struct Range {
          uint64_t address;
          uint32_t key, length;
        };
        const Range range{htobe64(buffer.address), htobe32(buffer.rkey), htobe32(8)};
        const struct {
          uint8_t version, flags;
          uint16_t credits;
          uint32_t unused;
          Range table, ring;
        } greeting{1, 0, htobe16(8), 0, range, range};
        rogue.qp.post_receive({rogue.buffer.sge(8, 4)});
        rogue.connect(cm, parameters({reinterpret_cast<const char*>(&greeting), sizeof greeting}));
        store_word(rogue.buffer.bytes(), 0x1fff'ffff);  // More data than any ring holds.
        rogue.qp.post(Wr::send({rogue.buffer.sge(0, 4)}));
        link.sync();
        EXPECT_EQ(rsend(honest, "fine", 4, 0), 4);
        check(rclose(honest));
      },
      [](const Link& link) {
        const int listener = listen_for(link);
        const int honest = raccept(listener, nullptr, nullptr);
        const int rogue = raccept(listener, nullptr, nullptr);
        EXPECT_EQ(read_text(rogue), "EPROTO");
        link.sync();
        EXPECT_EQ(read_text(honest), "fine");
        check(rclose(honest) | rclose(rogue) | rclose(listener));
      });
}

}  // namespace
}  // namespace behaviour
