#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "requester.hpp"

namespace storage_test {

// `farwire nfs-gateway` as a process, with the test itself for its NFS server.
class Rig {
 public:
  // A client, and the server's end of its calls.
  struct Path {
    std::unique_ptr<Requester> client;
    TcpPeer server;

    // A call with no chunks, and its reply.
    void expect_to_work(uint32_t xid = 99);
  };

  // It admits `host`, unless the options have --allow.
  explicit Rig(std::vector<std::string> options = {}, const std::string& host = "127.0.0.1");
  // It must stop in good order.
  ~Rig();

  Path connect(std::optional<Terms> terms = Terms{false, 4096, 4096});
  void expect_refusal();
  void start_server();
  void stop_server() { listener_ = Descriptor(); }

  void signal(int number) const;
  void await_exit();
  std::string log() const;
  void await_log(std::string_view words) const;
  uint64_t counter(const std::string& name) const;

 private:
  TcpPeer accept() const;

  std::string address_;
  uint16_t server_port_;
  Descriptor listener_, log_;
  pid_t pid_ = 0;
};

void await(const std::function<bool()>& condition);
void expect_end(Requester& client);

}  // namespace storage_test
