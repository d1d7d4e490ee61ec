#include "settings/settings.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "util/text.hpp"

namespace farwire {
namespace {

template <class Value>
struct Choice {
  std::string_view name;
  Value value;
};

constexpr auto wires = std::to_array<Choice<Wire>>(
    {{"auto", Wire::automatic}, {"shm", Wire::shm}, {"roce", Wire::roce}, {"iwarp", Wire::iwarp}});
constexpr auto handshakes = std::to_array<Choice<Mpa>>(
    {{"p2p", Mpa::peer_to_peer}, {"2", Mpa::revision_2}, {"1", Mpa::revision_1}});
constexpr auto links = std::to_array<Choice<Link>>(
    {{"auto", Link::automatic}, {"infiniband", Link::infiniband}, {"ethernet", Link::ethernet}});
constexpr auto tiers = std::to_array<Choice<ShmTier>>({{"auto", ShmTier::automatic},
                                                       {"map", ShmTier::map},
                                                       {"copy", ShmTier::copy},
                                                       {"ring", ShmTier::ring}});
constexpr auto pollings = std::to_array<Choice<Polling>>({{"adaptive", Polling::adaptive},
                                                          {"off", Polling::off},
                                                          {"ring", Polling::ring},
                                                          {"random", Polling::random}});

constexpr auto switches = std::to_array<Choice<bool>>({{"1", true},
                                                       {"on", true},
                                                       {"yes", true},
                                                       {"true", true},
                                                       {"0", false},
                                                       {"off", false},
                                                       {"no", false},
                                                       {"false", false}});

constexpr size_t longest_device_name = 63;  // IBV_SYSFS_NAME_MAX holds the terminator too.
constexpr uint32_t largest_vendor_id = 0xff'ffff;

template <class Value, size_t Count>
std::string names_of(const std::array<Choice<Value>, Count>& choices) {
  std::string names;
  for (const auto& choice : choices) {
    if (!names.empty()) names += ", ";
    names += choice.name;
  }
  return names;
}

template <class Value, size_t Count>
Result<> store_choice(Value& setting, const std::array<Choice<Value>, Count>& choices,
                      std::string_view text) {
  const auto found = std::ranges::find(choices, lower_case(text), &Choice<Value>::name);
  if (found == choices.end()) {
    return fail(EINVAL, "'{}' is not valid; the values are {}", text, names_of(choices));
  }
  setting = found->value;
  return {};
}

Result<> store_wire(Settings& settings, std::string_view text) {
  return store_choice(settings.wire, wires, lower_case(text) == "rocev2" ? "roce" : text);
}

Result<> store_udp_port(Settings& settings, std::string_view text) {
  const uint64_t port = count_from(text).value_or(0);
  if (port == 0 || port > UINT16_MAX) {
    return fail(EINVAL, "'{}' is not valid; use a port number from 1 to 65535", text);
  }
  settings.udp_port = static_cast<uint16_t>(port);
  return {};
}

Result<> store_number(std::optional<unsigned>& setting, unsigned least, unsigned most,
                      std::string_view text) {
  const auto number = count_from(text);
  if (!number || *number < least || *number > most) {
    return fail(EINVAL, "'{}' is not valid; use a number from {} to {}", text, least, most);
  }
  setting = static_cast<unsigned>(*number);
  return {};
}

Result<> store_timeout(Settings& settings, std::string_view text) {
  const auto time = duration_from(text, 1s);
  if (!time || *time < 100ms || *time > 1h) {
    return fail(EINVAL, "'{}' is not valid; use a time from 100 ms to 1 h, such as 30s or 2 min",
                text);
  }
  settings.iwarp_timeout = *time;
  return {};
}

Result<> store_interfaces(Settings& settings, std::string_view text) {
  std::vector<std::string> names;
  for (const std::string_view name : items_of(text)) {
    if (name.empty())
      return fail(EINVAL, "'{}' has an empty entry; use a list such as eth0,eth1", text);
    if (std::ranges::count(names, name) != 0) {
      return fail(EINVAL, "'{}' names {} twice; --devices gives several devices on one interface",
                  text, name);
    }
    if (names.size() == Settings::most_devices) {
      return fail(EINVAL, "the list names more than {} interfaces", Settings::most_devices);
    }
    names.emplace_back(name);
  }
  settings.interfaces = std::move(names);
  return {};
}

// The name becomes that of a file, and lists are split at ',' and ':'.
Result<> check_name(std::string_view text, std::string_view example) {
  const bool plain = lower_case(text).find_first_not_of(
                         "abcdefghijklmnopqrstuvwxyz0123456789_-.") == std::string::npos;
  if (plain && !text.empty() && text.size() <= longest_device_name && text.front() != '.')
    return {};
  return fail(EINVAL,
              "'{}' is not valid; use up to {} letters, digits, '_', '-' and '.', with no '.' "
              "first, such as {}",
              text, longest_device_name, example);
}

Result<> store_device_name(Settings& settings, std::string_view text) {
  if (auto checked = check_name(text, "mlx5_0"); !checked) return checked;
  settings.device_name = text;
  return {};
}

// Hexadecimal after 0x, or where a letter shows it, as in lspci's 15b3; else decimal.
Result<> store_id(uint32_t& setting, uint32_t largest, std::string_view text) {
  const std::string lower = lower_case(text);
  std::string_view digits = lower;
  const bool hexadecimal = digits.find_first_of("xabcdef") != std::string_view::npos;
  if (digits.starts_with("0x")) digits.remove_prefix(2);
  uint32_t id = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, id, hexadecimal ? 16 : 10);
  if (error != std::errc{} || stop != end || id > largest) {
    return fail(EINVAL, "'{}' is not valid; use a number from 0 to {:#x}, such as 713 or 0x02c9",
                text, largest);
  }
  setting = id;
  return {};
}

template <bool Settings::*Flag>
Result<> store_switch(Settings& settings, std::string_view text) {
  return store_choice(settings.*Flag, switches, text);
}

template <std::string Settings::*Path>
Result<> store_path(Settings& settings, std::string_view text) {
  settings.*Path = text;
  return {};
}

Result<> store_faults(Settings& settings, std::string_view text) {
  return FaultPlan::parse(text).map([&](FaultPlan plan) { settings.faults = std::move(plan); });
}

Result<> store_seed(Settings& settings, std::string_view text) {
  const auto seed = count_from(text);
  if (!seed) return fail(EINVAL, "'{}' is not valid; use a whole number, such as 7", text);
  settings.seed = *seed;
  return {};
}

constexpr auto options = std::to_array<SettingOption>({
    {"--wire", "FARWIRE_WIRE", "auto|shm|roce|iwarp", "How data travels (default: auto)",
     store_wire},
    {"--shm-tier", "FARWIRE_SHM_TIER", "auto|map|copy|ring",
     "How bytes reach another process's memory (default: auto)",
     [](Settings& settings, std::string_view text) {
       return store_choice(settings.shm_tier, tiers, text);
     }},
    {"--interface", "FARWIRE_INTERFACE", "NAME|ADDRESS,...",
     "The interface that a device's port follows, for each device (default: the default route's)",
     store_interfaces},
    {"--devices", "FARWIRE_DEVICES", "1..16",
     "How many devices to have on one interface (default: 1)",
     [](Settings& settings, std::string_view text) {
       return store_number(settings.devices, 1, Settings::most_devices, text);
     }},
    {"--udp-port", "FARWIRE_UDP_PORT", "NUMBER",
     "The UDP port of RoCEv2, the same on every host of a job (default: 4791)", store_udp_port},
    {"--link", "FARWIRE_LINK", "auto|infiniband|ethernet",
     "What the port looks like; ethernet suits routed networks (default: as the wire)",
     [](Settings& settings, std::string_view text) {
       return store_choice(settings.link, links, text);
     }},
    {"--iwarp-crc", "FARWIRE_IWARP_CRC", "on|off",
     "Whether iWARP asks for CRCs; they are used if either end does (default: on)",
     [](Settings& settings, std::string_view text) {
       return store_choice(settings.iwarp_crc, switches, text);
     }},
    {"--iwarp-mpa", "FARWIRE_IWARP_MPA", "p2p|2|1",
     "The MPA revision that iWARP connects with; p2p is 2 in peer-to-peer mode (default: p2p)",
     [](Settings& settings, std::string_view text) {
       return store_choice(settings.mpa, handshakes, text);
     }},
    {"--iwarp-timeout", "FARWIRE_IWARP_TIMEOUT", "TIME",
     "How long iWARP waits for a handshake, a receive or a silent host (default: 10s)",
     store_timeout},
    {"--progress-core", "FARWIRE_PROGRESS_CORE", "NUMBER",
     "The core of the thread that serves peers (default: the program's cores)",
     [](Settings& settings, std::string_view text) {
       return store_number(settings.progress.core, 0, CPU_SETSIZE - 1, text);
     }},
    {"--progress-priority", "FARWIRE_PROGRESS_PRIORITY", "1..99",
     "A real-time priority for that thread (default: the program's)",
     [](Settings& settings, std::string_view text) {
       return store_number(settings.progress.priority, 1, 99, text);
     }},
    {"--poll-policy", "FARWIRE_POLL_POLICY", "adaptive|off|ring|random",
     "Whether to spin and doze on guesses about the program (default: adaptive)",
     [](Settings& settings, std::string_view text) {
       return store_choice(settings.polling, pollings, text);
     }},
    {"--device-name", "FARWIRE_DEVICE_NAME", "NAME",
     "The first device's name; others count up (default: farwire0)", store_device_name},
    {"--vendor-id", "FARWIRE_VENDOR_ID", "NUMBER", "The device's vendor id (default: 0x026677)",
     [](Settings& settings, std::string_view text) {
       return store_id(settings.vendor_id, largest_vendor_id, text);
     }},
    {"--part-id", "FARWIRE_PART_ID", "NUMBER", "The device's part id (default: 0)",
     [](Settings& settings, std::string_view text) {
       return store_id(settings.part_id, UINT32_MAX, text);
     }},
    {"--keep-counters", "FARWIRE_KEEP_COUNTERS", "FOLDER",
     "Leave each process's counters in this folder, for farwire stat --from",
     store_path<&Settings::counter_folder>},
    {"--memlock", "FARWIRE_MEMLOCK", "SIZE",
     "The limit on locked memory that programs see, or unlimited",
     [](Settings& settings, std::string_view text) -> Result<> {
       settings.memlock = lower_case(text) == "unlimited" ? UINT64_MAX : size_from(text);
       if (!settings.memlock) return fail(EINVAL, "use unlimited, or a size such as 64M");
       return {};
     }},
    {"--verbose", "FARWIRE_VERBOSE", nullptr, "Also explain the failures that programs expect",
     store_switch<&Settings::verbose>},
    {"--quiet", "FARWIRE_QUIET", nullptr, "Print nothing from inside the program",
     store_switch<&Settings::quiet>},
    {"--check", "FARWIRE_CHECK", nullptr,
     "Report the bugs that adapters let pass; --check=all,-leak chooses which",
     [](Settings& settings, std::string_view text) {
       return rules_from(text, check_rule_names).map([&](uint32_t on) { settings.check = {on}; });
     }},
    {"--strict", "FARWIRE_STRICT", nullptr,
     "Be as unkind as an adapter may be; --strict=all,-poison chooses how",
     [](Settings& settings, std::string_view text) {
       return rules_from(text, strict_rule_names).map([&](uint32_t on) { settings.strict = {on}; });
     }},
    {"--suppressions", "FARWIRE_SUPPRESSIONS", "FILE", "Leave out the findings that it lists",
     store_path<&Settings::suppressions>},
    {"--sanitizers", "FARWIRE_SANITIZERS", "on|off",
     "Whether to show requests to AddressSanitizer and Valgrind (default: on)",
     store_switch<&Settings::serves_sanitizers>},
    {"--fabric", "FARWIRE_FABRIC", "FOLDER", "Join a network that farwire fault can break",
     store_path<&Settings::fabric>},
    {"--node", "FARWIRE_NODE", "NAME", "The node of that fabric to run on",
     [](Settings& settings, std::string_view text) {
       return check_node_name(text).map([&] { settings.node = text; });
     }},
    {"--fault", "FARWIRE_FAULT", "SPEC", "Cause faults, as in loss=2%,qp-error=100", store_faults},
    {"--seed", "FARWIRE_SEED", "NUMBER", "For --fault and --poll-policy random (default: 1)",
     store_seed},
    {"--capture", "FARWIRE_CAPTURE", "FILE", "Record the traffic for Wireshark",
     store_path<&Settings::capture>},
    {"--trace", "FARWIRE_TRACE", "FILE", "Record each call and completion; for Perfetto if .json",
     store_path<&Settings::trace>},
    {"--trace-data", "FARWIRE_TRACE_DATA", "on|off",
     "Whether the trace has posts and completions (default: on)",
     store_switch<&Settings::traces_data>},
});

}  // namespace

