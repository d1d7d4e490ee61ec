#include <sys/socket.h>

#include <array>

#include "memory/proc_files.hpp"
#include "transport/shm/link.hpp"
#include "util/log.hpp"

namespace farwire::shm {
namespace {

using host::LocalSocket;

// A peer that floods its socket must not keep the worker's thread to itself.
constexpr int messages_per_turn = 64;
constexpr Duration between_calls = 10ms;

}  // namespace

Link::Link(const Home& home, LocalSocket socket)
    : Task(home.device.worker()), home_(home), socket_(std::move(socket)) {}

Link::~Link() { home_.device.worker().unwatch(socket_.fd()); }

Result<std::shared_ptr<Link>> Link::call(const Home& home, host::SlotNumber slot) {
  auto socket = host::connect_to_slot(slot);
  if (!socket && socket.error().code != EAGAIN) return pass_on(socket);
  auto memory = create_memory_file("farwire-link", sizeof(LinkMemory));
  if (!memory) return pass_on(memory);
  auto link = std::make_shared<Link>(home, LocalSocket());
  link->peer_slot_ = slot;
  if (auto attached = link->attach(memory->get(), true); !attached) return pass_on(attached);
  link->unsent_memory_ = std::move(*memory);
  if (socket) return link->begin_call(std::move(*socket)).map([&] { return link; });
  link->schedule(Clock::now() + between_calls);
  return link;
}

Result<> Link::begin_call(LocalSocket socket) {
  socket_ = std::move(socket);
  const Descriptor memory = std::move(unsent_memory_);
  return home_.device.worker().watch(socket_.fd(), *this).and_then([&] {
    return greet(memory.get());
  });
}

// The peer's queue of callers was full. It is waited for, as it would be from within that queue.
void Link::call_again(Instant now) {
  auto socket = host::connect_to_slot(peer_slot_);
  if (socket) {
    if (const auto called = begin_call(std::move(*socket)); !called) give_up(called.error());
  } else if (socket.error().code == ECONNREFUSED || socket.error().code == EACCES) {
    home_.observer.on_hangup(*this);
  } else {
    schedule(now + between_calls);
  }
}

void Link::give_up(const SystemError& error) {
  if (error.code != ECONNREFUSED) {
    warn("cannot share memory with process {}: {}", peer_pid(), error.cause);
  }
  home_.observer.on_hangup(*this);
}

Result<std::shared_ptr<Link>> Link::answer(const Home& home, LocalSocket socket) {
  auto link = std::make_shared<Link>(home, std::move(socket));
  return home.device.worker().watch(link->socket_.fd(), *link).map([&] { return link; });
}

Result<> Link::attach(int memory, bool is_caller) {
  auto mapping = Mapping::shared(memory, 0, sizeof(LinkMemory), Mapping::Access::read_write);
  if (!mapping) return pass_on(mapping);
  memory_ = std::move(*mapping);
  LinkMemory& ends = *memory_.as<LinkMemory>();
  ours_ = is_caller ? &ends.caller : &ends.callee;
  theirs_ = is_caller ? &ends.callee : &ends.caller;
  ours_->bell_bit = static_cast<uint8_t>(static_cast<unsigned>(peer_slot_) % 64);
  inbox_.emplace(ours_->inbox);
  outbox_.emplace(theirs_->inbox);
  return {};
}

Result<> Link::greet(std::optional<int> memory) {
  const memory::PageSharing* sharing = home_.exports.sharing();
  if (theirs_ != nullptr) peer_lanes_.emplace(theirs_->lanes, peer_pid());
  can_supervise_ = memory::PeerLanes::can_supervise(peer_pid());
  const bool allows_copy = home_.device.settings().shm_tier != ShmTier::ring && can_supervise_;
  const Hello hello{.slot = home_.slot,
                    .allows_map = static_cast<uint8_t>(home_.exports.allows_map()),
                    .allows_copy = static_cast<uint8_t>(allows_copy),
                    .key_secret = home_.device.keys().secret(),
                    .has_arena = sharing != nullptr ? 1U : 0U,
                    .nonce_address = as_address(&home_.exports.presence().nonce)};
  std::vector descriptors{home_.exports.presence_fd(), home_.device.keys().fd()};
  if (memory) descriptors.push_back(*memory);
  if (sharing != nullptr) descriptors.push_back(sharing->arena());
  switch (socket_.send(std::as_bytes(std::span(&hello, 1)), descriptors)) {
    case LocalSocket::Status::done: return {};
    case LocalSocket::Status::closed: return fail(ECONNREFUSED, "the peer has gone");
    default: return fail_errno("cannot pass shared memory to a peer");
  }
}

Result<> Link::take_greeting(std::span<const std::byte> message, LocalSocket::Received& received) {
  const bool is_caller = ours_ != nullptr;
  const uint32_t version = message.size() >= sizeof version ? load<uint32_t>(message.data()) : 0;
  if (version != layout_version || message.size() != sizeof(Hello)) {
    if (!is_caller) (void)greet(std::nullopt);  // So that it can say the same.
    return fail(EPROTO, "its shared memory has version {} and ours {}; run one farwire for both",
                version, layout_version);
  }
  const auto hello = load<Hello>(message.data());
  std::vector<Descriptor>& files = received.descriptors;
  if (received.lost_descriptors) return fail(EMFILE, "this process is out of descriptors");
  if (files.size() != (is_caller ? 2U : 3U) + hello.has_arena ||
      static_cast<unsigned>(hello.slot) > host::last_slot) {
    return fail(EPROTO, "its greeting is malformed");
  }

  auto presence = Mapping::shared(files[0].get(), 0, sizeof(Presence), Mapping::Access::read_write);
  if (!presence) return pass_on(presence);
  auto keys = Mapping::shared(files[1].get(), 0, core::KeyView::table_size, Mapping::Access::read);
  if (!keys) return pass_on(keys);
  if (!is_caller) {
    peer_slot_ = hello.slot;
    if (auto attached = attach(files[2].get(), false); !attached) return attached;
  }
  const bool is_this_process = presence->as<Presence>()->nonce == home_.exports.presence().nonce;
  // Within a process, a direct copy would crash on memory that the checker can report as unmapped.
  const bool is_direct = !is_this_process || !home_.device.settings().check;
  const bool maps = is_direct && hello.allows_map != 0 && home_.exports.allows_map();
  const bool copies = is_direct && hello.allows_copy != 0 && home_.may_copy;
  peer_.emplace(
      socket_, std::move(*presence), std::move(*keys), hello.key_secret,
      PeerMemory::Means{maps && hello.has_arena != 0 ? std::move(files.back()) : Descriptor(), maps,
                        copies, is_this_process, hello.nonce_address});
  peer_presence_ = &peer_->presence();
  publish_abilities();
  ours_->is_attached = true;
  if (!is_caller) {
    if (auto greeted = greet(std::nullopt); !greeted) return greeted;
  }
  state_ = State::open;
  home_.observer.on_open(*this);
  return {};
}

// With no answer, the peer carries on by another tier.
void Link::lend(const FileRange& pages) {
  const memory::SharedRange* source = home_.exports.source_of(pages.file);
  if (source == nullptr) return;
  if (const auto segment = source->segment) {
    lent_a_file_ |=
        Notice{Notice::Kind::segment, pages, segment->id, segment->ipc_namespace}.send(socket_);
  } else if (!memory::may_be_locked(source->fd)) {
    // The peer would lose its own locks on the file as it closed the descriptor.
    lent_a_file_ |= Notice{Notice::Kind::file, pages}.send(socket_, std::span(&source->fd, 1));
  }
}

void Link::take_notice(const Notice& notice, const std::vector<Descriptor>& descriptors) {
  switch (notice.kind) {
    case Notice::Kind::wake: break;
    case Notice::Kind::want_file: lend(notice.pages); break;
    case Notice::Kind::file:
      if (descriptors.size() == 1) peer().on_file(notice.pages, descriptors[0].get());
      break;
    case Notice::Kind::segment:
      // In another namespace the id is that of another segment.
      if (notice.ipc_namespace == memory::ipc_namespace()) {
        peer().on_segment(notice.pages, static_cast<int>(notice.segment_id));
      }
      break;
    case Notice::Kind::file_gone:
      peer().on_file_gone(notice.pages.file);
      home_.observer.on_file_gone(*this);
      break;
  }
}

void Link::tell_file_gone(uint32_t file) {
  if (lent_a_file_) Notice{Notice::Kind::file_gone, {.file = file}}.send(socket_);
}

void Link::on_readable() {
  std::array<std::byte, 128> buffer;
  for (int count = 0; count < messages_per_turn; ++count) {
    auto received = socket_.receive(buffer);
    if (received.status == LocalSocket::Status::would_block) return;
    if (received.status == LocalSocket::Status::closed) return home_.observer.on_hangup(*this);

    if (state() == State::open) {
      if (received.size != sizeof(Notice)) continue;
      const auto notice = load<Notice>(buffer.data());
      take_notice(notice, received.descriptors);
      // A wake-up mostly comes alone, and epoll reports whatever is left.
      if (notice.kind == Notice::Kind::wake) return;
    } else if (auto met = take_greeting(std::span(buffer).first(received.size), received); !met) {
      return give_up(met.error());
    }
  }
}

// The descriptor stays ours until the link is destroyed, as a posting thread may be using it.
void Link::close() {
  state_ = State::closed;
  home_.device.worker().unwatch(socket_.fd());
  shutdown(socket_.fd(), SHUT_RDWR);
  waiting_replies_.clear();
}

}  // namespace farwire::shm
