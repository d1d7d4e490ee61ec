#include "cli/fault_command.hpp"

#include <algorithm>

#include "fabric/folder.hpp"

namespace farwire::cli {
namespace {

Status show_fabric(const fabric::Folder& folder) {
  const auto plan = folder.plan();
  if (!plan) return complain(plan.error(), failure);
  const std::vector<fabric::Member> members = folder.members();
  std::string text;
  for (const auto& entry : folder.nodes()) {
    const auto processes = std::ranges::count_if(members, [&](const fabric::Member& member) {
      return !member.has_ended && member.end.node == entry.first && member.device_index == 0;
    });
    text += fmt::format("node {}: {} process{};", printable(entry.first), processes,
                        processes == 1 ? "" : "es");
    for (const std::string& device : entry.second.devices) text += ' ' + printable(device);
    text += '\n';
  }
  return print(text + (plan->is_empty() ? "no faults\n" : plan->text()));
}

}  // namespace

Status run_fault_command(const Request& request) {
  const auto folder = fabric::Folder::open(request.settings.fabric);
  if (!folder) return complain(folder.error(), bad_usage);
  if (keyword(trimmed(request.fault)) == "show") return show_fabric(*folder);
  const auto changed = folder->change_plan(
      [&](fabric::Plan& plan) { return plan.apply(request.fault, folder->nodes()); });
  if (changed) return success;
  const int code = changed.error().code;
  return complain(changed.error(), code == EINVAL || code == ENOENT ? bad_usage : failure);
}

}  // namespace farwire::cli
