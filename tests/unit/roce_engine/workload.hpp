#pragma once

#include "simulation.hpp"

namespace farwire::roce::simulated {

// Random requests from one station to its peer, and the judge of what becomes of them. It keeps a
// plain copy of the peer's memory and runs each request on that as it is posted.
class Workload {
 public:
  static size_t memory_for(ibv_mtu mtu);

  Workload(Simulation& simulation, Station& from, Station& to, const QpOptions& options,
           uint32_t count);

  // Posts whatever there is room for, and receives after a while, so that some messages find none.
  void post();
  void on_sent(const ibv_wc& completion);
  void on_received(const ibv_wc& completion);
  bool is_done() const { return sent_ == count_; }
  size_t received() const { return received_; }
  size_t messages() const { return messages_.size(); }
  // Once the network is quiet.
  void check_memory();
  // Whether messages arrived in the order of their sending, and none twice.
  bool kept_order() const { return kept_order_; }

 private:
  struct Posted {
    Request request;
    Bytes data;  // What it sends, or what it must fetch.
  };

  Request choose_request();
  uint32_t choose_size();
  void apply(Posted& posted);
  bool is_message(const Posted& posted, const ibv_wc& completion);
  Extent slot(uint32_t index) const { return {index * longest_, longest_}; }
  Extent receive_slot(uint64_t id) const;
  Extent target() const;

  Simulation& simulation_;
  Dice& dice_;
  Station& from_;
  Station& to_;
  bool is_reliable_;
  uint32_t mtu_;
  uint32_t longest_;
  uint32_t count_;

  Bytes initial_;
  Bytes model_;
  std::vector<Extent> unfenced_reads_;
  std::vector<Posted> posted_;
  std::vector<size_t> messages_;  // Those of posted_ that take a receive.
  size_t sent_ = 0;
  size_t received_ = 0;
  size_t next_message_ = 0;
  bool kept_order_ = true;
};

}  // namespace farwire::roce::simulated
