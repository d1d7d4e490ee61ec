#include "api/group/rendezvous.hpp"

#include <algorithm>
#include <cstring>

#include "api/endpoint.hpp"

namespace farwire::detail {
namespace {

constexpr int largest_group = 1 << 16;

struct Application {
  int32_t rank;
  int32_t size;
};

struct Welcome {
  uint64_t job;
  Address master;  // As other hosts reach it, if there are any.
  uint32_t unused = 0;
};

Address local_address_of(const Connection& connection) {
  return resolve(connection.route().local_address, Purpose::listen).front().with_port(0);
}

Connection next_applicant(Listener& listener, const std::vector<Connection>& members,
                          Instant deadline) try {
  return listener.accept(until(deadline));
} catch (const Error& error) {
  if (error.code() != Errc::timed_out) throw;
  const auto is_missing = [](const Connection& member) { return !member.is_open(); };
  fail(Errc::timed_out, "{} of {} ranks have not come to port {} in time; the first is rank {}",
       std::count_if(members.begin() + 1, members.end(), is_missing), members.size(),
       listener.port(),
       std::find_if(members.begin() + 1, members.end(), is_missing) - members.begin());
}

std::vector<Address> preside(int size, const std::vector<Address>& master, const Options& options,
                             const StartListening& start) {
  const Instant deadline = after(options.timeout);
  Listener listener = listen(master, options, Greeting(Use::rendezvous, {}));
  std::vector<Connection> members(static_cast<size_t>(size));
  Welcome welcome{.job = random_bits()};
  for (int count = 1; count < size; ++count) {
    Connection member = next_applicant(listener, members, deadline);
    const auto [rank, its_size] = member.private_data().as<Application>();
    if (its_size != size || rank < 1 || rank >= size) {
      fail(Errc::protocol, "rank {} has a group of {}, and rank 0 one of {}", rank, its_size, size);
    }
    if (members[rank].is_open()) fail(Errc::protocol, "two processes have rank {}", rank);
    if (count == 1 || welcome.master.is_loopback()) welcome.master = local_address_of(member);
    members[rank] = std::move(member);
  }
  listener.close();

  std::vector<Address> all{start({welcome.job, 0, size}, {welcome.master})};
  const auto others = std::span(members).subspan(1);
  for (Connection& member : others) member.send(welcome);
  for (Connection& member : others) all.push_back(member.receive(until(deadline)).as<Address>());
  for (Connection& member : others) member.send(all);
  return all;
}

std::vector<Address> apply(int rank, int size, const std::vector<Address>& addresses,
                           Options options, const StartListening& start) {
  const Instant deadline = after(options.timeout);
  options.wait_for_listener = true;
  Connection master =
      connect(addresses, options, Greeting(Use::rendezvous, Application{rank, size}));
  try {
    const auto welcome = master.receive(until(deadline)).as<Welcome>();
    const Address own = local_address_of(master);
    master.send(start({welcome.job, rank, size}, {own.is_loopback() ? welcome.master : own}));
    const Message table = master.receive(until(deadline));
    std::vector<Address> all(static_cast<size_t>(size));
    if (table.size() != all.size() * sizeof(Address)) fail(Errc::protocol, "its list is malformed");
    std::memcpy(static_cast<void*>(all.data()), table.data(), table.size());
    return all;
  } catch (const Error& error) {
    fail(error.code(), "rank {} met rank 0, but the group did not form: {}", rank, error.what());
  }
}

std::string_view required(const char* name) {
  const std::string_view text = variable(name);
  if (text.empty()) fail(Errc::invalid_argument, "RANK is set, so a group needs {} too", name);
  return text;
}

int number_in(const char* name) {
  const auto number = parse_number(required(name), largest_group);
  if (!number) {
    fail(Errc::invalid_argument, "{}: '{}' is not a number from 0 to {}", name, variable(name),
         largest_group);
  }
  return static_cast<int>(*number);
}

}  // namespace

std::vector<Address> meet_at_master(int rank, int size, std::string_view master,
                                    const Options& options, const StartListening& start) {
  if (size < 1 || size > largest_group) {
    fail(Errc::invalid_argument, "a group has 1 to {} members, not {}", largest_group, size);
  }
  if (rank < 0 || rank >= size) {
    fail(Errc::invalid_argument, "a group of {} has no rank {}", size, rank);
  }
  std::vector<Address> addresses = resolve(master, Purpose::connect);
  if (size == 1) return {start({random_bits(), 0, 1}, {addresses.front().with_port(0)})};
  if (rank != 0) return apply(rank, size, addresses, options, start);
  // Many hosts give their own name a loopback address, and cannot tell what it means to the others.
  if (addresses.front().is_loopback() && is_host_name(master)) {
    addresses = resolve(fmt::format(":{}", addresses.front().port()), Purpose::listen);
  }
  return preside(size, addresses, options, start);
}

std::vector<Address> meet_as_environment_says(const Options& options, const StartListening& start) {
  if (!variable("RANK").empty()) {
    const int rank = number_in("RANK");
    const int size = number_in("WORLD_SIZE");
    const std::string_view host = required("MASTER_ADDR");
    const bool needs_brackets = host.find(':') != std::string_view::npos && !host.starts_with('[');
    const std::string master = fmt::format("{}{}{}:{}", needs_brackets ? "[" : "", host,
                                           needs_brackets ? "]" : "", required("MASTER_PORT"));
    return meet_at_master(rank, size, master, options, start);
  }
  if (!variable("PMIX_RANK").empty()) return meet_through_pmix(options, start);
  // Each of its processes would otherwise do the whole job alone.
  for (const char* name : {"WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"}) {
    if (variable(name).empty() || parse_number(variable(name), 1) == 1) continue;
    fail(Errc::invalid_argument,
         "{} is '{}', but that launcher gives no rank that farwire can use: start the program with "
         "'farwire run -n', Open MPI's mpirun or 'srun --mpi=pmix', or set RANK, WORLD_SIZE, "
         "MASTER_ADDR and MASTER_PORT",
         name, variable(name));
  }
  return {start({random_bits(), 0, 1}, resolve("127.0.0.1:0", Purpose::listen))};
}

}  // namespace farwire::detail
