#include <pthread.h>

#include <algorithm>

#include "api/link/link.hpp"

namespace farwire {
namespace detail {

void Handlers::set(HandlerId id, Handler handler) {
  if (!handler) fail(Errc::invalid_argument, "the function for handler {} is empty", id);
  auto other = std::make_unique<const Handler>(std::move(handler));
  functions_[id].swap(other);
  if (other && other.get() == running_) retired_.swap(other);
  if (has_early_) hub_.wake_waiters();
  discard(std::move(other));
}

// It may own anything, so it is destroyed without the lock.
void Handlers::discard(std::unique_ptr<const Handler> handler) {
  const Hub::Pause pause(hub_);
  handler.reset();
}

void Handlers::shut_down(Remains& remains) {
  remains.functions.swap(functions_);
  for (auto& entry : remains.functions) {
    if (entry.second.get() == running_) retired_.swap(entry.second);
  }
  remains.server.swap(server_);
}

Handlers::Remains::~Remains() {
  if (server.get_id() == std::this_thread::get_id()) {
    server.detach();
  } else if (server.joinable()) {
    server.join();
  }
}

void Handlers::queue(Request&& request) {
  if (request.id) hub_.count_waiting(1);
  requests_.push_back(std::move(request));
}

void Handlers::on_collective_end(Epoch epoch) {
  epoch_ = epoch;
  // The background thread would not wait for the program's next line.
  if (server_.joinable()) grace_end_ = after(1s);
}

// Its sender has left a collective call, after which this member may be about to set the handler.
bool Handlers::is_early(const Request& request) const {
  return request.id && !functions_.contains(*request.id) &&
         (request.epoch > epoch_ || (request.epoch == epoch_ && Clock::now() < grace_end_));
}

size_t Handlers::run_waiting() {
  if (is_handling_ || hub_.is_shut_down() ||
      (server_.joinable() && server_.get_id() != std::this_thread::get_id())) {
    return 0;
  }
  struct Turn {
    Handlers& handlers;
    size_t count = 0;
    ~Turn() {
      handlers.is_handling_ = false;
      if (count != 0) handlers.hub_.wake_waiters();
    }
  } turn{*this};
  is_handling_ = true;
  std::vector<const Link*> held_up;
  for (size_t left = requests_.size(), skipped = 0; left != 0 && !hub_.is_shut_down(); --left) {
    const auto next = requests_.begin() + static_cast<ptrdiff_t>(skipped);
    const bool is_behind = std::ranges::count(held_up, next->link) != 0;
    if (is_behind || is_early(*next)) {
      if (!is_behind) held_up.push_back(next->link);
      ++skipped;
      continue;
    }
    Request request = std::move(*next);
    skipped == 0 ? requests_.pop_front() : void(requests_.erase(next));
    if (request.id) {
      hub_.count_waiting(-1);
      ++turn.count;
      run_one(request);
    } else {
      request.link->messages().tell({.kind = Kind::reply, .tag = request.tag});
    }
  }
  has_early_ = !held_up.empty();
  return turn.count;
}

void Handlers::run_one(Request& request) {
  Link& link = *request.link;
  link.messages().consume(Kind::request, request.message.size());
  ActiveMessage active(link, request.tag, std::move(request.message));
  const HandlerId id = *request.id;
  const auto found = functions_.find(id);
  const Handler* const handler = running_ =
      found != functions_.end() ? found->second.get() : nullptr;

  std::exception_ptr thrown;
  std::string cause;
  try {
    const Hub::Pause pause(hub_);
    if (!handler) fail(Errc::handler_failed, "there is no handler {}", id);
    (*handler)(active);
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    cause = handler ? fmt::format("handler {} threw: {}", id, error.what()) : error.what();
  } catch (...) {
    thrown = std::current_exception();
    cause = fmt::format("handler {} threw", id);
  }
  running_ = nullptr;
  if (retired_) [[unlikely]] {
    discard(std::move(retired_));
  }

  if (request.tag != 0 && !active.has_replied_) {
    link.messages().tell({.kind = thrown ? Kind::failure : Kind::reply, .tag = request.tag}, cause);
  } else if (thrown && server_.joinable()) {
    warn(cause);
  } else if (thrown && !unreported_) {
    unreported_ = thrown;
  }
}

size_t Handlers::poll(Timeout timeout, const Link* link) {
  size_t count = 0;
  const auto is_over = [&] {
    count = run();
    return count != 0 || unreported_ || hub_.is_shut_down() ||
           (link != nullptr && link->has_ended());
  };
  if (timeout > Timeout{}) {
    hub_.wait(is_over, after(timeout));
  } else {
    if (requests_.empty()) hub_.progress();
    is_over();
  }
  if (unreported_) std::rethrow_exception(std::exchange(unreported_, nullptr));
  if (count == 0 && link != nullptr && link->has_ended()) link->throw_error();
  return count;
}

void Handlers::serve_in_background() {
  if (server_.joinable() || hub_.is_shut_down()) return;
  const BlockedSignals blocked;
  try {
    server_ = std::thread([hub = hub_.shared_from_this()] { hub->handlers().serve(); });
  } catch (const std::system_error& error) {
    fail(Errc::system, "cannot start a thread: {}", error.what());
  }
}

void Handlers::serve() try {
  pthread_setname_np(pthread_self(), "farwire-handler");
  const Hub::Guard guard(hub_);
  while (!hub_.is_shut_down()) {
    // Nothing announces that a request has stopped being early.
    const bool had_early = has_early_;
    hub_.wait([&] { return hub_.is_shut_down() || run() != 0 || has_early_ != had_early; },
              had_early ? after(10ms) : never);
  }
} catch (const std::exception& error) {
  warn(error.what());
}

}  // namespace detail

int ActiveMessage::source() const { return link_.peer(); }

void ActiveMessage::reply(Bytes data) {
  if (has_replied_) detail::fail(Errc::invalid_argument, "a handler may reply only once");
  if (tag_ != 0) link_.messages().check_size(data.size());
  has_replied_ = true;
  if (tag_ == 0) return;
  const detail::Hub::Guard guard(link_.hub());
  // A caller that has gone is no fault of the handler's.
  link_.messages().send_while_open({.kind = detail::Kind::reply, .tag = tag_}, data);
}

}  // namespace farwire
