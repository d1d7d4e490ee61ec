#include "gateway/lnet/node.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "gateway/lnet/o2ib_link.hpp"
#include "gateway/lnet/tcp_link.hpp"

namespace farwire::lnet {
namespace {

// socklnd's own choice between its connections.
constexpr size_t smallest_large = 1024;
constexpr ptrdiff_t most_setups = 256;
constexpr Duration shortest_pause = 100ms, longest_pause = 2s;

bool is_large(const Packet& packet) { return packet.header.payload_length >= smallest_large; }

}  // namespace

Node::Node(NodeSettings settings, Intake& intake, const Buffers& buffers, gateway::Log& log)
    : settings_(std::move(settings)),
      buffers_(buffers),
      log_(log),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      setup_done_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  watch(setup_done_.get(), EPOLLIN, &setups_);
  const Duration start = std::chrono::system_clock::now().time_since_epoch();
  for (const Nid nid : settings_.nids) {
    const bool is_tcp = nid.driver() == Driver::tcp;
    const auto stamp = static_cast<uint64_t>(start / (is_tcp ? 1ns : 1000ns));
    networks_.push_back(
        {{{nid, stamp}, is_tcp ? settings_.tcp_port : settings_.o2ib_port, intake}});
  }
}

Node::~Node() = default;

void Node::watch(int descriptor, uint32_t events, void* token) const {
  epoll_event event{events, {token}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot watch a descriptor");
  }
}

void Node::wake_on(int descriptor) { watch(descriptor, EPOLLIN | EPOLLET, nullptr); }

// After a failure to accept, TCP's callers wait for the next review.
void Node::listen() {
  for (Network& network : networks_) {
    if (network.interface.self.nid.driver() == Driver::tcp) {
      network.tcp = listen_for_tcp(network.interface);
      watch(network.tcp.get(), EPOLLIN | EPOLLET, &network);
    } else {
      watch(network.o2ib.emplace(listen_for_o2ib(network.interface)).descriptor(), EPOLLIN,
            &network);
    }
  }
}

bool Node::is_idle() const { return buffers_.used() == 0; }

std::string Node::obstacle(Nid neighbour) const {
  const auto found = neighbours_.find(neighbour);
  return found != neighbours_.end() ? found->second.obstacle : "";
}

// The loop

void Node::run_once(Instant deadline) {
  const bool has_work = !ready_.empty() || !unserved_.empty() ||
                        (!waiting_.empty() && buffers_.releases() != releases_seen_);
  wait_for_events(
      has_work ? Instant{}
               : std::min(deadline, links_.empty() && neighbours_.empty() ? never : next_review_));
  const Instant now = Clock::now();
  if (now >= next_review_) review(now);

  // Those that have waited longest get the room first.
  std::vector<Link*> turn;
  if (std::exchange(releases_seen_, buffers_.releases()) != releases_seen_)
    turn.assign(waiting_.begin(), waiting_.end());
  for (Link* link : turn) ready_.erase(link);
  turn.insert(turn.end(), ready_.begin(), ready_.end());
  ready_.clear();
  for (Link* link : turn) {
    if (!links_.contains(link)) continue;
    attempt(*link, now, [&] {
      const size_t used = buffers_.used();
      if (link->advance(now)) ready_.insert(link);
      const auto place = std::ranges::find(waiting_, link);
      const bool keeps_its_place = place != waiting_.end() && buffers_.used() <= used;
      if (place != waiting_.end() && !(keeps_its_place && link->is_waiting_for_room()))
        waiting_.erase(place);
      if (link->is_waiting_for_room() && !keeps_its_place) waiting_.push_back(link);
      note_meeting(*link, now);
      unserved_.insert(link->neighbour());
    });
  }
  for (const Nid nid : std::exchange(unserved_, {})) serve(nid, now);
}

void Node::wait_for_events(Instant deadline) {
  const Duration left = std::clamp<Duration>(deadline - Clock::now(), {}, 1h);
  std::array<epoll_event, 64> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(),
                 static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()));
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    void* const token = event.data.ptr;
    if (token == &setups_) finish_setups(Clock::now());
    if (links_.contains(static_cast<Link*>(token))) ready_.insert(static_cast<Link*>(token));
    for (Network& network : networks_) {
      if (token == &network) take_callers(network);
    }
  }
}

