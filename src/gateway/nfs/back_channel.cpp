#include "gateway/nfs/back_channel.hpp"

#include <algorithm>

namespace farwire::nfs {

BackChannel::BackChannel(RawConnection& client, RecordStream& server, size_t send_size,
                         uint64_t first_tag)
    : client_(client),
      server_(server),
      send_size_(send_size),
      first_tag_(first_tag),
      sends_(client, most_in_flight * inline_size) {}

std::string_view BackChannel::on_call(uint32_t xid, ByteView call) {
  constexpr size_t most_waiting = 64;
  XdrWriter send{Header{.xid = xid, .credits = most_in_flight}.emit()};
  if (send.bytes.size() + call.size() > send_size_) return "it is too long to go inline";
  if (waiting_.size() == most_waiting) return "64 others are waiting for the client";
  waiting_.push_back({xid, std::move(send.raw(call).bytes)});
  send_waiting();
  return {};
}

bool BackChannel::on_answer(const Envelope& answer) {
  auto* callback = std::ranges::find(callbacks_, answer.header.xid, &Callback::awaited_xid);
  if (callback == callbacks_.end()) return false;
  callback->awaited_xid.reset();
  credits_ = std::max(answer.header.credits, 1U);
  if (!answer.payload.empty()) {
    callback->reply.assign(answer.payload.begin(), answer.payload.end());
    server_.queue(callback->reply, first_tag_ + (callback - callbacks_.begin()));
  }
  send_waiting();
  return true;
}

bool BackChannel::has_waited(Clock::duration time) const {
  return std::ranges::any_of(callbacks_, [&](const Callback& it) {
    return it.awaited_xid && Clock::now() - it.sent_at >= time;
  });
}

void BackChannel::on_sent(uint64_t tag) {
  callbacks_[tag - first_tag_].is_being_sent = false;
  send_waiting();
}

void BackChannel::on_written(uint64_t tag) {
  callbacks_[tag - first_tag_].reply.clear();
  send_waiting();
}

void BackChannel::send_waiting() {
  const auto is_awaited = [](const Callback& it) { return it.awaited_xid.has_value(); };
  for (size_t index = 0; index < callbacks_.size() && !waiting_.empty(); ++index) {
    if (std::ranges::count_if(callbacks_, is_awaited) >= credits_) return;
    if (!callbacks_[index].is_free()) continue;
    const Waiting& next = waiting_.front();
    const Buffer send = sends_.message(index).first(next.send.size());
    std::ranges::copy(next.send, send.begin());
    callbacks_[index] = {.awaited_xid = next.xid, .sent_at = Clock::now(), .is_being_sent = true};
    waiting_.pop_front();
    client_.post_send(send, first_tag_ + index);
  }
}

}  // namespace farwire::nfs
