#pragma once

#include "gateway/nfs/back_channel.hpp"
#include "gateway/nfs/chunks.hpp"

namespace farwire::nfs {

// Passes one client's calls to the server, on a TCP connection of their own, and the replies back.
// The two connections end together, because a client repeats its calls only when it reconnects.
class Session {
 public:
  Session(Service& service, RawRequest request, Descriptor server);
  ~Session() { client_.close(); }

  // Returns why it has ended, or throws what the client's connection threw.
  std::string run();

 private:
  // A call, from its arrival until its reply has been sent. There is one for each credit.
  struct Exchange {
    enum class Stage { free, fetching, forwarding, awaiting, replying };

    Stage stage = Stage::free;
    Header call;
    ReplyShape shape = ReplyShape::plain;
    Buffer buffer;
    size_t size = 0;        // Of the call.
    size_t operations = 0;  // That have not completed.
  };
  using Stage = Exchange::Stage;

  // A call that still lies in its receive buffer.
  struct Arrival {
    size_t receive;
    Envelope envelope;
  };

  bool has(Stage stage) const;
  Exchange* awaiting(uint32_t xid);
  bool is_over() const;
  void begin_to_end(std::string cause);
  void sleep();

  // Each says whether it has done anything.
  bool take_completions();
  bool start_calls();
  bool talk_to_server();

  void on_receive(size_t receive, size_t size);
  void post_receive(size_t receive);
  void fetch(Exchange& exchange, const Assembly& assembly);
  void forward(Exchange& exchange);
  void on_record(size_t size);
  void reply(Exchange& exchange, ByteView record);
  void reject(Exchange& exchange, const Rejection& rejection);
  void deliver(Exchange& exchange, ByteView record, const Division& division);
  void refuse(Exchange& exchange, std::string_view problem);
  void send(Exchange& exchange, ByteView message, std::optional<uint32_t> key);
  uint64_t tag_of(const Exchange& exchange) const { return &exchange - exchanges_.data(); }

  Service& service_;
  RawConnection client_;
  RecordStream server_;
  std::string name_;
  Terms clients_terms_;
  size_t send_size_;
  Registered receives_, sends_;
  BufferPool pool_;
  BackChannel back_channel_;

  std::vector<Exchange> exchanges_;
  std::deque<Arrival> arrivals_;
  Buffer incoming_;  // For the record that the server is sending.
  bool has_lost_server_ = false;
  std::string ending_;  // The cause, once no more calls are taken.
  Clock::time_point deadline_, idle_at_;
};

}  // namespace farwire::nfs