void Node::review(Instant now) {
  next_review_ = now + (is_idle() ? 1s : shortest_pause);
  for (Network& network : networks_) {
    if (network.tcp) take_callers(network);
  }
  for (auto next = links_.begin(); next != links_.end();) {
    Link& link = *next++->first;
    attempt(link, now, [&] { link.check_time(now); });
  }
  ready_.insert(waiting_.begin(), waiting_.end());
  // Enough dead neighbours would fill all buffers with their shares.
  const auto is_given_up = [&](Nid nid, const Packet& packet) {
    const size_t size = packet.header.payload_length;
    return now - packet.arrival > peers_patience ||
           (!waiting_.empty() && buffers_.is_full(size) && buffers_.is_stuck(nid, size, now));
  };
  for (auto& entry : neighbours_) {
    const Nid nid = entry.first;
    std::vector<Packet> dropped;  // Each that is freed would change the verdict on the next.
    for (auto& queue : entry.second.queues) {
      const auto kept = [&](const Packet& packet) { return !is_given_up(nid, packet); };
      const auto first = std::stable_partition(queue.begin(), queue.end(), kept);
      std::move(first, queue.end(), std::back_inserter(dropped));
      queue.erase(first, queue.end());
    }
    const size_t expired = dropped.size();
    if (expired != 0)
      log_.mention("{} message(s) for {} have waited too long, and are dropped", expired,
                   nid.text());
    counters_.expired += expired;
    unserved_.insert(nid);
  }
}

// Setting up

// Calls to silent nodes last long, and must not keep callers out.
bool Node::has_room_for(Nid neighbour, bool is_call) const {
  const auto alike = std::ranges::count(setups_, is_call, &Setup::is_call);
  return links_.size() + setups_.size() < settings_.most_connections &&
         (neighbour.driver() == Driver::tcp || alike < most_setups);
}

std::string_view Node::objection_to(Nid caller) const {
  if (!gateway::admits(settings_.allowed, caller.host())) return "--allow does not name it";
  return has_room_for(caller, false) ? "" : "there are too many connections";
}

void Node::take_callers(Network& network) try {
  const Interface& interface = network.interface;
  const auto is_refused = [&](Nid caller, std::string_view cause) {
    if (cause.empty()) return false;
    ++counters_.refused;
    log_.mention("{} is refused: {}", caller.text(), cause);
    return true;
  };
  while (auto caller = network.tcp ? accept_tcp(interface, network.tcp) : std::nullopt) {
    const bool is_high = caller->port >= first_high_port;
    if (is_refused(caller->nid, objection_to(caller->nid)) ||
        is_refused(caller->nid,
                   is_high ? "its port is above 1023, so any user could have called" : "")) {
      continue;
    }
    add(answer_tcp(interface, std::move(*caller)));
  }
  while (auto request = network.o2ib ? network.o2ib->try_request() : std::nullopt) {
    const Nid caller = caller_of(interface, *request).value_or(Nid{});
    if (is_refused(caller, objection_to(caller))) {
      refuse_o2ib(interface, std::move(*request),
                  !gateway::admits(settings_.allowed, caller.host()));
      continue;
    }
    start_setup(caller, false,
                [&interface, kept = std::make_shared<RawRequest>(std::move(*request))] {
                  return answer_o2ib(interface, std::move(*kept));
                });
  }
} catch (const std::exception& error) {
  log_.mention("{}", error.what());
}

void Node::start_setup(Nid neighbour, bool is_call, std::function<std::unique_ptr<Link>()> make) {
  std::packaged_task<std::unique_ptr<Link>()> task(std::move(make));
  auto link = task.get_future();
  std::jthread thread([task = std::move(task), done = setup_done_.get()]() mutable {
    task();
    eventfd_write(done, 1);
  });
  setups_.push_back({neighbour, is_call, std::move(link), std::move(thread)});
}

void Node::finish_setups(Instant now) {
  eventfd_t count = 0;
  eventfd_read(setup_done_.get(), &count);
  setups_.remove_if([&](Setup& setup) {
    if (setup.link.wait_for(0s) != std::future_status::ready) return false;
    if (setup.is_call) neighbours_[setup.neighbour].is_being_called = false;
    try {
      add(setup.link.get());
    } catch (const std::exception& error) {
      if (setup.is_call) {
        note_failure(setup.neighbour, error.what(), now);
      } else {
        ++counters_.refused;
        log_.mention("{} is refused: {}", setup.neighbour.text(), error.what());
      }
    }
    return true;
  });
}

