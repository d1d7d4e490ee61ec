#include "cm/ib/exchange_driver.hpp"

#include "cm/ib/ib_connector.hpp"
#include "util/random.hpp"

namespace farwire::cm {

ExchangeDriver::ExchangeDriver(IbConnector& connector, bool is_remote)
    : Task(connector.device().worker()),
      connector_(connector),
      exchange_(
          *this, connector.unused_id(is_remote), random_bits(),
          connector.may_lose(is_remote) ? Exchange::Delivery::lossy : Exchange::Delivery::reliable),
      is_remote_(is_remote) {
  connector_.add(*this);
}

ExchangeDriver::ExchangeDriver(const ExchangeDriver* predecessor)
    : Task(predecessor->connector_.device().worker()),
      connector_(predecessor->connector_),
      exchange_(*this, predecessor->exchange_),
      carrier_(predecessor->carrier_),
      own_address_(predecessor->own_address_),
      is_remote_(predecessor->is_remote_),
      request_key_(predecessor->request_key_) {
  connector_.add(*this);
  schedule(exchange_.deadline());
}

ExchangeDriver::~ExchangeDriver() { connector_.remove(*this); }

void ExchangeDriver::answer_for(const wire::CmMessage& request) {
  request_key_ = {carrier_.get(), request.from, request.transaction};
  connector_.add(*this);
}

void ExchangeDriver::send(const wire::CmMessage& message) {
  if (!connector_.is_port_down(own_address_)) carrier_->send(message);
}

void ExchangeDriver::on_message(const wire::CmMessage& message) {
  if (connector_.is_port_down(own_address_)) return;
  exchange_.on_message(Clock::now(), message);
  schedule(exchange_.deadline());
}

void ExchangeDriver::on_peer_lost() {
  exchange_.on_peer_lost(Clock::now());
  schedule(exchange_.deadline());
}

void TimeWait::append(List& list, size_t limit, const ExchangeDriver& predecessor) {
  if (list.size() >= limit) list.pop_front();
  const auto place = list.emplace(list.end(), list, predecessor);
  place->place_ = place;
}

void TimeWait::run(Instant now) {
  exchange_.on_deadline(now);
  if (!exchange_.is_settled()) return schedule(exchange_.deadline());
  list_.erase(place_);
}

}  // namespace farwire::cm
