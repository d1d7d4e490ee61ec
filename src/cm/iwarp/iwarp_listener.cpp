#include "cm/iwarp/iwarp_listener.hpp"

#include <algorithm>

#include "cm/iwarp/iwarp_session.hpp"
#include "host/local_socket.hpp"
#include "util/log.hpp"

namespace farwire::cm {
namespace {

constexpr Duration pause_when_short = 50ms;

// A client of IPv4 reaches a listener of IPv6 under a mapped address.
host::SocketAddress unmapped(host::SocketAddress address) {
  if (address.ip.is_ipv4()) address.family = AF_INET;
  return address;
}

}  // namespace

IwarpListener::Caller::Caller(IwarpListener& owner, iwarp::TcpSocket accepted)
    : listener(owner),
      socket(std::move(accepted)),
      address(unmapped(socket.remote_address())),
      deadline(Clock::now() + owner.transport_.timeout()) {}

IwarpListener::IwarpListener(iwarp::IwarpTransport& transport, iwarp::TcpSocket socket,
                             const PortUse& use, Observer& observer)
    : Task(transport.device().worker()),
      transport_(transport),
      worker_(transport.device().worker()),
      socket_(std::move(socket)),
      space_(use.space),
      observer_(observer) {}

IwarpListener::~IwarpListener() { worker_.unwatch(socket_.fd()); }

Result<> IwarpListener::start() {
  if (auto opened = transport_.open(); !opened) return opened;
  return socket_.listen().and_then(
      [&]() REQUIRES(worker_lock) { return worker_.watch(socket_.fd(), *this); });
}

// Those who say nothing make way for those who may.
void IwarpListener::on_readable() {
  if (waiting_.size() >= host::most_untrusted_sockets()) return pause();
  auto accepted = socket_.accept();
  if (!accepted) {
    const int code = accepted.error().code;
    if (code != EMFILE && code != ENFILE && code != ENOBUFS && code != ENOMEM) return;
    if (!greeting_.empty()) return drop_oldest(accepted.error().cause);
    if (!std::exchange(has_warned_of_pause_, true)) {
      warn("{}; it has to wait", accepted.error().cause);
    }
    return pause();
  }
  has_warned_of_pause_ = false;
  if (greeting_.size() >= host::most_untrusted_sockets())
    drop_oldest("too many others are connecting");
  Caller& caller = greeting_.emplace_back(*this, std::move(*accepted));
  caller.place = std::prev(greeting_.end());
  if (!worker_.watch(caller.socket.fd(), caller)) return greeting_.pop_back();
  schedule(caller.deadline);
  hear(caller);
}

void IwarpListener::pause() {
  worker_.change_watch(socket_.fd(), Await::nothing);
  schedule(resumes_at_ = Clock::now() + pause_when_short);
}

void IwarpListener::drop_oldest(std::string_view cause) {
  warn("a connection from {} was dropped before its MPA request: {}",
       greeting_.front().address.text(), cause);
  greeting_.pop_front();
}

void IwarpListener::hear(Caller& caller) {
  auto request = caller.reader.read(caller.socket);
  if (!request) {
    // One that only looks whether the port is open is no news.
    if (caller.reader.has_begun()) {
      warn("a connection from {} was dropped: {}", caller.address.text(), request.error().cause);
    }
    greeting_.erase(caller.place);
  } else if (*request) {
    worker_.unwatch(caller.socket.fd());
    caller.request = std::move(**request);
    waiting_.splice(waiting_.end(), greeting_, caller.place);
    announce_requests();
  }
}

void IwarpListener::announce_requests() {
  const Instant now = Clock::now();
  for (; !waiting_.empty() && observer_.has_room(); waiting_.pop_front()) {
    last_announced_ = now;
    announce(waiting_.front());
  }
  // The longer the program takes no event, the rarer the looks.
  if (!waiting_.empty()) schedule(now + std::clamp<Duration>((now - last_announced_) / 4, 1ms, 1s));
}

void IwarpListener::announce(Caller& caller) {
  const core::Device& device = transport_.device();
  const auto agreement = iwarp::judge_request(device.settings(), caller.request);
  const host::SocketAddress local = unmapped(caller.socket.local_address());
  device.network().refresh();
  const Path path{.space = space_,
                  .qp_type = IBV_QPT_RC,
                  .local = local,
                  .remote = caller.address,
                  .mtu = device.network().port_for(local.ip).mtu(),
                  .is_remote = true};
  transport_.show(path.local, path.remote, caller.request.emit(), false);
  caller.socket.tune(transport_.timeout(), observer_.traffic_class());
  auto stream = transport_.adopt(std::move(caller.socket), agreement.value_or(iwarp::Agreement{}));
  if (!stream || !agreement) {
    warn("a connection from {} was rejected: {}", caller.address.text(),
         stream ? agreement.error().error.cause : stream.error().cause);
    if (stream) (*stream)->close(iwarp::make_rejection(caller.request, {}).emit());
    return;
  }
  if ((*stream)->is_cut()) return;
  const Terms theirs = terms_of(**stream, caller.request.private_data);
  observer_.on_request(std::make_unique<IwarpSession>(transport_, *stream, caller.request), path,
                       theirs);
}

void IwarpListener::run(Instant now) {
  while (!greeting_.empty() && greeting_.front().deadline <= now) {
    drop_oldest("it did not send one within --iwarp-timeout");
  }
  announce_requests();
  if (now >= resumes_at_) {
    resumes_at_ = never;
    worker_.change_watch(socket_.fd(), Await::input);
  }
  schedule(std::min(resumes_at_, greeting_.empty() ? never : greeting_.front().deadline));
}

}  // namespace farwire::cm
