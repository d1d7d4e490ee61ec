#pragma once

#include <cstdint>
#include <span>

#include "host/local_socket.hpp"
#include "host/slot.hpp"
#include "settings/settings.hpp"
#include "transport/shm/layout.hpp"

// What travels on a link's socket.
namespace farwire::shm {

// The first message each way. With it come the descriptors of the sender's Presence and key table,
// then of the LinkMemory if it is the caller, then of its arena if it has one.
struct Hello {
  uint32_t version = layout_version;  // First in every version.
  host::SlotNumber slot;
  uint8_t allows_map;
  uint8_t allows_copy;
  uint32_t key_secret;
  uint32_t has_arena;
  uint64_t nonce_address;
};

struct Notice {
  enum class Kind : uint64_t {
    wake,
    want_file,  // Asks for the descriptor behind `pages`.
    file,       // Answers with it.
    segment,    // Or with this.
    file_gone,  // No region uses `pages.file` any more.
  };

  Kind kind;
  FileRange pages;
  int64_t segment_id;
  uint64_t ipc_namespace;

  bool send(const host::LocalSocket& socket, std::span<const int> descriptors = {}) const {
    return socket.send(std::as_bytes(std::span(this, 1)), descriptors) ==
           host::LocalSocket::Status::done;
  }
};

}  // namespace farwire::shm
