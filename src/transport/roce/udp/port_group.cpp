#include "transport/roce/udp/port_group.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <thread>

#include "base/time.hpp"
#include "transport/roce/udp/borrow.hpp"
#include "transport/roce/udp/mailbox.hpp"
#include "transport/roce/udp/retry.hpp"

namespace farwire::roce {
namespace {

// The member that took our call may have been stopped before it could answer.
constexpr Duration wait_for_answer = 200ms;
constexpr Duration wait_for_members = 5s;

std::string door_name(uint16_t port) { return fmt::format("farwire/udp/{}", port); }
std::string shelf_name(uint16_t port) { return fmt::format("farwire/udp/{}/shelf", port); }

// Here and below, EAGAIN means that another try may succeed.
Failure try_again() { return Failure(Error{EAGAIN, {}}); }

Failure taken_by(std::string_view holder, uint16_t port) {
  return fail(EADDRINUSE, "UDP port {} is held by {}; give all hosts another with --udp-port", port,
              holder);
}

Result<PortGroup> found(uint16_t port) {
  auto door = host::listen_locally(door_name(port));
  if (!door) return door.error().code == EADDRINUSE ? try_again() : pass_on(door);
  auto shelf = Shelf::make();
  if (!shelf) return pass_on(shelf);
  if (auto named = host::give_name(shelf->reader, shelf_name(port)); !named) {
    return named.error().code == EADDRINUSE ? try_again() : pass_on(named);
  }
  auto stocked = shelf->stock(Family::ipv6);
  if (!stocked && stocked.error().code == EAFNOSUPPORT) stocked = shelf->stock(Family::ipv4);
  if (!stocked) return pass_on(stocked);
  auto contents = shelf->look();
  if (!contents) return pass_on(contents);
  if (auto bound = bind_first(contents->sockets[0], port); !bound) {
    if (bound.error().code != EADDRINUSE) return pass_on(bound);
    return taken_by("another program, or by the kernel's rxe driver", port);
  }
  return PortGroup{std::move(*door), {std::move(shelf->reader)}};
}

// Helps itself, for when every member is stopped.
Result<PortGroup> enter_unaided(uint16_t port) {
  for (unsigned slot = 1; slot <= host::last_slot; ++slot) {
    const pid_t member = mailbox_owner(port, static_cast<host::SlotNumber>(slot));
    if (member == 0) continue;
    PortGroup group{borrow_socket(member, door_name(port), true),
                    {borrow_socket(member, shelf_name(port), false)}};
    if (group.door && group.first_shelf.reader) return group;
  }
  return try_again();
}

Result<PortGroup> await_admission(const host::LocalSocket& call, uint16_t port) {
  pollfd readable{.fd = call.fd(), .events = POLLIN};
  const Instant deadline = Clock::now() + wait_for_answer;
  constexpr int step_ms = 10;  // Short, since each signal that the program takes starts it anew.
  while (poll(&readable, 1, step_ms) <= 0) {
    if (Clock::now() > deadline) return enter_unaided(port);
  }
  std::array<std::byte, 1> byte{};
  auto answer = call.receive(byte);
  if (answer.status != host::LocalSocket::Status::done) return try_again();
  if (answer.descriptors.size() != 2) {
    return fail(EMFILE, "too many descriptors are {} to share the UDP port; raise ulimit -n",
                answer.lost_descriptors ? "open" : "in flight");
  }
  return PortGroup{std::move(answer.descriptors[0]), {std::move(answer.descriptors[1])}};
}

Result<PortGroup> try_to_enter(uint16_t port) {
  auto call = host::LocalSocket::connect(door_name(port));
  if (call) return await_admission(*call, port);
  if (call.error().code == ECONNREFUSED) return found(port);
  if (call.error().code == EACCES) return taken_by("another user", port);
  return pass_on(call);
}

// Gets the door and the first shelf.
Result<PortGroup> enter(uint16_t port) {
  // Its holder has proved not to be dying, and each UD QP and listener asks again.
  static std::atomic<uint16_t> outwaited_port = 0;
  const Instant deadline = Clock::now() + wait_for_members;
  do {
    // The last member's door may close a moment before its UDP sockets do.
    const auto attempt = [&] { return try_to_enter(port); };
    auto group = port == outwaited_port ? attempt() : outwait_the_dying(attempt);
    if (!group && group.error().code == EADDRINUSE) outwaited_port = port;
    if (group || group.error().code != EAGAIN) return group;
    std::this_thread::sleep_for(pause_between_tries);
  } while (Clock::now() < deadline);
  return fail(ETIMEDOUT,
              "all processes that hold UDP port {} are stopped; let one continue, or give all "
              "hosts another port with --udp-port",
              port);
}

}  // namespace

Result<PortGroup> PortGroup::join(uint16_t port, host::SlotNumber slot) {
  auto group = enter(port);
  if (!group) return group;
  auto contents = group->first_shelf.look();
  if (!contents) return pass_on(contents);
  group->common = std::move(contents->sockets[0]);

  for (size_t index = 1; index <= static_cast<size_t>(slot); ++index) {
    if (index % Shelf::capacity == 0) {
      const Shelf shelf = std::move(contents->next);
      contents->sockets = {};
      contents = shelf.look();
      if (!contents && contents.error().code == EAGAIN) {
        contents = shelf.stock(family_of(group->common)).and_then([&] { return shelf.look(); });
      }
      if (!contents) return pass_on(contents);
    }
    group->own = std::move(contents->sockets[index % Shelf::capacity]);
    if (auto bound = bind_next(group->own, port); !bound) return pass_on(bound);
  }
  return group;
}

void PortGroup::admit(const host::LocalSocket& newcomer) const {
  // A caller sees the process that listened last, which may have ended. One that needs a living
  // process to tell whose door this is finds us at its next try.
  listen(door.get(), SOMAXCONN);
  const std::array<std::byte, 1> byte{};
  const std::array descriptors{door.get(), first_shelf.reader.get()};
  // An answer without descriptors tells it that too many are in flight.
  if (newcomer.send(byte, descriptors) == host::LocalSocket::Status::would_block) {
    newcomer.send(byte);
  }
}

}  // namespace farwire::roce
