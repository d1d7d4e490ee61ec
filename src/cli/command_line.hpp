#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/supervisor.hpp"
#include "settings/settings.hpp"
#include "util/error.hpp"

namespace farwire::cli {

enum class Action { print, run, env, doctor, stat, fault, bench, gateway, router, ping };

struct Variable {
  std::string name;
  std::string value;
};

// What the user asked for.
struct Request {
  Action action = Action::print;
  std::string text;               // For `print`: the help or the version.
  Settings settings;              // From the options, and from the variables that none overrides.
  std::vector<Variable> options;  // The options given, as the variables that pass them on.
  std::span<char*> command;       // For `run`: the tail of the arguments.
  std::optional<unsigned> ranks;  // For `run`: how many copies of it.
  bool json = false;
  Supervision supervision;
  // For `stat`.
  std::optional<std::string> counter_folder;
  std::string process_filter;
  std::string node_filter;
  bool has_detail = false;
  std::optional<Duration> watch_interval;
  std::optional<uint64_t> watch_count;
  // For `fault`: its words.
  std::string fault;
  // For `doctor`: one end of a test of the path between two hosts.
  bool listen = false;
  std::optional<std::string> peer;
  std::optional<unsigned> wait_seconds;
  // For `bench`, which also uses `listen` and `peer`. `lnet-ping` uses `peer` alone.
  std::string listen_address;
  double trial_seconds = 0.5;
};

Result<Request> parse_command_line(std::span<char*> arguments);

}  // namespace farwire::cli
