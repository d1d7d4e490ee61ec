#include <algorithm>
#include <condition_variable>
#include <deque>

#include "api/acceptor.hpp"
#include "api/endpoint.hpp"
#include "farwire/connection.hpp"

namespace farwire {
namespace detail {

// What a Listener holds. Its lock comes after that of a hub.
class Backlog final : public Hub::Observer, public std::enable_shared_from_this<Backlog> {
 public:
  Backlog(const Options& options, const Greeting& greeting)
      : options_(options), greeting_(greeting) {}

  void start(const std::vector<Address>& addresses) {
    check_options(options_);
    const auto on_hello = [weak = weak_from_this()](Incoming& incoming) {
      if (const auto self = weak.lock()) self->take(incoming);
    };
    acceptor_ =
        std::make_unique<Acceptor>(addresses, options_.provider, Acceptor::Breadth::everywhere,
                                   Acceptor::greeting_for(greeting_.hello.use, on_hello));
    port_ = acceptor_->address().port();
  }

  bool is_inherited() const { return ancestry_.is_inherited(); }
  uint16_t port() const { return port_; }
  int descriptor() const { return flag_.descriptor(); }

  std::optional<Connection> accept(Instant deadline) {
    std::unique_lock lock(lock_);
    const auto is_there = [&] { return is_closed_ || first_open() != entries_.end(); };
    if (!wait_until(changed_, lock, deadline, is_there)) return std::nullopt;
    if (is_closed_) fail(Errc::closed, "the listener on port {} was closed", port_);
    const auto entry = first_open();
    std::unique_ptr<Endpoint> endpoint = std::move(entry->endpoint);
    entries_.erase(entry);
    flag_.set(is_there());
    lock.unlock();
    {
      const Hub::Guard guard(*endpoint->hub);
      endpoint->hub->set_observer(endpoint.get());
      if (endpoint->in->has_ended()) endpoint->on_end(*endpoint->in);
    }
    return Connection(std::move(endpoint));
  }

  void close() {
    const std::lock_guard no_requests(request_lock_);
    std::unique_lock lock(lock_);
    is_closed_ = true;
    const std::deque<Entry> unwanted = std::exchange(entries_, {});
    flag_.set(true);
    changed_.notify_all();
    lock.unlock();
    // Without a goodbye, since nobody has read what these peers sent.
    for (const Entry& entry : unwanted) entry.endpoint->hub->shut_down();
    acceptor_.reset();
  }

 private:
  static constexpr size_t capacity = 128;

  enum class Stage { pending, open, failed };
  struct Entry {
    std::unique_ptr<Endpoint> endpoint;
    Stage stage = Stage::pending;
  };

  std::deque<Entry>::iterator first_open() {
    return std::ranges::find(entries_, Stage::open, &Entry::stage);
  }

  void take(Incoming& incoming) try {
    const std::lock_guard no_closing(request_lock_);
    std::vector<std::unique_ptr<Endpoint>> failed;
    auto endpoint = std::make_unique<Endpoint>(options_);
    const std::shared_ptr<Hub> hub = endpoint->hub;
    Link& link = *endpoint->in;
    {
      const std::lock_guard lock(lock_);
      for (Entry& entry : entries_) {
        if (entry.stage == Stage::failed) failed.push_back(std::move(entry.endpoint));
      }
      std::erase_if(entries_, [](const Entry& entry) { return !entry.endpoint; });
      if (entries_.size() >= capacity) incoming.verdict = Verdict::busy;
      if (entries_.size() >= capacity || is_closed_) return;
      entries_.push_back({std::move(endpoint)});
    }
    const Hub::Guard guard(*hub);
    hub->set_observer(this);
    link.accept(incoming, greeting_);
  } catch (const std::exception& error) {
    warn(error.what());
  }

  void advance(const Link& link, Stage stage) {
    const std::lock_guard lock(lock_);
    for (Entry& entry : entries_) {
      if (entry.endpoint->in == &link && entry.stage == Stage::pending) entry.stage = stage;
    }
    flag_.set(is_closed_ || first_open() != entries_.end());
    changed_.notify_all();
  }
  void on_open(Link& link) override { advance(link, Stage::open); }
  void on_end(Link& link) override { advance(link, Stage::failed); }

  Ancestry ancestry_;
  Options options_;
  Greeting greeting_;
  uint16_t port_ = 0;
  std::mutex request_lock_;  // Comes before that of a hub.
  std::unique_ptr<Acceptor> acceptor_;
  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  Flag flag_;
  bool is_closed_ = false;
};

Listener listen(const std::vector<Address>& addresses, const Options& options,
                const Greeting& greeting) {
  auto backlog = std::make_shared<Backlog>(options, greeting);
  Listener listener(backlog);
  backlog->start(addresses);
  return listener;
}

}  // namespace detail

Listener v1::listen(std::string_view address, const Options& options, Bytes private_data) {
  const detail::Greeting greeting(detail::Use::connection, private_data);
  return detail::listen(detail::resolve(address, detail::Purpose::listen), options, greeting);
}

Listener::Listener(std::shared_ptr<detail::Backlog> backlog) noexcept
    : backlog_(std::move(backlog)) {}

Listener& Listener::operator=(Listener&& other) noexcept {
  Listener taken(std::move(other));
  backlog_.swap(taken.backlog_);
  return *this;
}

Listener::~Listener() {
  close();
  if (backlog_ && backlog_->is_inherited()) detail::abandon(std::move(backlog_));
}

void Listener::close() noexcept {
  if (backlog_ && !backlog_->is_inherited()) backlog_->close();
}

detail::Backlog& Listener::backlog() const { return detail::usable(backlog_, "Listener"); }

Connection Listener::accept(Timeout timeout) {
  auto connection = backlog().accept(detail::after(timeout));
  if (!connection) detail::fail(Errc::timed_out, "nobody has connected to port {} in time", port());
  return std::move(*connection);
}

std::optional<Connection> Listener::try_accept() { return backlog().accept(Instant{}); }

uint16_t Listener::port() const { return backlog().port(); }

int Listener::descriptor() const { return backlog().descriptor(); }

}  // namespace farwire