Result<> SettingOption::apply(Settings& settings, std::string_view text,
                              std::string_view source) const {
  const std::string_view value = trimmed(text);
  if (value.empty()) return {};
  const auto stored = store(settings, value);
  if (!stored) return fail(stored.error().code, "{}: {}", source, stored.error().cause);
  return {};
}

std::span<const SettingOption> setting_options() { return options; }

Result<Settings> Settings::from_environment() {
  Settings settings;
  for (const SettingOption& option : options) {
    const char* text = std::getenv(option.variable);
    if (text == nullptr) continue;
    if (auto applied = option.apply(settings, text, option.variable); !applied) {
      return pass_on(applied);
    }
  }
  if (const char* journal = std::getenv(journal_variable)) settings.journal = journal;
  return settings;
}

Result<unsigned> Settings::device_count() const {
  const auto listed = static_cast<unsigned>(interfaces.size());
  const unsigned count = devices.value_or(std::max(listed, 1U));
  if (listed > 1 && count != listed) {
    return fail(EINVAL, "--devices is {}, but --interface names {}, each of which has one device",
                count, listed);
  }
  if (name_of_device(count - 1).size() > longest_device_name) {
    return fail(EINVAL, "--device-name has no room for the numbers of {} devices", count);
  }
  return count;
}

// A name that ends in a number counts up from that. Any other gets one, if there are several.
std::string Settings::name_of_device(unsigned index) const {
  if (devices.value_or(interfaces.size()) <= 1) return device_name;
  constexpr size_t most_digits = 9;
  const size_t digits =
      std::min(device_name.size() - (device_name.find_last_not_of("0123456789") + 1), most_digits);
  const std::string_view stem(device_name.data(), device_name.size() - digits);
  const uint64_t first = count_from(device_name.substr(stem.size())).value_or(0);
  return fmt::format("{}{:0{}}", stem, first + index, std::max<size_t>(digits, 1));
}

Result<> check_node_name(std::string_view name) {
  if (name.starts_with('-')) return fail(EINVAL, "'{}' is not valid; it begins with '-'", name);
  return check_name(name, "server-1");
}

Result<bool> switch_from(std::string_view text) {
  bool value = false;
  return store_choice(value, switches, text).map([&] { return value; });
}

std::string_view name_of(Wire wire) {
  return std::ranges::find(wires, wire, &Choice<Wire>::value)->name;
}

std::string_view name_of(ShmTier tier) {
  return std::ranges::find(tiers, tier, &Choice<ShmTier>::value)->name;
}

}  // namespace farwire
