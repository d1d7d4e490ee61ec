// The calls of libibverbs that need no device. Programs and their tests match the texts, so they
// are the ones that rdma-core prints.

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>

namespace {

template <size_t Size>
const char* text_of(int value, const std::array<const char*, Size>& texts) {
  return value >= 0 && static_cast<size_t>(value) < Size ? texts[value] : "unknown";
}

struct Rate {
  int code;
  int multiple;  // Of 2.5 Gb/s, or -1.
  int megabits;
};

constexpr std::array<Rate, 23> rates{{
    {2, 1, 2500},      {3, 4, 10000},     {4, 12, 30000},     {5, 2, 5000},     {6, 8, 20000},
    {7, 16, 40000},    {8, 24, 60000},    {9, 32, 80000},     {10, 48, 120000}, {11, -1, 14062},
    {12, -1, 56250},   {13, -1, 112500},  {14, -1, 168750},   {15, -1, 25781},  {16, -1, 103125},
    {17, -1, 206250},  {18, -1, 309375},  {19, 11, 28125},    {20, 20, 53125},  {21, 160, 425000},
    {22, 240, 637500}, {23, 320, 850000}, {24, 480, 1275000},
}};

int convert(int value, int Rate::*from, int Rate::*to, int otherwise) {
  for (const Rate& rate : rates) {
    if (value > 0 && rate.*from == value) return rate.*to;
  }
  return otherwise;
}

}  // namespace

extern "C" {

const char* ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  static constexpr std::array texts{"rdma-write",
                                    "rdma-write-with-imm",
                                    "send",
                                    "send-with-imm",
                                    "rdma-read",
                                    "atomic-cmp-and-swp",
                                    "atomic-fetch-and-add",
                                    "local-inv",
                                    "bind-mw",
                                    "send-with-inv",
                                    "tso",
                                    "driver1",
                                    "unknown",
                                    "unknown",
                                    "flush",
                                    "atomic-write"};
  return text_of(opcode, texts);
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array texts{"success",
                                    "local length error",
                                    "local QP operation error",
                                    "local EE context operation error",
                                    "local protection error",
                                    "Work Request Flushed Error",
                                    "memory management operation error",
                                    "bad response error",
                                    "local access error",
                                    "remote invalid request error",
                                    "remote access error",
                                    "remote operation error",
                                    "transport retry counter exceeded",
                                    "RNR retry counter exceeded",
                                    "local RDD violation error",
                                    "remote invalid RD request",
                                    "aborted error",
                                    "invalid EE context number",
                                    "invalid EE context state",
                                    "fatal error",
                                    "response timeout error",
                                    "general error",
                                    "TM error",
                                    "TM software rendezvous"};
  return text_of(status, texts);
}

const char* ibv_event_type_str(ibv_event_type event) {
  static constexpr std::array texts{"CQ error",
                                    "local work queue catastrophic error",
                                    "invalid request local work queue error",
                                    "local access violation work queue error",
                                    "communication established",
                                    "send queue drained",
                                    "path migrated",
                                    "path migration request error",
                                    "local catastrophic error",
                                    "port active",
                                    "port error",
                                    "LID change",
                                    "P_Key change",
                                    "SM change",
                                    "SRQ catastrophic error",
                                    "SRQ limit reached",
                                    "last WQE reached",
                                    "client reregistration",
                                    "GID table change",
                                    "WQ fatal"};
  return text_of(event, texts);
}

const char* ibv_node_type_str(ibv_node_type node_type) {
  static constexpr std::array texts{"unknown",           "InfiniBand channel adapter",
                                    "InfiniBand switch", "InfiniBand router",
                                    "iWARP NIC",         "usNIC",
                                    "usNIC UDP",         "unspecified"};
  return text_of(node_type, texts);
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  static constexpr std::array texts{"no state change (NOP)", "down", "init", "armed", "active",
                                    "active defer"};
  return text_of(port_state, texts);
}

int ibv_rate_to_mult(ibv_rate rate) { return convert(rate, &Rate::code, &Rate::multiple, -1); }
int ibv_rate_to_mbps(ibv_rate rate) { return convert(rate, &Rate::code, &Rate::megabits, -1); }
ibv_rate mult_to_ibv_rate(int mult) {
  return static_cast<ibv_rate>(convert(mult, &Rate::multiple, &Rate::code, IBV_RATE_MAX));
}
ibv_rate mbps_to_ibv_rate(int mbps) {
  return static_cast<ibv_rate>(convert(mbps, &Rate::megabits, &Rate::code, IBV_RATE_MAX));
}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }
// The kernel has never heard of the device.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

const char* ibv_get_sysfs_path() { return "/sys"; }

// Returns the length of the file's text without its last newline.
int ibv_read_sysfs_file(const char* folder, const char* file, char* text, size_t size) {
  std::array<char, PATH_MAX> path;
  const int path_length = std::snprintf(path.data(), path.size(), "%s/%s", folder, file);
  if (path_length < 0 || static_cast<size_t>(path_length) >= path.size()) {
    errno = ENAMETOOLONG;
    return -1;
  }
  const int fd = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  ssize_t length = read(fd, text, size);
  close(fd);
  if (length < 0) return -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (static_cast<size_t>(length) == size) {
    errno = EOVERFLOW;
    return -1;
  }
  text[length] = '\0';
  return static_cast<int>(length);
}

// Regions survive fork with no help.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*base*/, size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*base*/, size_t /*size*/) { return 0; }

// Only the last byte of a message is sure to land after the others.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}

}  // extern "C"
