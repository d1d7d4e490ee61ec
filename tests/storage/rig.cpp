#include "rig.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace storage_test {

void await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(1ms);
  }
}

void expect_end(Requester& client) {
  try {
    ADD_FAILURE() << "a message has come for XID " << client.receive().header.xid;
  } catch (const Error& error) {
    EXPECT_TRUE(error.code() == Errc::closed || error.code() == Errc::peer_lost) << error.what();
  }
}

void Rig::Path::expect_to_work(uint32_t xid) {
  const Data call = rpc_call(xid, 3, 0).bytes, reply = rpc_reply(xid).bytes;
  client->send({.xid = xid, .credits = 1}, call);
  ASSERT_EQ(server.read(), call);
  server.write(reply);
  EXPECT_EQ(client->receive().payload, reply);
}

Rig::Rig(std::vector<std::string> options, const std::string& host)
    : log_(memfd_create("log", MFD_CLOEXEC)) {
  // A port is not used again, since iWARP's may linger.
  static uint16_t last_port = 20000;
  address_ = host + ":" + std::to_string(++last_port);
  server_port_ = ++last_port;
  start_server();
  if (std::ranges::count(options, "--allow") == 0) options.push_back("--allow=" + host);
  options.insert(options.begin(), {FARWIRE_LAUNCHER, "nfs-gateway", "--listen", address_,
                                   "--server", "127.0.0.1:" + std::to_string(server_port_)});
  std::vector<char*> arguments;
  for (std::string& option : options) arguments.push_back(option.data());
  arguments.push_back(nullptr);
  fcntl(log_.get(), F_SETFL, O_APPEND);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log_.get(), STDERR_FILENO);
  const int error = posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), arguments[0]);
  await_log("listening on");
  EXPECT_EQ(accept().read(), Data()) << "its first connection only looks for the server";
}

Rig::~Rig() {
  if (pid_ != 0) signal(SIGTERM);
  await_exit();
  if (testing::Test::HasFailure() || std::uncaught_exceptions() != 0) std::puts(log().c_str());
}

void Rig::signal(int number) const { kill(pid_, number); }

void Rig::await_exit() {
  int status = 0;
  if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
  EXPECT_EQ(status, 0);
}

void Rig::start_server() {
  listener_ = Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in place{AF_INET, htons(server_port_), {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place), 0);
  ASSERT_EQ(listen(listener_.get(), 16), 0);
}

TcpPeer Rig::accept() const {
  pollfd waiting{listener_.get(), POLLIN};
  await([&] { return poll(&waiting, 1, 10) == 1; });
  return TcpPeer(Descriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
}

Rig::Path Rig::connect(std::optional<Terms> terms) {
  return {std::make_unique<Requester>(address_, 4 << 20, terms), accept()};
}

void Rig::expect_refusal() {
  try {
    Requester client(address_, 1);
    ADD_FAILURE() << "it was admitted";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Errc::refused) << error.what();
  }
}

std::string Rig::log() const {
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(pread(log_.get(), text.data(), text.size(), 0), 0));
  return text;
}

void Rig::await_log(std::string_view words) const {
  await([&] { return log().find(words) != std::string::npos; });
}

uint64_t Rig::counter(const std::string& name) const {
  const size_t known = log().size();
  signal(SIGUSR1);
  await([&] { return log().find("}\n", known) != std::string::npos; });
  const std::string text = log(), label = '"' + name + "\": ";
  return std::stoull(text.substr(text.find(label, known) + label.size()));
}

}  // namespace storage_test
