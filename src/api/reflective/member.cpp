#include "api/reflective/member.hpp"

namespace farwire::detail {

using reflective::Journal;

namespace {

reflective::Terms terms_of(const ReflectiveConfig& config) {
  return {config.size, config.backlog, config.patience, config.quorum == Quorum::majority};
}

// All that a process has to tell it from an earlier one that it has not heard of. A unit is shorter
// than a write, and a ballot still has room for the member.
reflective::Stamp first_stamp() {
  const int64_t units = std::chrono::system_clock::now().time_since_epoch() / 16ns;
  return static_cast<reflective::Stamp>(std::clamp<int64_t>(units, 0, int64_t{1} << 57));
}

// Many hosts give their own name a loopback address, at which no other host would find them.
void replace_loopback(std::vector<std::vector<Address>>& members) {
  const auto is_elsewhere = [](const auto& addresses) { return !addresses.front().is_loopback(); };
  const auto other = std::ranges::find_if(members, is_elsewhere);
  if (other == members.end()) return;
  for (std::vector<Address>& addresses : members) {
    if (is_elsewhere(addresses)) continue;
    addresses = {source_towards(other->front()).with_port(addresses.front().port())};
  }
}

}  // namespace

Member::Member(const ReflectiveConfig& config)
    : id_(config.id),
      patience_(config.patience),
      peers_(config.members.size()),
      memory_(area_of(count()) + config.size),
      copy_(memory_.bytes().last(config.size)),
      stored_(config.size, Pages::Kind::ordinary),
      replica_(*this, count(),
               reflective::first_origin(static_cast<uint32_t>(random_bits()) | 1U, id_),
               first_stamp(), terms_of(config), stored_.bytes().first(config.size), copy_) {
  std::vector<std::vector<Address>> addresses;
  for (const std::string& member : config.members) {
    addresses.push_back(resolve(member, Purpose::connect));
  }
  replace_loopback(addresses);

  Options options = config.options;
  // A vote carries the writes that a holder had under way, and at worst one restated for each byte.
  options.max_message = 4 * config.backlog + (sizeof(reflective::Record) + 1) * config.size;
  hub_ = Hub::create(options, config.members.size());
  mesh_ = std::make_unique<Mesh>(*hub_, Use::reflective, 0, id_, count(), addresses[id_]);
  place_ = memory_.share(mesh_->device(), Access::read_write);

  const Hub::Guard guard(*hub_);
  for (int member = 0; member < count(); ++member) {
    peers_[member].addresses = addresses[member];
    if (member != id_) peers_[member].link = &mesh_->link(member);
  }
  hub_->set_observer(this);
  hub_->never_doze();
  hub_->ask_for_turn(Clock::now());
}

Member::~Member() {
  if (hub_->is_inherited()) {
    abandon(std::pair(std::move(hub_), std::move(mesh_)));
    return;
  }
  try {
    const Hub::Guard guard(*hub_);
    if (replica_.has_joined()) flush(after(std::max(hub_->options().peer_timeout, 2 * patience_)));
  } catch (const std::exception&) {  // The others share what they have.
  }
  hub_->close_all(patience_);
}

size_t Member::area_of(int member) const {
  return static_cast<size_t>(member) * Journal::area_size;
}

// For the program

void Member::follow_up() {
  // Placed writes fill the send queue. On a network a poll is a system call.
  const uint32_t calls_between_polls = journals_ != 0 ? 8 : 1024;
  if (++calls_ % calls_between_polls == 0) hub_->progress();
  if (replica_.due() < turn_at_) hub_->ask_for_turn(turn_at_ = replica_.due());
  if (event_flag_) event_flag_->set(!replica_.events().empty());
  hub_->give_way();
}

void Member::advance() {
  replica_.advance();
  if (replica_.due() < turn_at_) hub_->ask_for_turn(turn_at_ = replica_.due());
  if (event_flag_) event_flag_->set(!replica_.events().empty());
  const bool has_notification = !replica_.notifications().empty();
  hub_->count_waiting(int{has_notification} -
                      int{std::exchange(has_notification_, has_notification)});
}

bool Member::flush(Instant deadline) {
  const reflective::Stamp stamp = replica_.start_flush();
  advance();
  return hub_->wait([&] { return replica_.is_flushed(stamp); }, deadline);
}

int Member::event_descriptor() {
  if (!event_flag_) event_flag_.emplace();
  event_flag_->set(!replica_.events().empty());
  return event_flag_->descriptor();
}

// Links

void Member::on_open(Link& link) {
  const int member = link.peer();
  Peer& peer = peers_[member];
  peer.redial_pause = {};
  if (Mesh::badge_of(link.peer_hello()).member != member) {
    return link.abort(Errc::protocol, "another member listens there, so the lists differ");
  }
  // Elsewhere a Write costs a system call, and wakes a thread of its target just as a message does.
  if (link.has_cheap_writes()) {
    ++journals_;
    peer.journal.emplace(&memory_.bytes()[area_of(member)], random_bits(), copy_.size());
    send(member,
         Bytes(Door{.key = place_.key, .address = place_.base, .salt = peer.journal->salt()}),
         false);
  }
  peer.is_linked = true;
  replica_.on_linked(member, peer.journal.has_value());
}

void Member::on_end(Link& link) {
  const int member = link.peer();
  Peer& peer = peers_[member];
  peer.door.reset();
  if (std::exchange(peer.is_linked, false)) replica_.on_unlinked(member);
  if (std::exchange(peer.journal, std::nullopt)) --journals_;

  const bool is_misfit = link.error().code() == Errc::protocol;
  if (is_misfit && !replica_.obstacle()) replica_.set_obstacle(link.error());
  const bool is_absent =
      is_misfit || link.is_closed() || (!link.was_open() && !link.was_answered());
  if (is_absent) replica_.on_absent(member);
  // A member that starts calls us, so one that has refused a call needs only a rare look.
  const bool is_down = is_misfit || link.error().code() == Errc::refused;
  peer.redial_pause = is_down ? std::clamp<Timeout>(2 * peer.redial_pause, 1s, 30s) : 1s;
  peer.next_dial = Clock::now() + (is_absent ? peer.redial_pause : Timeout{});
  hub_->ask_for_turn(peer.next_dial);
}

void Member::on_control(Link& link, const Message& message) {
  Peer& peer = peers_[link.peer()];
  // An empty one only brings this thread here, to take what has been placed.
  if (!peer.is_linked || message.empty()) return;
  if (message.size() != sizeof(Door) || message.as<Door>().type != reflective::Type::door) {
    return replica_.on_message(link.peer(), Bytes(message));
  }
  if (!peer.journal) return;
  peer.door = message.as<Door>();
  peer.journal->set_peers_salt(peer.door->salt);
}

Instant Member::on_turn(Instant now) {
  replica_.advance();
  turn_at_ = replica_.due();
  Instant due = turn_at_;
  for (int member = 0; member < count(); ++member) {
    const Peer& peer = peers_[member];
    if (member == id_ || peer.link->is_in_use()) continue;
    if (now >= peer.next_dial) {
      mesh_->dial(member, peer.addresses, std::max<Timeout>(2 * patience_, 1s));
    } else {
      due = std::min(due, peer.next_dial);
    }
  }
  return due;
}

// For the replica

void Member::send(int member, std::span<const std::byte> message, bool is_urgent) {
  peers_[member].link->messages().tell({.kind = Kind::control}, message, is_urgent);
}

bool Member::is_backed_up(int member) {
  Link& link = *peers_[member].link;
  return !link.is_open() || link.messages().is_backed_up();
}

void Member::cut(int member, std::string_view cause) {
  peers_[member].link->abort(Errc::peer_lost, cause);
}

inline void Member::write_to(Peer& peer, size_t offset, std::span<const std::byte> bytes) {
  peer.link->transfers().add_copied_write(peer.door->address + offset, peer.door->key, bytes);
}

[[gnu::flatten]] bool Member::place(int member, const reflective::Write& write) {
  Peer& peer = peers_[member];
  if (!peer.door || !peer.link->has_room(2, 2 * Journal::longest_entry)) return false;
  std::array<std::byte, Journal::longest_entry> buffer;
  const auto entry = peer.journal->add(write, buffer);
  if (!entry) return false;
  write_to(peer, area_of(id_) + entry->offset, entry->bytes);
  write_to(peer, area_of(count()) + write.record.offset(), write.data);
  peer.link->ring();
  if (peer.journal->needs_attention()) [[unlikely]] {
    send(member, {}, true);
  }
  return true;
}

std::optional<reflective::Write> Member::next_placed(int member) {
  Peer& peer = peers_[member];
  if (const auto receipt = peer.journal->receipt();
      receipt && peer.door && peer.link->has_room(1)) {
    write_to(peer, area_of(id_) + receipt->offset, receipt->bytes);
    peer.link->ring();
    peer.journal->note_told();
  }
  return peer.journal->take();
}

}  // namespace farwire::detail
