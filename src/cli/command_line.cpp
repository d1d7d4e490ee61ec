#include "cli/command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "cli/environment.hpp"
#include "cli/gateway/options.hpp"
#include "cli/ranks.hpp"
#include "util/text.hpp"

namespace farwire::cli {
namespace {

struct Subcommand {
  const char* name;
  Action action;
  const char* help;
};

constexpr auto subcommands = std::to_array<Subcommand>({
    {"run", Action::run, "Run a command with the device: farwire run [OPTIONS] -- COMMAND..."},
    {"env", Action::env, "Print shell exports to the same effect: eval \"$(farwire env)\""},
    {"doctor", Action::doctor,
     "Say what this machine or the path to another allows, and how to mend it"},
    {"stat", Action::stat, "Show the counters of the processes that have the device open"},
    {"fault", Action::fault,
     "Break or heal a fabric: farwire fault --fabric FOLDER partition a b,c"},
    {"bench", Action::bench, "Measure each wire beside TCP, on this host or between two"},
    {"nfs-gateway", Action::gateway, "Serve NFS over RDMA, in front of a server that speaks TCP"},
    {"lnet-router", Action::router, "Route Lustre's network between RDMA and TCP"},
    {"lnet-ping", Action::ping, "Ask a node of Lustre's network for its NIDs and their states"},
});

bool takes_value(std::string_view argument) {
  if (argument == "--error-exitcode" || argument == "--report" || argument == "-n" ||
      argument == "--ranks")
    return true;
  return std::ranges::any_of(setting_options(), [&](const SettingOption& setting) {
    return argument == setting.option && setting.value_name != nullptr;
  });
}

struct Parts {
  std::span<char*> ours;
  std::span<char*> command;
};

// The parser never sees the command of `run`: it would take "[a,b]" for a list, for one.
Parts split_off_command(std::span<char*> arguments) {
  if (arguments.size() < 2 || std::string_view(arguments[1]) != "run") return {arguments, {}};
  for (size_t index = 2; index < arguments.size(); ++index) {
    const std::string_view argument = arguments[index];
    if (argument == "--") return {arguments.first(index), arguments.subspan(index + 1)};
    if (!argument.starts_with('-')) return {arguments.first(index), arguments.subspan(index)};
    const bool value_follows = index + 1 < arguments.size() && arguments[index + 1][0] != '-';
    if (takes_value(argument) && value_follows) ++index;
  }
  return {arguments, {}};
}

// In `--check leak -- program` the word is meant as the option's value, unless it names a command.
Result<> refuse_detached_value(const Parts& parts) {
  if (parts.command.size() < 2 || parts.command[1][0] != '-') return {};
  const std::string_view option = parts.ours.back();
  const std::string_view word = parts.command[0];
  const auto is_end_of_options = [](std::string_view next) { return next == "--"; };
  const bool may_have_value = option == "--check" || option == "--strict" ||
                              option == "--require-traffic" || option == "--gen-suppressions";
  if (!may_have_value || parts.ours.data() + parts.ours.size() != parts.command.data() ||
      std::ranges::none_of(parts.command, is_end_of_options) || find_on_path(word) ||
      access(parts.command[0], X_OK) == 0) {
    return {};
  }
  return fail(EINVAL, "write {}={}, since the value of that option may be left out", option, word);
}

CLI::Option* add_option(CLI::App& command, const char* name, const char* variable,
                        const char* value_name, const char* help) {
  const std::string text = fmt::format("{} [{}]", help, variable);
  if (value_name == nullptr) return command.add_flag(name, text)->take_last();
  return command.add_option(name, CLI::callback_t{}, text)->type_name(value_name)->take_last();
}

void add_settings(CLI::App& command) {
  for (const SettingOption& setting : setting_options()) {
    add_option(command, setting.option, setting.variable, setting.value_name, setting.help);
  }
}

std::span<const gateway::Option> gateway_options(Action action) {
  switch (action) {
    case Action::gateway: return gateway::nfs_options;
    case Action::router: return gateway::router_options;
    case Action::ping: return gateway::ping_options;
    default: return {};
  }
}

void add_gateway_options(CLI::App& command, Action action, Request& request) {
  for (const gateway::Option& option : gateway_options(action)) {
    add_option(command, option.name, option.variable, option.value_name, option.help)->take_all();
  }
  if (action != Action::ping) return;
  command.add_option("NID", request.peer, "Such as 192.0.2.2@o2ib")->required();
  command.add_flag("--json", request.json, "Print JSON");
}

void gather_gateway_options(const CLI::App& command, Request& request) {
  for (const gateway::Option& option : gateway_options(request.action)) {
    const std::vector<std::string>& given = command.get_option(option.name)->results();
    if (given.empty()) continue;
    request.options.push_back(
        {option.variable, option.adds_up ? fmt::to_string(fmt::join(given, ",")) : given.back()});
  }
  // Whoever names a wire means farwire's own, even on a machine that has an adapter.
  if (request.settings.wire != Wire::automatic) {
    request.options.push_back({"FARWIRE_PROVIDER", "builtin"});
  }
}

void add_path_test(CLI::App& doctor, Request& request) {
  constexpr unsigned one_day = 24 * 60 * 60;
  CLI::Option* listen = doctor.add_flag("--listen", request.listen,
                                        "Wait for another host to test its path to this one");
  doctor.add_option("--peer", request.peer, "Test the path to a host that runs --listen")
      ->type_name("HOST")
      ->excludes(listen);
  doctor
      .add_option("--wait", request.wait_seconds,
                  "When to give up (default: 300 for --listen, 3 for --peer)")
      ->type_name("SECONDS")
      ->check(CLI::Range(1U, one_day).description(""));
}

Result<> check_path_test(const CLI::App& doctor, const Request& request) {
  if (doctor.count("--peer") != 0 && request.peer.value_or("").empty()) {
    return fail(EINVAL, "--peer needs the name or the address of a host");
  }
  if (request.wait_seconds && !request.listen && !request.peer) {
    return fail(EINVAL, "--wait needs --listen or --peer");
  }
  return {};
}

void add_bench_options(CLI::App& bench, Request& request) {
  CLI::Option* listen =
      bench.add_option("--listen", request.listen_address, "Serve one --connect (port: 7471)")
          ->type_name("[ADDRESS][:PORT]")
          ->expected(0, 1);
  bench.add_option("--connect", request.peer, "Measure the way to a host that runs --listen")
      ->type_name("HOST[:PORT]")
      ->excludes(listen);
  bench.add_option("--seconds", request.trial_seconds, "The length of each trial (default: 0.5)")
      ->type_name("0.01..30");
  bench.add_flag("--json", request.json, "Print JSON");
}

Result<> check_bench(const CLI::App& bench, Request& request) {
  request.listen = bench.count("--listen") != 0;
  if (bench.count("--connect") != 0 && request.peer.value_or("").empty()) {
    return fail(EINVAL, "--connect needs the name or the address of a host");
  }
  if (!(request.trial_seconds >= 0.01 && request.trial_seconds <= 30)) {
    return fail(EINVAL, "--seconds is from 0.01 to 30");
  }
  return {};
}

void add_supervision(CLI::App& run) {
  run.add_option("--error-exitcode",
                 "Exit with this if farwire finds an error [FARWIRE_ERROR_EXITCODE]")
      ->type_name("N");
  run.add_option("--report",
                 "Write the findings as JSON, or as JUnit's XML if .xml [FARWIRE_REPORT]")
      ->type_name("FILE");
  run.add_flag("--require-traffic")
      ->description(
          "Fail without RDMA traffic; =10M:fio says how much and whose [FARWIRE_REQUIRE_TRAFFIC]");
  run.add_flag("--gen-suppressions")
      ->description(
          "Print a suppression for each error; =FILE adds them there [FARWIRE_GEN_SUPPRESSIONS]");
}

// The variables are for this launcher alone, so it takes them out of the environment.
Result<> gather_supervision(const CLI::App& run, Supervision& supervision) {
  const auto given = [&](const char* option, const char* variable) {
    const char* inherited = std::getenv(variable);
    const CLI::Option& typed = *run.get_option(option);
    const std::string text(trimmed(!typed.empty()         ? typed.results().back().c_str()
                                   : inherited != nullptr ? inherited
                                                          : ""));
    unsetenv(variable);
    return text.empty() ? std::nullopt : std::optional(text);
  };
  supervision.report = given("--report", "FARWIRE_REPORT");
  if (const auto text = given("--error-exitcode", "FARWIRE_ERROR_EXITCODE")) {
    const uint64_t status = count_from(*text).value_or(0);
    if (status == 0 || status > 255) {
      return fail(EINVAL, "--error-exitcode: '{}' is not valid; use a number from 1 to 255", *text);
    }
    supervision.error_status = static_cast<int>(status);
  }
  auto demands =
      TrafficDemand::parse(given("--require-traffic", "FARWIRE_REQUIRE_TRAFFIC").value_or("0"));
  if (!demands) return fail(EINVAL, "--require-traffic: {}", demands.error().cause);
  supervision.demands = std::move(*demands);
  const std::string wanted = given("--gen-suppressions", "FARWIRE_GEN_SUPPRESSIONS").value_or("0");
  const auto is_on = switch_from(wanted);
  if (is_on.value_or(true)) supervision.new_suppressions = is_on ? "" : wanted;
  return {};
}

Result<> gather_ranks(const CLI::App& run, Request& request) {
  const CLI::Option& option = *run.get_option("--ranks");
  if (option.empty()) return {};
  const std::string_view text = trimmed(option.results().back());
  const uint64_t count = count_from(text).value_or(0);
  if (count == 0 || count > most_ranks) {
    return fail(EINVAL, "-n: '{}' is not valid; use a number from 1 to {}", text, most_ranks);
  }
  request.ranks = static_cast<unsigned>(count);
  return {};
}

void add_fault_options(CLI::App& fault) {
  add_option(fault, "--fabric", "FARWIRE_FABRIC", "FOLDER", "The fabric");
  fault.footer(
      "Commands:\n"
      "  partition a b,c [--one-way]   Cut sides apart. A node alone is cut off from all\n"
      "  set b delay=5ms,loss=1%       Also duplicate, reorder and corrupt; or none\n"
      "  port-down a[:farwire1]        And port-up\n"
      "  heal [a]                      End all faults, or those of a node\n"
      "  show");
}

// Its words are the fabric's to judge.
Result<> gather_fault(const CLI::App& fault, Request& request) {
  const std::vector<std::string>& given = fault.get_option("--fabric")->results();
  const char* inherited = std::getenv("FARWIRE_FABRIC");
  request.settings.fabric = trimmed(!given.empty()         ? given.back().c_str()
                                    : inherited != nullptr ? inherited
                                                           : "");
  request.fault = fmt::to_string(fmt::join(fault.remaining(), " "));
  if (!request.settings.fabric.empty() && !request.fault.empty()) return {};
  return fail(EINVAL,
              "'fault' needs a fabric and a command, as in 'farwire fault --fabric net show'");
}

void add_views(CLI::App& stat, Request& request) {
  stat.add_option("--process", request.process_filter,
                  "Show only this process, or those whose name fits")
      ->type_name("PID|GLOB");
  stat.add_option("--node", request.node_filter, "Show only the processes of this node of a fabric")
      ->type_name("NAME");
  stat.add_flag("--detail", request.has_detail, "Show regions and each QP too");
  CLI::Option* watch = stat.add_option("--watch", "Repeat, with rates (default: every second)")
                           ->type_name("[TIME]")
                           ->expected(0, 1);
  stat.add_option("--count", request.watch_count, "Stop after this many readings")
      ->type_name("N")
      ->check(CLI::PositiveNumber.description(""))
      ->needs(watch);
}

Result<> gather_views(const CLI::App& stat, Request& request) {
  const CLI::Option& watch = *stat.get_option("--watch");
  if (watch.empty()) return {};
  const std::string_view text = trimmed(watch.results().back());
  request.watch_interval = text.empty() ? 1s : duration_from(text, 1s).value_or(0s);
  if (request.watch_interval >= 10ms) return {};
  return fail(EINVAL, "--watch: '{}' is not valid; use a time from 10 ms up, such as 2s", text);
}

void describe(CLI::App& app, Request& request) {
  app.set_version_flag("--version", "farwire " FARWIRE_VERSION, "Print the version and exit");
  app.allow_extras();
  app.require_subcommand(0, 1);
  app.footer("Each command has its own --help.");
  for (const Subcommand& subcommand : subcommands) {
    CLI::App& command = *app.add_subcommand(subcommand.name, subcommand.help);
    if (subcommand.action == Action::stat) {
      command.add_flag("--json", request.json, "Print JSON");
      command.add_option("--from", request.counter_folder, "Show what --keep-counters left there")
          ->type_name("FOLDER");
      add_views(command, request);
      command.footer("");
    } else if (subcommand.action == Action::fault) {
      add_fault_options(command);
    } else {
      if (subcommand.action == Action::doctor) add_path_test(command, request);
      if (subcommand.action == Action::bench) add_bench_options(command, request);
      add_gateway_options(command, subcommand.action, request);
      if (subcommand.action == Action::run) {
        command
            .add_option("-n,--ranks", "Start so many copies on this host, as the ranks of a group")
            ->type_name("N")
            ->take_last();
        add_supervision(command);
      }
      add_settings(command);
      command.footer("An option wins over its variable.");
    }
  }
}

Result<> refuse_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining();
  if (extras.empty()) return {};
  std::vector<std::string> valid;
  for (const CLI::App* command : app.get_subcommands({})) valid.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) valid.push_back(option->get_name());
  return fail(EINVAL, "'{}' is not something that '{}' takes; it takes {}", extras.front(),
              app.get_name(), fmt::join(valid, ", "));
}

