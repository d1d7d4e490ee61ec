// The program behind `farwire bench`. The launcher has checked the options, and runs it as
//   farwire-bench local|listen|connect ADDRESS SECONDS table|json WIRE
// It is apart from the launcher so that it uses the installed library just as a user's program
// does.
#include <ifaddrs.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <vector>

#include "cli/bench/tables.hpp"
#include "cli/bench/trials.hpp"
#include "farwire/connection.hpp"
#include "util/log.hpp"

namespace farwire::cli::bench {
namespace {

void say(const std::string& line) { std::fprintf(stderr, "%s\n", printable(line).c_str()); }

// The port after it is used too.
HostPort place_from(std::string_view address) {
  return HostPort::parse(address, default_port, UINT16_MAX - 1);
}

// A process that ends with this object, or with its parent.
class Worker {
 public:
  explicit Worker(const std::function<void()>& body) : pid_(fork()) {
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body();
    } catch (const std::exception&) {  // The measuring end reports what it sees of it.
    }
    _exit(0);
  }
  ~Worker() {
    if (pid_ > 0) kill(pid_, SIGKILL);
    join();
  }
  void join() {
    if (pid_ > 0) waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  pid_t pid_;
};

// A value that a worker leaves for its parent.
template <class T>
T from_worker(const std::function<void(T&)>& body) {
  void* page = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  T& shared = *new (page) T();
  Worker([&] { body(shared); }).join();
  const T result = shared;
  munmap(page, sizeof(T));
  return result;
}

// An address of this host that a real RDMA device has, or nothing.
std::string adapter_address() {
  return from_worker<Text<64>>([](Text<64>& found) {
           ifaddrs* list = nullptr;
           if (getifaddrs(&list) != 0) return;
           for (; list != nullptr && found.get().empty(); list = list->ifa_next) {
             std::array<char, 64> host{};
             if (list->ifa_addr == nullptr ||
                 getnameinfo(list->ifa_addr, sizeof(sockaddr_in6), host.data(), host.size(),
                             nullptr, 0, NI_NUMERICHOST) != 0) {
               continue;
             }
             const std::string_view text = host.data();
             if (text.starts_with("127.") || text == "::1" || text.starts_with("fe80:")) continue;
             try {
               (void)listen(HostPort{host.data(), "0"}.text(), {.provider = Provider::system});
               found = text;
             } catch (const Error&) {  // No device has this one.
             }
           }
         })
      .get();
}

void serve_order(const Stream& control, Contender contender, const HostPort& place) {
  bool has_offered = false;
  try {
    serve_trials(contender, place, [&](uint16_t port) {
      has_offered = true;
      control.send(Offer{.port = port});
    });
  } catch (const std::exception& error) {
    if (!has_offered) control.send(Offer{.problem = {error.what()}});
  }
}

// `adapter` is where to find one in place of the control connection's address.
void serve(const Stream& control, bool is_local, const std::string& adapter) {
  std::optional<Worker> worker;
  for (Order order; control.read(std::as_writable_bytes(std::span(&order, 1)));) {
    worker.reset();
    if (order.greeting.get() != Order().greeting.get() || order.contender > Contender::tcp) {
      control.send(Offer{});
      throw std::runtime_error("the other end is not 'farwire bench', or is of another version");
    }
    HostPort place = control.local();
    place.port = is_local ? "0" : std::to_string(std::stoi(place.port) + 1);
    if (is_local && order.contender == Contender::adapter) place.host = adapter;
    if (!is_local) say(fmt::format("Serving {}", name_of(order.contender)));
    worker.emplace([&] { serve_order(control, order.contender, place); });
  }
}

std::vector<Row> measure(const Stream& control, std::span<const Contender> contenders,
                         const std::string& adapter, Seconds each) {
  std::vector<Row> rows;
  for (const Contender contender : contenders) {
    say(fmt::format("Measuring {} ({} of {})", name_of(contender), rows.size() + 1,
                    contenders.size()));
    control.send(Order{.contender = contender});
    const auto offer = control.receive<Offer>();
    if (offer.greeting.get() != Order().greeting.get()) {
      throw std::runtime_error("the other end is not 'farwire bench', or is of another version");
    }
    HostPort place{control.peer().host, std::to_string(offer.port)};
    if (contender == Contender::adapter && !adapter.empty()) place.host = adapter;
    const auto run = [&](Outcome& outcome) {
      try {
        if (offer.port == 0) throw std::runtime_error("at the other end, " + offer.problem.get());
        outcome = run_trials(contender, place, each);
      } catch (const std::exception& error) {
        outcome.problem = {error.what()};
      }
    };
    rows.push_back({contender, from_worker<Outcome>(run)});
  }
  return rows;
}

std::vector<Contender> choose(std::string_view wire, bool has_adapter, bool is_one_host) {
  std::vector<Contender> chosen;
  if (has_adapter) chosen.push_back(Contender::adapter);
  for (const Contender contender : {Contender::shm, Contender::roce, Contender::iwarp}) {
    const bool can_work = contender != Contender::shm || is_one_host;
    if (wire == name_of(contender) || (wire == "auto" && can_work)) chosen.push_back(contender);
  }
  chosen.push_back(Contender::tcp);
  return chosen;
}

int run(std::string_view mode, const std::string& address, Seconds each, bool as_json,
        std::string_view wire) {
  constexpr int listener_seconds = 300;
  if (mode == "listen") {
    const Stream listener = Stream::listen(place_from(address));
    say(fmt::format("Waiting on port {} for 'farwire bench --connect'", listener.local().port));
    serve(listener.accept(listener_seconds), false, {});
    return 0;
  }

  const std::string adapter = adapter_address();
  const bool is_local = mode == "local";
  std::optional<Worker> server;
  HostPort place;
  if (is_local) {
    const Stream listener = Stream::listen({"127.0.0.1", "0"});
    place = listener.local();
    server.emplace([&] { serve(listener.accept(listener_seconds), true, adapter); });
  } else {
    place = place_from(address);
  }
  const Stream control = Stream::connect(place);
  const auto contenders =
      choose(wire, !adapter.empty(), control.local().host == control.peer().host);
  const auto rows = measure(control, contenders, is_local ? adapter : "", each);
  const std::string peer = control.peer().host;
  const std::string text = as_json ? rows_as_json(rows, peer) : rows_as_table(rows, peer);
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
  // Only the wires count: an adapter need not lead to this peer.
  for (const Row& row : rows) {
    if (row.contender != Contender::adapter && !row.outcome.problem.get().empty()) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace farwire::cli::bench

int main(int argc, char** argv) {
  namespace bench = farwire::cli::bench;
  try {
    if (argc != 6) throw std::invalid_argument("run this as 'farwire bench'");
    return bench::run(argv[1], argv[2], bench::Seconds(std::stod(argv[3])),
                      std::string_view(argv[4]) == "json", argv[5]);
  } catch (const std::exception& error) {
    bench::say(std::string("farwire: ") + error.what());
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
