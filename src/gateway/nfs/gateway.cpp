#include "gateway/nfs/gateway.hpp"

#include <poll.h>

#include <list>
#include <thread>

#include "gateway/common/counter_file.hpp"
#include "gateway/common/signals.hpp"
#include "gateway/nfs/server.hpp"
#include "gateway/nfs/session.hpp"

namespace farwire::nfs {
namespace {

std::string_view host_of(std::string_view peer) { return peer.substr(0, peer.rfind(':')); }

class Gateway {
 public:
  Gateway(const Settings& settings, Log::Sink sink)
      : service_{settings, Log(std::move(sink))},
        server_(service_),
        listener_(address_text(settings.listen_host, settings.listen_port),
                  {.timeout = std::chrono::seconds(10)}),
        counter_file_(settings.counter_file, service_.counters.json()) {}
  ~Gateway() { service_.stop.raise(); }

  void run();

 private:
  struct Client {
    std::atomic<bool> has_left{false};
    std::jthread thread;
  };

  void admit(RawRequest request);
  void serve(RawRequest request, const std::string& name);

  gateway::Signals signals_;
  Service service_;
  Server server_;
  RawListener listener_;
  gateway::CounterFile counter_file_;
  std::list<Client> clients_;
};

void Gateway::run() {
  const Settings& settings = service_.settings;
  service_.log.say("listening on {} for {}, in front of {}",
                   address_text(settings.listen_host, listener_.port()),
                   gateway::text_of(settings.allowed), server_.name());
  Client& probe = clients_.emplace_back();
  probe.thread = std::jthread([this, &probe] {
    server_.connect({});  // So that the log tells of a wrong address before any client comes.
    probe.has_left = true;
  });

  while (!signals_.ask_to_stop([&] { service_.log.say("{}", service_.counters.json()); })) {
    clients_.remove_if([](const Client& client) { return client.has_left.load(); });
    if (auto request = listener_.try_request()) admit(std::move(*request));
    counter_file_.update(service_.counters.json(), service_.log);
    std::array<pollfd, 2> sources{
        {{signals_.descriptor(), POLLIN}, {listener_.descriptor(), POLLIN}}};
    poll(sources.data(), sources.size(), settings.counter_file.empty() ? -1 : 1000);
  }
  service_.log.say("stopping, once the calls in flight are answered");
  listener_.close();
  service_.stop.raise();
  clients_.clear();
  counter_file_.update(service_.counters.json(), service_.log);
  service_.log.say("stopped: {}", service_.counters.json());
}

void Gateway::admit(RawRequest request) {
  const std::string name = request.route().peer_address;
  const auto refuse = [&](std::string_view cause) {
    ++service_.counters.refused;
    service_.log.mention("{} is refused: {}", name, cause);
  };
  if (!gateway::admits(service_.settings.allowed, host_of(name)))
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

}  // namespace

void run_gateway(const Settings& settings, Log::Sink sink) {
  Gateway(settings, std::move(sink)).run();
}

}  // namespace farwire::nfs