// A variable that an option overrides is not even checked.
Result<> gather_settings(const CLI::App& command, Request& request) {
  for (const SettingOption& setting : setting_options()) {
    const CLI::Option& option = *command.get_option(setting.option);
    Result<> applied;
    if (!option.empty()) {
      request.options.push_back({setting.variable, option.results().back()});
      applied = setting.apply(request.settings, option.results().back(), setting.option);
    } else if (const char* text = std::getenv(setting.variable)) {
      applied = setting.apply(request.settings, text, setting.variable);
    }
    if (!applied) return applied;
  }
  return {};
}

}  // namespace

Result<Request> parse_command_line(std::span<char*> arguments) {
  const Parts parts = split_off_command(arguments);
  if (auto checked = refuse_detached_value(parts); !checked) return pass_on(checked);
  Request request{.command = parts.command};
  CLI::App app("farwire: RDMA for any Linux machine", "farwire");
  describe(app, request);
  try {
    app.parse(static_cast<int>(parts.ours.size()), parts.ours.data());
  } catch (const CLI::CallForVersion&) {
    return Request{.text = fmt::format("{}\n", app.version())};
  } catch (const CLI::CallForHelp&) {
    return Request{.text = app.help()};
  } catch (const CLI::ParseError& error) {
    return fail(EINVAL, "{}", error.what());
  }
  if (auto checked = refuse_extras(app); !checked) return pass_on(checked);

  const auto* chosen = std::ranges::find_if(
      subcommands, [&](const Subcommand& it) { return app.got_subcommand(it.name); });
  if (chosen == subcommands.end()) {
    return fail(EINVAL,
                "say what to do, as in 'farwire run -- ibv_devinfo'; --help lists the rest");
  }
  const CLI::App& command = *app.get_subcommand(chosen->name);
  request.action = chosen->action;
  if (request.action == Action::fault)
    return gather_fault(command, request).map([&] { return request; });
  if (auto checked = refuse_extras(command); !checked) return pass_on(checked);
  if (request.action == Action::stat) {
    return gather_views(command, request).map([&] { return request; });
  }
  if (request.action == Action::run) {
    if (auto gathered = gather_supervision(command, request.supervision); !gathered)
      return pass_on(gathered);
    if (auto gathered = gather_ranks(command, request); !gathered) return pass_on(gathered);
  }

  if (auto gathered = gather_settings(command, request); !gathered) return pass_on(gathered);
  if (request.action == Action::doctor) {
    if (auto checked = check_path_test(command, request); !checked) return pass_on(checked);
  }
  if (request.action == Action::bench) {
    if (auto checked = check_bench(command, request); !checked) return pass_on(checked);
  }
  if (!gateway_options(request.action).empty()) gather_gateway_options(command, request);
  if (request.action == Action::run && request.command.empty()) {
    return fail(EINVAL, "'run' needs a command, as in 'farwire run -- ibv_devinfo'");
  }
  return request;
}

}  // namespace farwire::cli