void Node::call(Nid nid, Neighbour& neighbour, Instant now) try {
  const Interface& interface = std::ranges::find(networks_, nid.network(), [](const Network& it) {
                                 return it.interface.self.nid.network();
                               })->interface;
  if (!has_room_for(nid, true)) {
    throw std::runtime_error("there are too many connections");
  }
  if (nid.driver() == Driver::tcp) {
    for (auto& link : call_tcp(interface, nid, settings_.may_call_from_high_ports))
      add(std::move(link));
  } else {
    start_setup(nid, true, [&interface, nid] { return call_o2ib(interface, nid); });
    neighbour.is_being_called = true;
  }
} catch (const std::exception& error) {
  note_failure(nid, error.what(), now);
}

// Its queue stays. After a lost race, the winner's connection is about to come.
void Node::note_failure(Nid nid, std::string_view cause, Instant now) {
  Neighbour& neighbour = neighbours_[nid];
  if (std::exchange(neighbour.obstacle, cause) != cause)
    log_.mention("cannot connect to {}: {}", nid.text(), cause);
  if (now < neighbour.next_call) return;
  ++counters_.failed;
  neighbour.pause = std::clamp(2 * neighbour.pause, shortest_pause, longest_pause);
  neighbour.next_call = now + neighbour.pause;
}

// Links

void Node::add(std::unique_ptr<Link> link) {
  Link* const added = link.get();
  watch(added->descriptor(), added->events(), added);
  links_[added] = {std::move(link)};
  neighbours_[added->neighbour()].links.push_back(added);
  ready_.insert(added);
}

template <class Step>
void Node::attempt(Link& link, Instant now, Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    end(link, error.what(), now);
  }
}

// A new stamp means a restart, of which the old links may know nothing yet.
void Node::note_meeting(Link& link, Instant now) {
  const auto stamp = link.neighbours_stamp();
  if (!stamp || std::exchange(links_.at(&link).has_met, true)) return;
  Neighbour& neighbour = neighbours_.at(link.neighbour());
  ++counters_.connected;
  neighbour.obstacle.clear();
  neighbour.pause = {};
  if (std::exchange(neighbour.stamp, stamp) != stamp)
    log_.mention("{} is connected", link.neighbour().text());
  for (Link* other : std::vector(neighbour.links)) {
    if (links_.at(other).has_met && other->neighbours_stamp() != stamp)
      end(*other, "it has restarted", now);
  }
}

void Node::end(Link& link, std::string_view cause, Instant now) {
  const Nid nid = link.neighbour();
  Neighbour& neighbour = neighbours_.at(nid);
  const bool has_met = link.neighbours_stamp().has_value();
  if (has_met) log_.mention("a connection to {} has ended: {}", nid.text(), cause);
  if (!has_met) note_failure(nid, cause, now);
  for (Packet& packet : link.take_unsent())
    neighbour.queues[is_large(packet)].push_front(std::move(packet));
  // A peer that ends each connection must not be called without pause.
  neighbour.next_call = std::max(neighbour.next_call, now + shortest_pause);
  std::erase(neighbour.links, &link);
  std::erase(waiting_, &link);
  ready_.erase(&link);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, link.descriptor(), nullptr);
  links_.erase(&link);
  unserved_.insert(nid);
}

// Sending

void Node::send(Nid neighbour, Packet packet) {
  packet.arrival = Clock::now();
  neighbours_[neighbour].queues[is_large(packet)].push_back(std::move(packet));
  unserved_.insert(neighbour);
}

void Node::serve(Nid nid, Instant now) {
  Neighbour& neighbour = neighbours_[nid];
  for (const bool large : {false, true}) {
    for (auto& queue = neighbour.queues[large]; !queue.empty() && !neighbour.links.empty();) {
      // Of equals the newest, since an old one may be dead without anybody knowing.
      const auto rank = [&](const Link* link) {
        return std::pair(link->suitability(large), link->can_send(large));
      };
      Link& best =
          **std::ranges::max_element(neighbour.links.rbegin(), neighbour.links.rend(), {}, rank);
      if (!best.can_send(large)) break;
      Packet packet = std::move(queue.front());
      queue.pop_front();
      attempt(best, now, [&] { best.send(std::move(packet), now); });
    }
  }
  if (!neighbour.links.empty() || neighbour.is_being_called) return;
  if (neighbour.queues[0].empty() && neighbour.queues[1].empty())
    return void(neighbours_.erase(nid));
  if (now >= neighbour.next_call) call(nid, neighbour, now);
  next_review_ = std::min(next_review_, now + shortest_pause);
}

}  // namespace farwire::lnet
