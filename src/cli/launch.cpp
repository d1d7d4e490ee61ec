#include "cli/launch.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cli/command_check.hpp"
#include "cli/environment.hpp"
#include "cli/ranks.hpp"
#include "fabric/folder.hpp"
#include "host/port_identity.hpp"
#include "wire/pcap.hpp"

namespace farwire::cli {
namespace {

constexpr const char* counter_variable = "FARWIRE_KEEP_COUNTERS";

// Better to hear of a mistyped interface now than from a program that finds no device.
Result<> check_interface(const Settings& settings) {
  if (settings.interfaces.empty()) return settings.device_count().map([](unsigned /*count*/) {});
  auto identity = host::PortIdentity::read(settings);
  if (!identity) return pass_on(identity);
  return {};
}

// Programs change their working folder, so they get an absolute path.
Result<Variable> prepare_counter_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const auto path = error ? std::filesystem::path() : std::filesystem::canonical(folder, error);
  if (!error && access(path.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error)
    return fail(error.value(), "cannot keep counters in '{}': {}", folder, error.message());
  return Variable{counter_variable, path};
}

std::string absolute(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored);
}

// Whether the path leads to our standard output or error, which is then made to append, so that the
// program's writes and ours do not land on each other.
bool shares_output(const std::string& path) {
  bool is_shared = false;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat named {
    }, opened{};
    if (stat(path.c_str(), &named) != 0 || fstat(fd, &opened) != 0) continue;
    if (named.st_dev != opened.st_dev || named.st_ino != opened.st_ino) continue;
    is_shared = fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_APPEND) == 0;
  }
  return is_shared;
}

// A capture or a trace that cannot be written is no reason not to run. An outer launcher may have
// begun it.
Variable prepare_record(const Request& request, const char* name, const std::string& given,
                        std::string_view what, std::span<const std::byte> header) {
  std::error_code error;
  const std::string path = absolute(given);
  const bool is_asked_for = std::ranges::count(request.options, name, &Variable::name) != 0;
  if (!is_asked_for && std::filesystem::exists(path, error)) return {name, path};
  const mode_t mask = umask(077);  // It holds the program's data or keys.
  const bool is_shared = shares_output(path);
  std::ofstream file(path, is_shared ? std::ios::app : std::ios::out);
  umask(mask);
  if (file && !is_shared && std::filesystem::is_regular_file(path, error))
    chmod(path.c_str(), 0600);
  if (file.write(reinterpret_cast<const char*>(header.data()), std::ssize(header)).flush())
    return {name, path};
  const std::string action =
      fmt::format("running without a {}, since '{}' cannot be written", what, path);
  complain(fail_errno(action).value(), success);
  return {name, ""};
}

Result<> check_faults(const Settings& settings) {
  const bool has_packets =
      settings.wire == Wire::roce || (!settings.fabric.empty() && settings.wire != Wire::iwarp);
  if (!settings.faults.touches_packets() || has_packets) return {};
  if (settings.wire != Wire::automatic) {
    return fail(EINVAL,
                "--fault: --wire {} has no packets to lose, delay or damage; use --wire roce",
                name_of(settings.wire));
  }
  if (!settings.quiet) {
    complain(
        {EINVAL,
         "--fault: only packets between hosts are lost, delayed or damaged; for traffic within "
         "this one, use --wire roce or --fabric"},
        success);
  }
  return {};
}

Status execute(std::span<char*> command, const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    if (setenv(variable.name.c_str(), variable.value.c_str(), 1) != 0) {
      return complain(fail_errno("cannot set the environment").value(), failure);
    }
  }
  const std::string_view name = command.front();
  const std::string action = fmt::format("cannot run '{}'", name);
  execvp(command.front(), command.data());
  const SystemError error = fail_errno(action).value();
  // EACCES may mean no more than that some folder on PATH is closed to this user.
  const bool searched = name.find('/') == std::string_view::npos;
  if (searched && (error.code == ENOENT || error.code == EACCES) && !find_on_path(name)) {
    return complain({ENOENT, action + ": command not found"}, not_found);
  }
  return complain(error, error.code == ENOENT ? not_found : cannot_execute);
}

// The variables that pass the options on. Their files and folders are made ready.
Result<std::vector<Variable>> prepare_options(const Request& request) {
  if (auto checked = check_interface(request.settings); !checked) return pass_on(checked);
  std::vector<Variable> variables = request.options;
  const auto replace = [&](const Variable& variable) {
    std::erase_if(variables, [&](const Variable& given) { return given.name == variable.name; });
    variables.push_back(variable);
  };
  const Settings& settings = request.settings;
  if (!settings.fabric.empty() || !settings.node.empty()) {
    if (auto joined = fabric::Folder::join(settings); !joined) return pass_on(joined);
    replace({"FARWIRE_FABRIC", absolute(settings.fabric)});
  }
  if (!settings.suppressions.empty())
    replace({"FARWIRE_SUPPRESSIONS", absolute(settings.suppressions)});
  if (!settings.capture.empty()) {
    const wire::PcapHeader header;
    replace(prepare_record(request, "FARWIRE_CAPTURE", settings.capture, "capture",
                           std::as_bytes(std::span(&header, 1))));
  }
  if (!settings.trace.empty()) {
    const std::string_view header = lower_case(settings.trace).ends_with(".json") ? "[\n" : "";
    const std::string path = settings.trace == "-" ? "/dev/stderr" : settings.trace;
    replace(
        prepare_record(request, "FARWIRE_TRACE", path, "trace", std::as_bytes(std::span(header))));
  }
  if (!request.settings.counter_folder.empty()) {
    auto prepared = prepare_counter_folder(request.settings.counter_folder);
    if (!prepared) return pass_on(prepared);
    replace(*prepared);
  }
  return variables;
}

}  // namespace

Status launch(const Request& request) {
  const std::string& known = request.settings.suppressions;
  const auto suppressions = known.empty() ? std::vector<Suppression>() : read_suppressions(known);
  if (!suppressions) return complain(suppressions.error(), bad_usage);
  const auto options =
      check_faults(request.settings).and_then([&] { return prepare_options(request); });
  if (!options) return complain(options.error(), bad_usage);
  const auto folder = find_libraries();
  if (!folder) return complain(folder.error(), failure);
  std::vector<Variable> variables = loader_variables(*folder);
  variables.insert(variables.end(), options->begin(), options->end());
  if (request.action == Action::run && !request.settings.quiet) {
    warn_if_out_of_reach(request.command.front());
  }
  const auto run = [&] {
    const auto run_one = [&] { return execute(request.command, variables); };
    return request.ranks ? run_ranks(*request.ranks, run_one) : run_one();
  };
  if (request.supervision.is_wanted()) {
    const auto kept = std::ranges::find(variables, counter_variable, &Variable::name);
    const auto status = supervise(request.supervision, kept != variables.end() ? kept->value : "",
                                  *suppressions, run);
    return status ? static_cast<Status>(*status) : complain(status.error(), bad_usage);
  }
  if (request.action == Action::run) return run();

  std::string script;
  for (const Variable& variable : variables) script += shell_export(variable);
  return print(script);
}

Status start_helper(const Request& request, std::vector<std::string> words) {
  const auto options = prepare_options(request);
  if (!options) return complain(options.error(), bad_usage);
  const auto folder = find_libraries();
  if (!folder) return complain(folder.error(), failure);
  words.front().insert(0, *folder + "/");
  std::vector<char*> command;
  for (std::string& word : words) command.push_back(word.data());
  command.push_back(nullptr);
  return execute(command, *options);
}

}  // namespace farwire::cli
