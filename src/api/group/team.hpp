#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "api/group/exchanges.hpp"
#include "api/group/rendezvous.hpp"
#include "api/mesh.hpp"

namespace farwire::detail {

// What a Group holds.
class Team final : public Hub::Observer {
 public:
  using Meet = std::function<std::vector<Address>(const StartListening&)>;

  Team(const Options& options, const Meet& meet);
  ~Team() override;

  Hub& hub() const { return *hub_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  const Address& address() const { return mesh_->address(); }
  const Device& device() const { return mesh_->device(); }

  // These need the hub's lock, and wait.

  // It has been open, though it may have ended since.
  Link& link_to(int member, Instant deadline);
  Connection& peer(int member);
  void flush(Instant deadline);
  // Until the handlers of this member's earlier active messages have run.
  void await_handlers(Instant deadline);
  void await_word(const Awaited& awaited, Instant deadline);
  // So that `farwire run -n` looks for the cause of a failure elsewhere.
  void tell_launcher_of_loss();
  Exchanges& exchanges() { return exchanges_; }

 private:
  void on_open(Link& link) override { exchanges_.on_open(link); }
  void on_end(Link& link) override;

  std::shared_ptr<Hub> hub_;
  std::unique_ptr<Mesh> mesh_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<Address> addresses_;
  std::map<int, Connection> connections_;
  Exchanges exchanges_{*this};
  int gone_ = 0;                      // Other members whose links have ended.
  const Link* unreported_ = nullptr;  // One that was lost.
  // Read at once, since the program may change its environment while the library's thread runs.
  std::string loss_file_{variable("FARWIRE_RANK_LOSS_FILE")};
};

}  // namespace farwire::detail
