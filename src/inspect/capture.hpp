#pragma once

#include <map>
#include <tuple>

#include "inspect/capture_file.hpp"
#include "inspect/shared_memory_capture.hpp"

namespace farwire::inspect {

// --capture. A sender records what it sends, and a receiver what no sender of the same capture has.
class Capture {
 public:
  using Flow = core::Observer::Flow;

  explicit Capture(core::Device& device) : device_(device), file_(device.settings().capture) {}

  void on_packet(const Flow& flow, uint16_t identification, std::span<const std::byte> payload);
  void on_stream(const Flow& flow, std::span<const std::byte> bytes);
  void on_stream_closed(const host::SocketAddress& local, const host::SocketAddress& remote);

  SharedMemoryCapture& shared_memory() { return shared_memory_; }

 private:
  using Ends = std::tuple<host::IpAddress, uint16_t, host::IpAddress, uint16_t>;
  // One direction of a TCP connection.
  struct Stream {
    bool is_recorded;
    uint32_t sequence = 1;
    std::vector<std::byte> unfinished;
  };

  bool is_ours_to_record(const Flow& flow, CaptureFile::Sender kind);

  core::Device& device_;
  CaptureFile file_;
  std::map<Ends, Stream> streams_;
  SharedMemoryCapture shared_memory_{device_, file_};
};

}  // namespace farwire::inspect
