#include "transport/roce/udp/port_group.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>

#include "transport/roce/udp/borrow.hpp"
#include "transport/roce/udp/mailbox.hpp"
#include "util/time.hpp"
#include "worker/wait.hpp"

namespace farwire::roce {
namespace {

// The member that took our call may have been stopped before it could answer.
constexpr Duration wait_for_answer = 200ms;

std::string admission_name(uint16_t port) { return fmt::format("farwire/udp/{}", port); }
std::string store_name(uint16_t port) { return fmt::format("farwire/udp/{}/store", port); }

Failure taken_by(std::string_view holder, uint16_t port) {
  return fail(EADDRINUSE, "UDP port {} is held by {}; give all hosts another with --udp-port", port,
              holder);
}

Result<PortGroup> found(uint16_t port) {
  auto admission = host::listen_locally(admission_name(port));
  if (!admission) return admission.error().code == EADDRINUSE ? not_yet() : pass_on(admission);
  auto store = SocketStore::make();
  if (!store) return pass_on(store);
  if (auto named = host::give_name(store->reader, store_name(port)); !named) {
    return named.error().code == EADDRINUSE ? not_yet() : pass_on(named);
  }
  auto stocked = store->stock(Family::ipv6);
  if (!stocked && stocked.error().code == EAFNOSUPPORT) stocked = store->stock(Family::ipv4);
  if (!stocked) return pass_on(stocked);
  auto contents = store->look();
  if (!contents) return pass_on(contents);
  if (auto bound = bind_first(contents->sockets[0], port); !bound) {
    if (bound.error().code != EADDRINUSE) return pass_on(bound);
    return taken_by("another program, or by the kernel's rxe driver", port);
  }
  return PortGroup{std::move(*admission), {std::move(store->reader)}};
}

// Helps itself, for when every member is stopped.
Result<PortGroup> enter_unaided(uint16_t port) {
  for (unsigned slot = 1; slot <= host::last_slot; ++slot) {
    const pid_t member = mailbox_owner(port, static_cast<host::SlotNumber>(slot));
    if (member == 0) continue;
    PortGroup group{borrow_socket(member, admission_name(port), true),
                    {borrow_socket(member, store_name(port), false)}};
    if (group.admission && group.first_store.reader) return group;
  }
  return not_yet();
}

}  // namespace

// Gets the listener and the first store.
Result<PortGroup> PortGroup::Application::try_to_enter(uint16_t port, Instant now) {
  if (!call_) {
    auto call = host::LocalSocket::connect(admission_name(port));
    if (!call && call.error().code == ECONNREFUSED) return found(port);
    if (!call && call.error().code == EACCES) return taken_by("another user", port);
    if (!call) return call.error().code == EAGAIN ? not_yet() : pass_on(call);
    call_ = std::move(*call);
    called_at_ = now;
  }
  std::array<std::byte, 1> byte{};
  auto answer = call_->receive(byte);
  const bool is_silent = answer.status == host::LocalSocket::Status::would_block;
  if (is_silent && now - called_at_ < wait_for_answer) return not_yet();
  call_.reset();
  if (is_silent) return enter_unaided(port);
  if (answer.status != host::LocalSocket::Status::done) return not_yet();
  if (answer.descriptors.size() != 2) {
    return fail(EMFILE, "too many descriptors are {} to share the UDP port; raise ulimit -n",
                answer.lost_descriptors ? "open" : "in flight");
  }
  return PortGroup{std::move(answer.descriptors[0]), {std::move(answer.descriptors[1])}};
}

Result<PortGroup> PortGroup::Application::try_join(uint16_t port, host::SlotNumber slot,
                                                   Instant now) {
  auto group = try_to_enter(port, now);
  if (!group) return group;
  auto contents = group->first_store.look();
  if (!contents) return pass_on(contents);
  group->common = std::move(contents->sockets[0]);

  for (size_t index = 1; index <= static_cast<size_t>(slot); ++index) {
    if (index % SocketStore::capacity == 0) {
      const SocketStore store = std::move(contents->next);
      contents->sockets = {};
      contents = store.look();
      if (!contents && contents.error().code == EAGAIN) {
        contents = store.stock(family_of(group->common)).and_then([&] { return store.look(); });
      }
      if (!contents) return pass_on(contents);
    }
    group->own = std::move(contents->sockets[index % SocketStore::capacity]);
    if (auto bound = bind_next(group->own, port); !bound) return pass_on(bound);
  }
  return group;
}

void PortGroup::admit(const host::LocalSocket& newcomer) const {
  // A caller sees the process that listened last, which may have ended. One that needs a living
  // process to tell whose admission this is finds us at its next try.
  listen(admission.get(), SOMAXCONN);
  const std::array<std::byte, 1> byte{};
  const std::array descriptors{admission.get(), first_store.reader.get()};
  // An answer without descriptors tells it that too many are in flight.
  if (newcomer.send(byte, descriptors) == host::LocalSocket::Status::would_block) {
    newcomer.send(byte);
  }
}

}  // namespace farwire::roce
