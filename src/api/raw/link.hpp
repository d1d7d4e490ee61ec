#pragma once

#include <deque>

#include "api/provider/cm_connection.hpp"
#include "api/raw/mailbox.hpp"
#include "api/raw/memory.hpp"
#include "farwire/raw.hpp"

namespace farwire::detail {

// What a RawRequest and then its RawConnection hold. It has a protection domain of its own, so
// that no other peer can use its keys, and it lasts as long as any of its memory.
class RawLink : public std::enable_shared_from_this<RawLink> {
 public:
  struct Operation {
    ibv_wr_opcode opcode;
    std::span<const std::byte> local;
    uint64_t tag = 0;
    RawPlace remote{};
  };

  explicit RawLink(const Options& options);
  ~RawLink();
  RawLink(const RawLink&) = delete;
  RawLink& operator=(const RawLink&) = delete;

  // The life of the connection: link_setup.cpp.

  void find_route(const std::vector<Address>& addresses, std::optional<Address> source);
  // On the library's thread.
  void adopt(const CmEvent& request, CmId id);
  void create_qp(size_t receives);
  void establish(Bytes private_data);
  void refuse(Bytes private_data);
  void close() noexcept;

  bool is_inherited() const { return ancestry_.is_inherited(); }
  const Device& device() const { return cm_.device(); }
  ibv_pd* domain() const { return domain_; }
  Route route() const { return cm_.route(); }
  RawGrants& grants() { return grants_; }
  Message private_data() const;

  // Operations: link.cpp.

  void post_receive(std::span<std::byte> to, uint64_t tag);
  void post(const Operation& operation);
  // Waits. Returns the window's new key.
  uint32_t bind(ibv_mw& window, const ibv_mw_bind_info& where);
  std::optional<RawCompletion> take_completion(Instant deadline);
  int descriptor();

 private:
  enum class State { preparing, open, ended };
  static constexpr uint32_t send_depth = 128;

  struct Queued {
    Operation operation;
    uint32_t local_key;
  };

  // link_setup.cpp
  CmEvent next_event(Instant deadline);
  void shake_hands(Bytes private_data);

  // link.cpp
  void require(bool is_allowed, std::string_view what) const;
  // The program has yet to hear of the end, so it cannot be blamed for posting more.
  bool is_draining() const { return error_ && !ready_.empty(); }
  void start(ibv_send_wr& request, const RawCompletion& completion);
  void start_queued();
  bool reap();
  void on_completion(const ibv_wc& done);
  void fail_with(Errc code, std::string_view cause);
  void advance(bool will_sleep);
  template <class Condition>
  void wait(Condition is_met, Instant deadline);

  Ancestry ancestry_;
  Options options_;
  State state_ = State::preparing;
  std::optional<Error> error_;
  std::shared_ptr<Mailbox<CmEvent>> events_ = std::make_shared<Mailbox<CmEvent>>();
  Service::Token token_;
  CmConnection cm_;
  std::vector<std::byte> private_data_;
  RawGrants grants_;

  ibv_pd* domain_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* completions_ = nullptr;
  bool is_armed_ = false;
  std::optional<Flag> prompt_;  // Raised when the program should look before it sleeps.
  int poller_ = -1;             // An epoll descriptor for that, the channel and the events.

  size_t most_receives_ = 0;
  std::deque<uint64_t> receive_tags_;
  std::deque<Queued> queued_;
  // By wr_id, since Linux's siw does not report them in order.
  std::vector<RawCompletion> started_;
  std::vector<uint32_t> free_ids_;
  bool is_binding_ = false;
  std::deque<RawCompletion> ready_;
};

}  // namespace farwire::detail
