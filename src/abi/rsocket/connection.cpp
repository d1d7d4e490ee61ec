#include "abi/rsocket/connection.hpp"

#include <fcntl.h>

#include <algorithm>

#include "util/bytes.hpp"
#include "util/log.hpp"

namespace farwire::rsocket {
namespace {

// Control messages have no credits, and must leave when data cannot.
constexpr uint32_t spare_requests = 8;
constexpr uint64_t id_of_a_send = UINT64_MAX;
// The peer copies one transfer out while the next is on its way.
constexpr size_t longest_piece = size_t{64} * 1024;
// The table comes first, and keeps the ring on a line of its own.
constexpr size_t ring_offset = 64;

size_t open_size(const Sizes& sizes) { return ring_offset + sizes.receive_buffer; }

}  // namespace

Result<std::unique_ptr<Connection>> Connection::create(rdma_cm_id& id, const Sizes& sizes) {
  const size_t slots = (sizes.receives + spare_requests) * sizeof(uint32_t);
  auto pages = Pages::create(open_size(sizes) + getpagesize() + sizes.send_buffer + slots);
  if (!pages) return pass_on(pages);
  std::unique_ptr<Connection> connection(new Connection(id, sizes, std::move(*pages)));
  return connection->prepare().map([&] { return std::move(connection); });
}

Connection::Connection(rdma_cm_id& id, const Sizes& sizes, Pages pages)
    : id_(id),
      sizes_(sizes),
      uses_sends_(id.verbs->device->transport_type == IBV_TRANSPORT_IWARP),
      pages_(std::move(pages)) {}

Connection::~Connection() {
  if (id_.qp != nullptr) farwire_rdma_destroy_qp(&id_);
  for (ibv_mr* region : {open_to_peer_, own_}) {
    if (region != nullptr) farwire_ibv_dereg_mr(region);
  }
  if (completions_ != nullptr) farwire_ibv_destroy_cq(completions_);
  if (channel_ != nullptr) farwire_ibv_destroy_comp_channel(channel_);
  if (domain_ != nullptr) farwire_ibv_dealloc_pd(domain_);
}

Result<> Connection::prepare() {
  // In whole pages, since a peer maps no part of one.
  const auto page = static_cast<size_t>(getpagesize());
  const auto open = pages_.bytes().first((open_size(sizes_) + page - 1) / page * page);
  const auto own = pages_.bytes().subspan(open.size());
  outgoing_ = own.first(sizes_.send_buffer);
  slots_ = own.data() + outgoing_.size();
  const auto register_range = [&](std::span<std::byte> bytes, unsigned access) {
    return farwire_ibv_reg_mr_iova2(domain_, bytes.data(), bytes.size(), as_address(bytes.data()),
                                    IBV_ACCESS_LOCAL_WRITE | access);
  };
  const uint32_t sends = (sizes_.sends + spare_requests) * (uses_sends_ ? 2 : 1);
  const uint32_t receives = sizes_.receives + spare_requests;
  const auto entries = static_cast<int>(sends + receives);
  // Each of these calls has explained its own failure.
  const auto failure = [] { return Failure(SystemError{errno}); };
  if ((domain_ = farwire_ibv_alloc_pd(id_.verbs)) == nullptr ||
      (channel_ = farwire_ibv_create_comp_channel(id_.verbs)) == nullptr ||
      (completions_ = farwire_ibv_create_cq(id_.verbs, entries, nullptr, channel_, 0)) == nullptr ||
      (open_to_peer_ = register_range(open, IBV_ACCESS_REMOTE_WRITE)) == nullptr ||
      (own_ = register_range(own, 0)) == nullptr) {
    return failure();
  }
  fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
  sizes_.inline_data = std::max<uint32_t>(sizes_.inline_data, sizeof(Target));
  ibv_qp_init_attr attributes{.send_cq = completions_,
                              .recv_cq = completions_,
                              .cap = {sends, receives, 1, 1, sizes_.inline_data},
                              .qp_type = IBV_QPT_RC};
  if (farwire_rdma_create_qp(&id_, domain_, &attributes) != 0) return failure();
  stream_.emplace(open.subspan(ring_offset, sizes_.receive_buffer), open.data(),
                  open_to_peer_->rkey, static_cast<uint16_t>(sizes_.receives));
  for (uint32_t slot = 0; slot < receives; ++slot) post_receive(slot);
  return {};
}

void Connection::post_receive(uint32_t slot) {
  ibv_sge segment{as_address(slots_ + slot * sizeof(uint32_t)), sizeof(uint32_t), own_->lkey};
  ibv_recv_wr request{.wr_id = slot, .sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(id_.qp, &request, &refused) != 0) error_ = EIO;
}

bool Connection::poll() {
  std::array<ibv_wc, 16> batch;
  bool found = false;
  for (int count = batch.size(); count == std::ssize(batch); found |= count > 0) {
    count = ibv_poll_cq(completions_, batch.size(), batch.data());
    for (int index = 0; index < count; ++index) on_completion(batch[index]);
  }
  send_controls();
  return found;
}

void Connection::on_completion(const ibv_wc& completion) {
  if (completion.wr_id == id_of_a_send && !in_flight_.empty()) {
    released_ = in_flight_.front();
    in_flight_.pop_front();
  }
  if (completion.status != IBV_WC_SUCCESS) {
    const bool is_news = !std::exchange(is_flushed_, true) && !stream_->has_peer_left();
    // Never ETIMEDOUT: retries also run out, at once, on a peer that was killed.
    if (is_news && completion.status != IBV_WC_WR_FLUSH_ERR) error_ = ECONNRESET;
    return;
  }
  if (completion.wr_id == id_of_a_send || error_ != 0) return;
  const auto slot = static_cast<uint32_t>(completion.wr_id);
  const bool is_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  const uint32_t message = is_immediate ? be32toh(completion.imm_data)
                                        : load<uint32_t>(slots_ + slot * sizeof(uint32_t));
  if ((!is_immediate && completion.byte_len != sizeof message) || !stream_->on_message(message)) {
    warn("the peer of an rsocket has broken the protocol, with the message {:#010x}", message);
    error_ = EPROTO;
    return;
  }
  post_receive(slot);
}

size_t Connection::room() {
  if (!is_established_ || is_flushed_ || error_ != 0 || in_flight_.size() >= sizes_.sends) return 0;
  const size_t free = outgoing_.size() - (staged_ - released_);
  return std::min<size_t>(
      {stream_->room(), free, outgoing_.size() - staged_ % outgoing_.size(), longest_piece});
}

size_t Connection::send(std::span<const std::byte> data) {
  size_t done = 0;
  while (const size_t size = std::min(room(), data.size() - done)) {
    std::span piece = data.subspan(std::exchange(done, done + size), size);
    // Inline data takes its turn too, or the last few bytes of the buffer would limit every piece.
    std::byte* const staging =
        &outgoing_[std::exchange(staged_, staged_ + size) % outgoing_.size()];
    if (size > sizes_.inline_data) {
      std::memcpy(staging, piece.data(), size);
      piece = {staging, size};
    }
    post(stream_->send(static_cast<uint32_t>(size)), piece);
  }
  return done;
}

void Connection::send_controls() {
  while (is_established_ && !is_flushed_ && error_ == 0 && !stream_->has_peer_left() &&
         in_flight_.size() < sizes_.sends + spare_requests) {
    std::optional<Stream::Post> next = stream_->take_grant();
    if (!next && controls_.empty()) return;
    if (!next) {
      next = controls_.front();
      controls_.pop_front();
    }
    post(*next, std::as_bytes(std::span(&next->lent, 1)).first(next->to.length));
  }
}

void Connection::post(const Stream::Post& post, std::span<const std::byte> data) {
  ibv_sge message{as_address(&post.message), sizeof post.message};
  ibv_send_wr send{.wr_id = id_of_a_send,
                   .sg_list = &message,
                   .num_sge = 1,
                   .opcode = IBV_WR_SEND,
                   .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
  ibv_sge payload{as_address(data.data()), static_cast<uint32_t>(data.size()), own_->lkey};
  ibv_send_wr write{
      .wr_id = id_of_a_send,
      .next = uses_sends_ ? &send : nullptr,
      .sg_list = &payload,
      .num_sge = data.empty() ? 0 : 1,
      .opcode = uses_sends_ ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
      .send_flags = (uses_sends_ ? 0U : unsigned{IBV_SEND_SIGNALED}) |
                    (data.size() <= sizes_.inline_data ? unsigned{IBV_SEND_INLINE} : 0U),
      .imm_data = htobe32(post.message),
      .wr = {.rdma = {post.to.address, post.to.key}}};
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(id_.qp, uses_sends_ && data.empty() ? &send : &write, &refused) != 0) {
    error_ = EIO;
    return;
  }
  in_flight_.push_back(staged_);
}

void Connection::arm() {
  if (!std::exchange(is_armed_, true)) ibv_req_notify_cq(completions_, 0);
}

void Connection::take_event() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  while (farwire_ibv_get_cq_event(channel_, &queue, &context) == 0) {
    farwire_ibv_ack_cq_events(queue, 1);
    is_armed_ = false;
  }
}

}  // namespace farwire::rsocket
