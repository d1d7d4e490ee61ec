// The calls of RawRequest and RawConnection.
#include "api/raw/link.hpp"

namespace farwire {
namespace detail {
namespace {

RawLink& link_of(const std::shared_ptr<RawLink>& link) { return usable(link, "RawConnection"); }

void let_go(std::shared_ptr<RawLink>& link) {
  if (link && link->is_inherited()) return abandon(std::move(link));
  if (link) link->close();
}

}  // namespace
}  // namespace detail

using detail::link_of;

RawRequest::RawRequest(std::shared_ptr<detail::RawLink> link) noexcept : link_(std::move(link)) {}

RawRequest& RawRequest::operator=(RawRequest&& other) noexcept {
  RawRequest taken(std::move(other));
  link_.swap(taken.link_);
  return *this;
}

RawRequest::~RawRequest() { detail::let_go(link_); }

Route RawRequest::route() const { return detail::usable(link_, "RawRequest").route(); }

Message RawRequest::private_data() const {
  return detail::usable(link_, "RawRequest").private_data();
}

void RawRequest::refuse(Bytes private_data) {
  detail::usable(link_, "RawRequest").refuse(private_data);
}

RawConnection::RawConnection(std::string_view address, size_t receives, const Options& options,
                             std::string_view source) {
  detail::check_options(options);
  link_ = std::make_shared<detail::RawLink>(options);
  std::optional<detail::Address> from;
  if (!source.empty()) from = detail::resolve(source, detail::Purpose::listen).front();
  link_->find_route(detail::resolve(address, detail::Purpose::connect), from);
  link_->create_qp(receives);
}

RawConnection::RawConnection(RawRequest request, size_t receives) {
  detail::usable(request.link_, "RawRequest").create_qp(receives);
  link_ = std::move(request.link_);
}

RawConnection& RawConnection::operator=(RawConnection&& other) noexcept {
  RawConnection taken(std::move(other));
  link_.swap(taken.link_);
  return *this;
}

RawConnection::~RawConnection() { detail::let_go(link_); }

void RawConnection::establish(Bytes private_data) { link_of(link_).establish(private_data); }

void RawConnection::close() noexcept {
  if (link_ && !link_->is_inherited()) link_->close();
}

Route RawConnection::route() const { return link_of(link_).route(); }

Message RawConnection::private_data() const { return link_of(link_).private_data(); }

RawMemory RawConnection::register_memory(std::span<std::byte> memory, RawAccess access) {
  return RawMemory(std::make_shared<detail::RawGrant>(link_of(link_), memory, access));
}

RawMemory RawConnection::open_window(std::span<std::byte> memory, RawAccess access) {
  detail::RawGrant& whole = link_of(link_).grants().registration_of(memory, IBV_ACCESS_MW_BIND);
  return RawMemory(std::make_shared<detail::RawGrant>(whole, memory, access));
}

bool RawConnection::has_windows() const { return link_of(link_).device().has_windows(); }

bool RawConnection::can_invalidate() const { return link_of(link_).device().can_invalidate(); }

void RawConnection::post_receive(std::span<std::byte> to, uint64_t tag) {
  link_of(link_).post_receive(to, tag);
}

void RawConnection::post_send(std::span<const std::byte> from, uint64_t tag,
                              std::optional<uint32_t> key_to_invalidate) {
  const ibv_wr_opcode opcode = key_to_invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
  link_of(link_).post({opcode, from, tag, {.key = key_to_invalidate.value_or(0)}});
}

void RawConnection::post_write(RawPlace to, std::span<const std::byte> from, uint64_t tag) {
  link_of(link_).post({IBV_WR_RDMA_WRITE, from, tag, to});
}

void RawConnection::post_read(RawPlace from, std::span<std::byte> to, uint64_t tag) {
  link_of(link_).post({IBV_WR_RDMA_READ, to, tag, from});
}

RawCompletion RawConnection::wait_completion(Timeout timeout) {
  const auto completion = link_of(link_).take_completion(detail::after(timeout));
  if (!completion) {
    detail::fail(Errc::timed_out, "nothing has completed in time on the connection to {}",
                 route().peer_address);
  }
  return *completion;
}

std::optional<RawCompletion> RawConnection::try_completion() {
  return link_of(link_).take_completion({});
}

int RawConnection::descriptor() { return link_of(link_).descriptor(); }

}  // namespace farwire
