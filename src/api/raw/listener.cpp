#include "api/acceptor.hpp"
#include "api/raw/link.hpp"

namespace farwire {
namespace detail {

// What a RawListener holds.
class RawBacklog {
 public:
  RawBacklog(std::string_view address, const Options& options) {
    check_options(options);
    const auto keep = [requests = requests_, options](const CmEvent& event, CmId id) {
      auto link = std::make_shared<RawLink>(options);
      link->adopt(event, std::move(id));
      requests->put(RawRequest(std::move(link)));
    };
    acceptor_.emplace(resolve(address, Purpose::listen), options.provider,
                      Acceptor::Breadth::everywhere, keep);
    port_ = acceptor_->address().port();
  }

  bool is_inherited() const { return ancestry_.is_inherited(); }
  uint16_t port() const { return port_; }
  int descriptor() const { return requests_->descriptor(); }

  std::optional<RawRequest> take(Instant deadline) {
    auto request = requests_->take(deadline);
    if (!request && requests_->is_closed()) {
      fail(Errc::closed, "the listener on port {} was closed", port_);
    }
    return request;
  }

  void close() {
    const std::lock_guard lock(closing_);
    requests_->close();
    acceptor_.reset();
  }

 private:
  Ancestry ancestry_;
  std::shared_ptr<Mailbox<RawRequest>> requests_ = std::make_shared<Mailbox<RawRequest>>();
  std::mutex closing_;
  std::optional<Acceptor> acceptor_;
  uint16_t port_ = 0;
};

}  // namespace detail

RawListener::RawListener(std::string_view address, const Options& options)
    : backlog_(std::make_shared<detail::RawBacklog>(address, options)) {}

RawListener& RawListener::operator=(RawListener&& other) noexcept {
  RawListener taken(std::move(other));
  backlog_.swap(taken.backlog_);
  return *this;
}

RawListener::~RawListener() {
  close();
  if (backlog_ && backlog_->is_inherited()) detail::abandon(std::move(backlog_));
}

void RawListener::close() noexcept {
  if (backlog_ && !backlog_->is_inherited()) backlog_->close();
}

RawRequest RawListener::wait_request(Timeout timeout) {
  auto request = detail::usable(backlog_, "RawListener").take(detail::after(timeout));
  if (!request) detail::fail(Errc::timed_out, "nobody has connected to port {} in time", port());
  return std::move(*request);
}

std::optional<RawRequest> RawListener::try_request() {
  return detail::usable(backlog_, "RawListener").take({});
}

uint16_t RawListener::port() const { return detail::usable(backlog_, "RawListener").port(); }

int RawListener::descriptor() const { return detail::usable(backlog_, "RawListener").descriptor(); }

}  // namespace farwire
