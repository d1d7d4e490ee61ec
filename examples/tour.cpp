// The calls that the other examples leave out, with both ends in one process.
#include <poll.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <farwire/farwire.hpp>
#include <future>
#include <vector>

using namespace std::chrono_literals;

void expect(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

void one_sided(farwire::Connection& peer, farwire::RemotePtr<uint64_t> words) {
  std::vector<uint64_t> block(1000, 7);
  farwire::Handle writing = peer.start_put(words + 1, block);
  writing.wait();  // `block` may be changed.
  peer.flush();    // The data is in the peer's memory.
  const uint64_t ticket = peer.fetch_add(words, 1);
  expect(ticket == 0 && peer.get(words + 1000) == 7, "put and fetch_add");

  std::array<uint64_t, 1> first{}, last{};
  peer.get(std::vector<farwire::GetPart>{{words, first}, {words + 1000, last}});
  expect(first[0] == 1 && last[0] == 7, "a vectored get");

  bool was_refused = false;
  try {
    peer.put(words + 5000, block);
  } catch (const farwire::Error& error) {
    was_refused = error.code() == farwire::Errc::out_of_range;
    std::puts(error.what());
  }
  expect(was_refused, "a put out of range");
}

void counting(farwire::Group& group) {
  auto counts = group.allocate<double>(3);
  auto finished = group.allocate<uint64_t>(1);
  farwire::Connection& first = group.peer(0);
  first.accumulate(counts.at(0), std::vector{0.5, 1.0, 2.0});
  first.fetch_add(finished.at(0), 1);
  if (group.rank() == 0) group.wait_until(finished[0], farwire::Compare::equal, group.size());
  group.barrier();
  expect(group.broadcast(counts[1], 0) == group.size(), "accumulations");
}

void active_messages(farwire::Connection& client, farwire::Connection& server) {
  constexpr farwire::HandlerId square = 1;
  server.on(square, [](farwire::ActiveMessage& request) {
    const int number = request.message().as<int>();
    request.reply(number * number);
  });
  server.serve_in_background();
  const int answer = client.call(square, 12, 5s).as<int>();
  expect(answer == 144, "a call");
}

void event_loop(farwire::Connection& peer) {
  pollfd watched{.fd = peer.descriptor(), .events = POLLIN};
  poll(&watched, 1, -1);
  while (auto message = peer.try_receive()) std::printf("%zu bytes\n", message->size());
}

void reflective_memory(int id) {
  struct Shared {
    std::array<double, 3> position;
    uint64_t total;
  };
  farwire::ReflectiveMemory memory(
      {.members = {"127.0.0.1:7475", "127.0.0.1:7476"}, .id = id, .size = sizeof(Shared)});
  auto& shared = *reinterpret_cast<Shared*>(memory.data());

  if (id == 0) {
    shared.position = {1, 2, 3};
    memory.publish(shared.position);
  }
  memory.wait_for_members(2);
  auto lock = memory.lock();
  memory.write(offsetof(Shared, total), shared.total + 1);
  lock.unlock();  // Unlike the destructor, it throws if this member was replaced as the holder.
  memory.notify(0);
  memory.wait_notification();  // The other member has had its turn.
  const auto whole = memory.read<Shared>(0);
  expect(whole.position[2] == 3 && whole.total == 2, "reflective memory");
}

int main() try {
  farwire::Region<uint64_t> words(1001);
  auto listener = farwire::listen("127.0.0.1:0");
  auto client = farwire::connect("127.0.0.1:" + std::to_string(listener.port()));
  auto server = listener.accept();
  std::printf("over %s\n", client.route().wire.c_str());

  one_sided(client, server.share(words));
  active_messages(client, server);
  server.send("news");
  event_loop(client);
  farwire::Group group;
  counting(group);
  auto other = std::async(std::launch::async, reflective_memory, 1);
  reflective_memory(0);
  other.get();
  std::puts("all as expected");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
