// A store of numbers with three copies, of which any two are enough. Each replica has two rails.
//   replicated_store serve PORT
//   replicated_store client PORT PORT PORT [--bug]
// The one client reads "set KEY VALUE" and "get KEY" from its input. replicated_store_test.sh
// breaks the network under it, and finds the mistake that --bug adds to its failover.
#include <array>
#include <chrono>
#include <farwire/farwire.hpp>
#include <functional>
#include <iostream>
#include <list>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

using namespace std::chrono_literals;

constexpr size_t key_count = 64;
constexpr size_t quorum = 2;
// With --devices 2, each of these leads to a device of its own.
constexpr std::array rails{"127.0.0.1:", "127.0.0.2:"};

struct Entry {
  uint64_t version = 0;
  int64_t value = 0;
};

// The client reads and writes the table itself.
[[noreturn]] void serve(const std::string& port) {
  farwire::Region<Entry> table(key_count);
  std::list<farwire::Connection> clients;
  auto listener = farwire::listen(":" + port);
  for (;;) try {
      auto& client = clients.emplace_back(listener.accept());
      client.serve_in_background();
      client.send(client.share(table));
    } catch (const farwire::Error&) {  // That client has gone again.
      clients.remove_if([](const farwire::Connection& client) { return !client.is_open(); });
    }
}

class Replica {
 public:
  using Operation = std::function<void(farwire::Connection&, farwire::RemotePtr<Entry>)>;

  Replica(std::string port, bool has_bug) : port_(std::move(port)), has_bug_(has_bug) {}

  // Tries each rail in turn, and says whether the operation was done.
  bool perform(const Operation& operation, bool is_write) {
    bool is_in_doubt = false;
    for (size_t tries = 0; tries < rails.size(); ++tries, rail_ = (rail_ + 1) % rails.size()) try {
        if (!connection_) connect();
        // The bug: a write that was under way when its rail failed is taken to have arrived.
        if (has_bug_ && is_in_doubt) return true;
        is_in_doubt = is_write;
        operation(*connection_, table_);
        return true;
      } catch (const farwire::Error&) {
        connection_.reset();
      }
    return false;
  }

 private:
  void connect() {
    connection_ = farwire::connect(
        rails[rail_] + port_, {.timeout = 500ms, .wait_for_listener = true, .peer_timeout = 500ms});
    table_ = connection_->receive(500ms).as<farwire::RemotePtr<Entry>>();
  }

  std::string port_;
  bool has_bug_;
  size_t rail_ = 0;
  std::optional<farwire::Connection> connection_;
  farwire::RemotePtr<Entry> table_;
};

// It asks all, and goes on asking those that fail for as long as it lacks a quorum.
void on_quorum(std::vector<Replica>& replicas, const Replica::Operation& operation, bool is_write) {
  std::list<Replica*> left;
  for (Replica& replica : replicas) left.push_back(&replica);
  for (int round = 0; replicas.size() - left.size() < quorum; ++round) {
    if (round == 10) throw std::runtime_error("there is no quorum");
    left.remove_if([&](Replica* replica) { return replica->perform(operation, is_write); });
  }
}

void run_client(std::vector<Replica>& replicas) {
  uint64_t version = 0;
  std::string command;
  for (size_t key = 0; std::cin >> command >> key;) {
    Entry entry;
    const auto write = [&](farwire::Connection& replica, farwire::RemotePtr<Entry> table) {
      replica.put(table + key, entry);
      replica.flush();
    };
    const auto read = [&](farwire::Connection& replica, farwire::RemotePtr<Entry> table) {
      const Entry copy = replica.get(table + key);
      if (copy.version > entry.version) entry = copy;
    };
    if (command == "set" && std::cin >> entry.value) {
      entry.version = ++version;
      on_quorum(replicas, write, true);
    } else {
      on_quorum(replicas, read, false);
    }
    std::cout << entry.value << std::endl;
  }
}

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "serve") serve(words[1]);
  if (words.size() < 4 || words[0] != "client") {
    throw std::invalid_argument(
        "usage: replicated_store serve PORT | client PORT PORT PORT [--bug]");
  }
  std::vector<Replica> replicas;
  for (size_t index = 1; index <= 3; ++index)
    replicas.emplace_back(words[index], words.back() == "--bug");
  run_client(replicas);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
