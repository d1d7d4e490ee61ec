#include "abi/discovery/port_counters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "host/counter_reader.hpp"
#include "settings/settings.hpp"

namespace farwire::discovery {
namespace {

using host::Operation;
using host::Trouble;

enum class Measure : uint8_t {
  nothing,  // It counts what cannot happen to this device.
  words_out,
  words_in,
  messages_out,
  messages_in,
  trouble,
};

struct PortCounter {
  std::string_view path;
  Measure measure = Measure::nothing;
  Trouble trouble{};
};

// The names are those of Linux's core, and in hw_counters those of its rxe driver.
constexpr auto port_counters = std::to_array<PortCounter>({
    {"counters/port_xmit_data", Measure::words_out},
    {"counters/port_rcv_data", Measure::words_in},
    {"counters/port_xmit_packets", Measure::messages_out},
    {"counters/port_rcv_packets", Measure::messages_in},
    {"counters/port_rcv_errors", Measure::trouble, Trouble::bad_packets},
    {"counters/port_xmit_discards", Measure::trouble, Trouble::dropped},
    {"counters/VL15_dropped"},
    {"counters/excessive_buffer_overrun_errors"},
    {"counters/link_error_recovery"},
    {"counters/local_link_integrity_errors"},
    {"counters/port_rcv_constraint_errors"},
    {"counters/port_rcv_remote_physical_errors"},
    {"counters/port_rcv_switch_relay_errors"},
    {"counters/port_xmit_constraint_errors"},
    {"counters/port_xmit_wait"},
    {"counters/symbol_error"},
    {"hw_counters/sent_pkts", Measure::messages_out},
    {"hw_counters/rcvd_pkts", Measure::messages_in},
    {"hw_counters/rcvd_rnr_err", Measure::trouble, Trouble::rnr},
    {"hw_counters/completer_retry_err", Measure::trouble, Trouble::retransmitted},
    {"hw_counters/send_err", Measure::trouble, Trouble::failed},
});

using Traffic = host::Tally<uint64_t>::Traffic;

// Traffic on shared memory leaves and enters the same port, and only its initiator knows all of it.
Traffic traffic_of(const host::ProcessCounters& process, bool is_outgoing) {
  Traffic sum = is_outgoing ? process.served.read : process.served.written;
  for (size_t path = 0; path < host::path_count; ++path) {
    const bool is_local = host::path_names[path].wire == "shm";
    for (size_t index = 0; index < host::operation_count; ++index) {
      const auto operation = static_cast<Operation>(index);
      const bool comes_in = operation == Operation::read || operation == Operation::receive;
      if (is_local ? operation == Operation::receive : comes_in == is_outgoing) continue;
      sum.operations += process.totals->traffic[path][index].operations;
      sum.bytes += process.totals->traffic[path][index].bytes;
    }
  }
  return sum;
}

std::vector<host::ProcessCounters> processes_here() {
  const std::string folder = Settings::from_environment().value_or(Settings{}).counter_folder;
  const auto kept =
      folder.empty()
          ? std::vector<host::ProcessCounters>()
          : host::read_kept_counters(folder).value_or(std::vector<host::ProcessCounters>());
  auto all = host::read_published_counters();
  std::erase_if(all, [&](const host::ProcessCounters& process) {
    std::error_code gone;
    return !std::filesystem::equivalent(fmt::format("/proc/{}/ns/net", process.pid),
                                        "/proc/self/ns/net", gone) ||
           std::ranges::count(kept, process.pid, &host::ProcessCounters::pid) != 0;
  });
  all.insert(all.end(), kept.begin(), kept.end());
  return all;
}

}  // namespace

void add_port_counters(Tree& tree, const std::string& port) {
  for (const PortCounter& counter : port_counters) {
    tree.add_file(
        fmt::format("{}/{}", port, counter.path), "0",
        counter.measure == Measure::nothing ? Node::Content::fixed : Node::Content::counter);
  }
}

uint64_t read_port_counter(std::string_view path) {
  const PortCounter& counter = *std::ranges::find(
      port_counters, name_of(path), [](const PortCounter& it) { return name_of(it.path); });
  const std::string_view device = name_of(path.substr(0, path.rfind("/ports/")));
  const bool counts_words =
      counter.measure == Measure::words_out || counter.measure == Measure::words_in;
  const bool is_outgoing =
      counter.measure == Measure::words_out || counter.measure == Measure::messages_out;
  uint64_t sum = 0;
  for (const host::ProcessCounters& process : processes_here()) {
    if (!process.totals || process.device != device) continue;
    const Traffic traffic = traffic_of(process, is_outgoing);
    if (counter.measure == Measure::trouble) {
      sum += process.totals->troubles[static_cast<size_t>(counter.trouble)];
    } else {
      sum += counts_words ? traffic.bytes : traffic.operations;
    }
  }
  return counts_words ? sum / 4 : sum;
}

}  // namespace farwire::discovery
