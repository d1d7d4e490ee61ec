#pragma once

// The device under test, and how its ports are addressed.

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <string>

#define SKIP_IF(condition, reason) \
  if (condition) GTEST_SKIP() << reason
#define FARWIRE_ONLY(reason) SKIP_IF(!::behaviour::on_farwire(), "farwire only: " reason)
#define ROCE_ONLY(reason) SKIP_IF(!::behaviour::on_roce(), "farwire's RoCEv2 only: " reason)
#define SHARED_MEMORY_ONLY(reason) \
  SKIP_IF(!::behaviour::on_shared_memory(), "farwire's shared memory only: " reason)
#define IWARP_ONLY(reason) SKIP_IF(!::behaviour::on_iwarp(), "farwire's iWARP only: " reason)
#define IWARP_LACKS(feature) SKIP_IF(::behaviour::on_iwarp(), "iWARP has no " feature)
#define SKIP_ON_RXE(reason) SKIP_IF(::behaviour::on_rxe(), "rxe " reason)

namespace behaviour {

inline constexpr uint8_t port_number = 1;
// The interface's IPv4 address, on farwire and on RoCE devices.
inline constexpr uint8_t gid_index = 1;

#ifdef __SANITIZE_THREAD__
inline constexpr bool thread_sanitizer = true;
#else
inline constexpr bool thread_sanitizer = false;
#endif
#if defined(__SANITIZE_THREAD__) || defined(WITH_ADDRESS_SANITIZER)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

// The value of an environment variable, or `otherwise`.
std::string variable(const char* name, const char* otherwise);

// How long a test keeps a peer stopped: BEHAVIOUR_STOP_SECONDS, or else `usual`.
std::chrono::milliseconds stop_time(std::chrono::milliseconds usual);

// BEHAVIOUR_DEVICE, by default farwire0.
std::string device_name();
int device_count();
bool on_farwire();
bool on_rxe();
// Which of farwire's wires joins the two ends of a test. None holds for another device.
bool on_iwarp();
bool on_roce();
bool on_shared_memory();
// "auto", "map", "copy" or "ring".
std::string shm_tier();

ibv_context* open_device();
ibv_device_attr device_attributes(ibv_context* context);
ibv_port_attr port_attributes(ibv_context* context);

struct PortAddress {
  uint16_t lid;
  ibv_gid gid;
  bool needs_grh;
};
PortAddress address_of(ibv_context* context);
// By LID where the link layer allows it, unless a GRH is asked for.
ibv_ah_attr path_to(const PortAddress& port, bool with_grh = false);

}  // namespace behaviour
