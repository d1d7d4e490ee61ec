// The calls of Connection, other than one-sided operations.
#include "farwire/connection.hpp"

#include <algorithm>

#include "api/endpoint.hpp"

namespace farwire {
namespace detail {
namespace {

// Empty if the deadline came first.
std::optional<Message> take_by(const Endpoint& endpoint, Kind kind, Timeout timeout) {
  const Hub::Guard guard(*endpoint.hub);
  Link& link = *endpoint.in;
  const auto is_there = [&] { return link.messages().has(kind) || link.has_ended(); };
  if (timeout > Timeout{}) {
    endpoint.hub->wait(is_there, after(timeout));
  } else if (!is_there()) {
    endpoint.hub->progress();
  }
  if (link.messages().has(kind)) return link.messages().take(kind);
  if (link.has_ended()) link.throw_error();
  return std::nullopt;
}

Message take_or_throw(const Endpoint& endpoint, Kind kind, Timeout timeout) {
  auto message = take_by(endpoint, kind, timeout);
  if (!message) {
    fail(Errc::timed_out, "no {} has come from {} in time",
         kind == Kind::message ? "message" : "notification", endpoint.out->peer_address().text());
  }
  return std::move(*message);
}

}  // namespace

Endpoint::Endpoint(const Options& options) : hub(Hub::create(options, 1)), owns_hub(true) {
  const Hub::Guard guard(*hub);
  out = in = &hub->add_link(0);
  hub->set_observer(this);
}

Endpoint::Endpoint(Link& sending, Link& receiving)
    : hub(sending.hub().shared_from_this()), out(&sending), in(&receiving), owns_hub(false) {}

Endpoint::~Endpoint() {
  if (hub->is_inherited()) {
    abandon(std::move(hub));
  } else if (owns_hub) {
    try {
      close();
    } catch (const std::exception&) {  // Only close() can report it.
    }
    hub->shut_down();
  }
}

void Endpoint::close() {
  const Hub::Guard guard(*hub);
  if (!out->was_open()) return;
  const bool is_delivered = out->await_delivery(after(hub->options().peer_timeout));
  if (is_delivered) {
    out->say_goodbye();
    hub->wait([&] { return out->has_ended(); }, after(Link::goodbye_time));
    out->abort(Errc::closed, "it was closed by this side");
  } else {
    out->abort(Errc::timed_out, "the peer did not confirm that it had everything");
  }
  if (!out->has_ended()) hub->progress();
  if (!is_delivered && out->error().code() != Errc::closed) out->throw_error();
}

Connection connect(const std::vector<Address>& addresses, const Options& options,
                   const Greeting& greeting) {
  Dialling dialling{.ways = ways_to(addresses, options.provider),
                    .greeting = greeting,
                    .timeout = options.timeout,
                    .waits_for_listener = options.wait_for_listener};
  auto endpoint = std::make_unique<Endpoint>(options);
  {
    const Hub::Guard guard(*endpoint->hub);
    Link& link = *endpoint->out;
    link.dial(std::move(dialling));
    // The library's thread does the work, so polling would only take its core.
    endpoint->hub->sleep_until([&] { return link.was_open() || link.has_ended(); });
    if (!link.was_open()) link.throw_error();
  }
  return Connection(std::move(endpoint));
}

}  // namespace detail

using detail::after;
using detail::Hub;
using detail::Kind;

Connection v1::connect(std::string_view address, const Options& options, Bytes private_data) {
  const detail::Greeting greeting(detail::Use::connection, private_data);
  return detail::connect(detail::resolve(address, detail::Purpose::connect), options, greeting);
}

Connection::Connection() noexcept = default;
Connection::Connection(std::unique_ptr<detail::Endpoint> endpoint) noexcept
    : endpoint_(std::move(endpoint)) {}
Connection::Connection(Connection&& other) noexcept = default;
Connection& Connection::operator=(Connection&& other) noexcept = default;
Connection::~Connection() = default;

detail::Endpoint& Connection::endpoint() const {
  if (!endpoint_) [[unlikely]] {
    detail::fail(Errc::invalid_argument, "this Connection is empty, or was moved from");
  }
  return *endpoint_;
}

void Connection::close() {
  if (endpoint_) endpoint_->close();
}

bool Connection::is_open() const {
  if (!endpoint_) return false;
  const Hub::Guard guard(*endpoint_->hub);
  return endpoint_->out->is_open();
}

Route Connection::route() const { return endpoint().out->route(); }

Message Connection::private_data() const {
  const detail::Hello& hello = endpoint().out->peer_hello();
  Message message(hello.use == detail::Use::group ? 0 : hello.data_size);
  std::copy_n(hello.data.begin(), message.size(), message.data());
  return message;
}

int Connection::descriptor() {
  const Hub::Guard guard(*endpoint().hub);
  return endpoint_->hub->descriptor();
}

void Connection::notify(uint32_t value, Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  endpoint_->out->messages().send({.kind = Kind::notification}, Bytes(value), after(timeout));
}

uint32_t Connection::wait_notification(Timeout timeout) {
  return detail::take_or_throw(endpoint(), Kind::notification, timeout).as<uint32_t>();
}

std::optional<uint32_t> Connection::try_notification() {
  const auto message = detail::take_by(endpoint(), Kind::notification, {});
  return message ? std::optional(message->as<uint32_t>()) : std::nullopt;
}

void Connection::await(const detail::Awaited& awaited, Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  const detail::Link& link = *endpoint_->in;
  if (!link.hub().await_word(awaited, after(timeout), [&] { return link.has_ended(); }))
    link.throw_error();
}

void Connection::send(Bytes data, Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  endpoint_->out->messages().send({.kind = Kind::message}, data, after(timeout));
}

Message Connection::receive(Timeout timeout) {
  return detail::take_or_throw(endpoint(), Kind::message, timeout);
}

std::optional<Message> Connection::try_receive() {
  return detail::take_by(endpoint(), Kind::message, {});
}

void Connection::on(HandlerId id, Handler handler) {
  const Hub::Guard guard(*endpoint().hub);
  endpoint_->hub->handlers().set(id, std::move(handler));
}

void Connection::post(HandlerId id, Bytes data, Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  endpoint_->out->messages().send_request(id, 0, data, after(timeout));
}

Message Connection::call(HandlerId id, Bytes data, Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  detail::Link& link = *endpoint_->out;
  const Instant deadline = after(timeout);
  const detail::ExpectedReply reply(link.replies());
  link.messages().send_request(id, reply.tag(), data, deadline);
  return reply.take(deadline, detail::Serving::yes);
}

Call Connection::start_call(HandlerId id, Bytes data) {
  const Hub::Guard guard(*endpoint().hub);
  detail::Link& link = *endpoint_->out;
  detail::ExpectedReply reply(link.replies());
  link.messages().send_request(id, reply.tag(), data, never);
  return {link.shared(), reply.release()};
}

size_t Connection::poll(Timeout timeout) {
  const Hub::Guard guard(*endpoint().hub);
  return endpoint_->hub->handlers().poll(timeout, endpoint_->in);
}

void Connection::serve_in_background() {
  const Hub::Guard guard(*endpoint().hub);
  endpoint_->hub->handlers().serve_in_background();
}

Call::Call(std::shared_ptr<detail::Link> link, uint32_t tag) noexcept
    : link_(std::move(link)), tag_(tag) {}

Call& Call::operator=(Call&& other) noexcept {
  Call taken(std::move(other));
  link_.swap(taken.link_);
  std::swap(tag_, taken.tag_);
  return *this;
}

Call::~Call() {
  if (!link_ || link_->hub().is_inherited()) return;
  const Hub::Guard guard(link_->hub());
  link_->replies().forget(tag_);
}

bool Call::test() {
  if (!link_) return true;
  const Hub::Guard guard(link_->hub());
  if (!link_->replies().has_come(tag_)) link_->hub().progress();
  return link_->replies().has_come(tag_);
}

Message Call::wait(Timeout timeout) {
  if (!link_) detail::fail(Errc::invalid_argument, "this Call is empty, or its reply was taken");
  Message reply;
  {
    const Hub::Guard guard(link_->hub());
    reply = link_->replies().take(tag_, after(timeout), detail::Serving::yes);
  }
  *this = {};
  return reply;
}

}  // namespace farwire
