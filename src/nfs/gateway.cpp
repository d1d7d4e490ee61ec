#include "nfs/gateway.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <list>
#include <thread>

#include "nfs/server.hpp"
#include "nfs/session.hpp"

namespace farwire::nfs {
namespace {

Descriptor take_over_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may leave.
  Descriptor made(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!made) throw std::system_error(errno, std::generic_category(), "cannot make a signalfd");
  return made;
}

std::string_view host_of(std::string_view peer) { return peer.substr(0, peer.rfind(':')); }

class Gateway {
 public:
  Gateway(const Settings& settings, Log::Sink sink)
      : service_{settings, Log(std::move(sink))},
        server_(service_),
        listener_(address_text(settings.listen_host, settings.listen_port),
                  {.timeout = std::chrono::seconds(10)}) {
    publish_counters();
  }
  ~Gateway() { service_.stop.raise(); }

  void run();

 private:
  struct Client {
    std::atomic<bool> has_left{false};
    std::jthread thread;
  };

  bool should_stop();
  void admit(RawRequest request);
  void serve(RawRequest request, const std::string& name);
  void publish_counters();
  void try_to_publish_counters();

  Descriptor signals_ = take_over_signals();
  Service service_;
  Server server_;
  RawListener listener_;
  std::string published_;
  bool has_complained_of_file_ = false;
  std::list<Client> clients_;
};

void Gateway::run() {
  const Settings& settings = service_.settings;
  std::string subnets;
  for (const Subnet& subnet : settings.allowed)
    subnets += (subnets.empty() ? "" : ", ") + subnet.text();
  service_.log.say("listening on {} for {}, in front of {}",
                   address_text(settings.listen_host, listener_.port()), subnets, server_.name());
  Client& probe = clients_.emplace_back();
  probe.thread = std::jthread([this, &probe] {
    server_.connect({});  // So that the log tells of a wrong address before any client comes.
    probe.has_left = true;
  });

  while (!should_stop()) {
    clients_.remove_if([](const Client& client) { return client.has_left.load(); });
    if (auto request = listener_.try_request()) admit(std::move(*request));
    try_to_publish_counters();
    std::array<pollfd, 2> sources{{{signals_.get(), POLLIN}, {listener_.descriptor(), POLLIN}}};
    poll(sources.data(), sources.size(), settings.counter_file.empty() ? -1 : 1000);
  }
  service_.log.say("stopping, once the calls in flight are answered");
  listener_.close();
  service_.stop.raise();
  clients_.clear();
  try_to_publish_counters();
  service_.log.say("stopped: {}", service_.counters.json());
}

bool Gateway::should_stop() {
  for (signalfd_siginfo taken{}; read(signals_.get(), &taken, sizeof taken) > 0;) {
    if (taken.ssi_signo != SIGUSR1) return true;
    service_.log.say("{}", service_.counters.json());
  }
  return false;
}

void Gateway::admit(RawRequest request) {
  const std::string name = request.route().peer_address;
  const auto refuse = [&](std::string_view cause) {
    ++service_.counters.refused;
    service_.log.mention("{} is refused: {}", name, cause);
  };
  const auto host = Subnet::parse(host_of(name));
  const auto admits = [&](const Subnet& subnet) { return host && subnet.contains(*host); };
  if (std::ranges::none_of(service_.settings.allowed, admits))
    return refuse("--allow does not name it");
  if (service_.counters.clients >= service_.settings.most_clients) {
    return refuse("--max-clients are connected");
  }
  Client& client = clients_.emplace_back();
  ++service_.counters.clients;
  const auto leave = [this, &client] {
    --service_.counters.clients;
    client.has_left = true;
  };
  try {
    client.thread = std::jthread([=, this, taken = std::move(request)]() mutable {
      serve(std::move(taken), name);
      leave();
    });
  } catch (const std::system_error& error) {
    refuse(fmt::format("cannot start a thread: {}", error.what()));
    leave();
  }
}

void Gateway::serve(RawRequest request, const std::string& name) {
  std::string cause;
  try {
    Descriptor socket = server_.connect(host_of(name));
    if (!socket) return void(++service_.counters.refused);
    cause = Session(service_, std::move(request), std::move(socket)).run();
  } catch (const Error& error) {
    cause = error.code() == Errc::closed ? "it has disconnected" : error.what();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  service_.log.mention("{} has left: {}", name, cause);
}

// By renaming, so that a reader never sees half of it.
void Gateway::publish_counters() {
  const std::string& path = service_.settings.counter_file;
  std::string text = service_.counters.json() + "\n";
  if (path.empty() || text == published_) return;
  const std::string draft = path + ".new";
  std::remove(draft.c_str());
  std::FILE* file = std::fopen(draft.c_str(), "wxe");
  const bool is_written = file != nullptr && std::fputs(text.c_str(), file) != EOF;
  if (file == nullptr || std::fclose(file) != 0 || !is_written ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    std::remove(draft.c_str());
    throw std::system_error(code, std::generic_category(),
                            fmt::format("cannot write the counters to '{}'", path));
  }
  published_ = std::move(text);
}

void Gateway::try_to_publish_counters() {
  try {
    publish_counters();
    has_complained_of_file_ = false;
  } catch (const std::system_error& error) {
    if (!std::exchange(has_complained_of_file_, true)) service_.log.say("{}", error.what());
  }
}

}  // namespace

void run_gateway(const Settings& settings, Log::Sink sink) {
  Gateway(settings, std::move(sink)).run();
}

}  // namespace farwire::nfs
