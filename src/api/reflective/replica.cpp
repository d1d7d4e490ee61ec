// Writing and reading. A writer's own journal is also its queue: each peer has a cursor in it.
#include "api/reflective/replica.hpp"

#include <algorithm>
#include <thread>

#include "api/endpoint.hpp"

namespace farwire::detail {

using namespace reflective;

Replica::Replica(const ReflectiveConfig& config)
    : id_(config.id),
      count_(static_cast<int>(config.members.size())),
      patience_(config.patience),
      backlog_(config.backlog),
      memory_(config.members.size() * Journal::area_for(backlog_) + config.size),
      copy_(memory_.bytes().last(config.size)),
      journals_(config.members.size()),
      peers_(config.members.size()),
      last_beat_(Clock::now()) {
  for (int member = 0; member < count_; ++member) {
    peers_[member].addresses = resolve(config.members[member], Purpose::connect);
    journals_[member].attach(&memory_.bytes()[member * Journal::area_for(backlog_)], backlog_,
                             config.size);
  }
  journals_[id_].restart(random_bits(), 0);
  writers_ = bit(id_);

  hub_ = Hub::create(config.options, config.members.size());
  mesh_ = std::make_unique<Mesh>(*hub_, Use::reflective, 0, id_, count_, peers_[id_].addresses);
  const Device& device = mesh_->device();
  place_ = memory_.share(device, Access::read_write);
  local_key_ = Block::local_key(device, memory_.bytes()).value();

  const Hub::Guard guard(*hub_);
  for (int member = 0; member < count_; ++member) {
    if (member != id_) peers_[member].link = &mesh_->link(member);
  }
  hub_->set_observer(this);
  hub_->ask_for_turn(Clock::now());
}

Replica::~Replica() {
  if (hub_->is_inherited()) {
    abandon(std::pair(std::move(hub_), std::move(mesh_)));
    return;
  }
  try {
    const Hub::Guard guard(*hub_);
    if (was_live_) flush(after(std::max(hub_->options().peer_timeout, 2 * patience_)));
  } catch (const std::exception&) {  // The others complete what they can.
  }
  hub_->close_all(patience_);
}

void Replica::check_range(const char* action, size_t offset, size_t size) const {
  if (offset > copy().size() || size > copy().size() - offset) [[unlikely]] {
    fail(Errc::out_of_range, "cannot {} {} bytes at offset {}: the reflective memory has {} bytes",
         action, size, static_cast<int64_t>(offset), copy().size());
  }
}

void Replica::read(size_t offset, std::span<std::byte> to) {
  constexpr int tries_before_yielding = 16;
  check_range("read", offset, to.size());
  for (int tries = 1; !to.empty(); ++tries) {
    const uint64_t epoch = epoch_.load();
    if (epoch % 2 != 0) {
      const Hub::Guard guard(*hub_);
      hub_->wait([&] { return is_live(); });
    } else if (try_read(journals_, writers_.load(), copy().data(), offset, to) &&
               epoch == epoch_.load()) {
      return;
    }
    if (tries % tries_before_yielding == 0) std::this_thread::yield();
  }
}

void Replica::write(size_t offset, std::span<const std::byte> data, Source source) {
  constexpr size_t most = ReflectiveMemory::max_record;
  check_range(source == Source::the_copy ? "publish" : "write", offset, data.size());
  // A long write from an overlapping part of the copy would otherwise read its own first pieces.
  if (source == Source::elsewhere && data.size() > most && data.data() < copy().data() + offset &&
      data.data() + data.size() > copy().data() + offset) [[unlikely]] {
    return write(offset, std::vector(data.begin(), data.end()), source);
  }
  for (size_t done = 0; done < data.size(); done += most) {
    append({.offset = offset + done, .kind = Journal::Kind::write},
           data.subspan(done, std::min(data.size() - done, most)), source);
  }
}

void Replica::notify(int target, uint32_t value) {
  append({.offset = value, .kind = Journal::Kind::notification, .target = int16_t(target)}, {},
         Source::elsewhere);
}

Position Replica::oldest_needed() const {
  if (!is_live()) return flushed_;
  Position oldest = head();
  for (const int member : Each(view_)) oldest = std::min(oldest, peers_[member].confirmed);
  return oldest;
}

void Replica::append(Journal::Head fields, std::span<const std::byte> data, Source source) {
  constexpr uint32_t writes_between_polls = 8;
  Journal& journal = journals_[id_];
  hub_->wait([&] { return has_journal_room(); });
  if (has_lost_lock_) [[unlikely]] {
    fail(Errc::peer_lost, "the others went on without member {} while it held the lock", id_);
  }
  fields.is_locked = writes_under_lock_ ? 1 : 0;
  const Position position = head();
  const Journal::Record record = journal.append(position, fields, data);
  if (source == Source::elsewhere) Journal::apply(record, copy().data());
  journal.finish(record);
  for (const int member : Each(view_)) {
    Peer& peer = peers_[member];
    // The usual case, ahead of all bookkeeping.
    if (peer.sent == position && may_send_to(peer)) [[likely]] {
      send_record(peer, record);
      peer.link->ring();
    }
    pump(peer);
  }
  if (++writes_ % writes_between_polls == 0) hub_->progress();
}

[[gnu::flatten]] inline void Replica::send_record(Peer& peer, const Journal::Record& record) {
  Link& link = *peer.link;
  const auto write = [&](const std::byte* to, std::span<const std::byte> from) {
    link.add_write(address_at(peer, to), peer.door.memory.key, from, local_key_);
  };
  write(record.start, record.bytes());
  if (record.head.kind == Journal::Kind::write) write(&copy_[record.head.offset], record.data());
  write(journals_[id_].done_word(), record.seal());
  peer.sent = record.end;
  if (record.head.kind == Journal::Kind::notification &&
      (record.head.target == Journal::everyone || record.head.target == link.peer())) {
    tell(link.peer(), Note{Type::notification, record.head.offset}, false);
  }
}

void Replica::pump(Peer& peer) {
  Link& link = *peer.link;
  if (!peer.is_streaming || !is_live() || !link.is_open()) return;
  if (peer.probe != 0 && link.queue().is_complete(peer.probe)) {
    peer.probe = 0;
    peer.confirmed = peer.probed;
    flushed_ = oldest_needed();
  }
  const Position end = head();
  while (peer.sent != end && may_send_to(peer)) send_record(peer, journals_[id_].own(peer.sent));
  if (peer.owes_caught_up && peer.sent >= *peer.owes_caught_up) [[unlikely]] {
    peer.owes_caught_up.reset();
    tell(link.peer(), Note{Type::caught_up});
  }
  const bool wants_probe = peer.probe == 0 && peer.sent != peer.confirmed &&
                           (peer.confirmed < wanted_ || peer.sent - peer.confirmed >= backlog_ / 4);
  if (wants_probe && link.has_room(1)) {
    peer.probe = link.add_probe();
    peer.probed = peer.sent;
  }
  link.ring();
  link.set_behind(peer.sent != end);
}

bool Replica::flush(Instant deadline) {
  const Position target = wanted_ = head();
  for (const int member : Each(view_)) pump(peers_[member]);
  return hub_->wait([&] { return is_live() && repairing_ == 0 && oldest_needed() >= target; },
                    deadline);
}

void Replica::on_notification(int source, uint32_t value) {
  constexpr size_t most_waiting = 4096;
  notifications_.push_back({source, value});
  if (notifications_.size() <= most_waiting) return hub_->count_waiting(1);
  notifications_[1].dropped = notifications_[0].dropped + 1;
  notifications_.pop_front();
}

std::optional<Notification> Replica::take_notification(Instant deadline) {
  if (!hub_->wait([&] { return is_live() && !notifications_.empty(); }, deadline)) {
    return std::nullopt;
  }
  const Notification notification = notifications_.front();
  notifications_.pop_front();
  hub_->count_waiting(-1);
  return notification;
}

[[gnu::noinline]] void Replica::tell(int member, Bytes message, bool is_urgent) {
  peers_[member].link->tell({.kind = Kind::control}, message, is_urgent);
}

}  // namespace farwire::detail
