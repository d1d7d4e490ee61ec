#pragma once

#include <cstdint>

#include "host/slot.hpp"
#include "memory/key_table.hpp"

// What one device may have. ibv_query_device reports these.
namespace farwire::core::limits {

inline constexpr uint32_t queue_pairs = 1U << host::qp_bits_within_slot;
inline constexpr uint32_t regions = memory::max_keys;  // Together with windows.
inline constexpr uint32_t other_objects = 1U << 20;    // Each of PDs, CQs, SRQs and AHs.
inline constexpr uint32_t groups = 1024;

inline constexpr uint32_t queue_depth = 1U << 15;
inline constexpr uint32_t shared_queue_depth = 1U << 20;
inline constexpr uint32_t completions = 1U << 22;
inline constexpr uint32_t segments = 32;
inline constexpr uint32_t inline_bytes = 1024;
inline constexpr uint32_t message_bytes = 1U << 31;
inline constexpr uint64_t region_bytes = uint64_t{1} << 56;
inline constexpr uint8_t reads_in_flight = 128;
inline constexpr int completion_vectors = 4;
inline constexpr uint8_t port = 1;

}  // namespace farwire::core::limits
