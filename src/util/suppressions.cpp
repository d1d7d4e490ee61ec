#include "util/suppressions.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "util/descriptor.hpp"
#include "util/text.hpp"

namespace farwire {
namespace {

constexpr off_t largest_suppressions = 1 << 20;
constexpr auto finding_kinds = std::to_array<std::string_view>(
    {"buffer-changed", "call", "completion", "cq-overrun", "deregistered", "drop", "fault", "leak",
     "never-signalled", "overlapping-receives", "path-mtu", "peer-request", "rnr-stall",
     "termination", "unacknowledged-event", "unmapped"});

// Windows' editors mark what they save as UTF-16, and often UTF-8 too.
Result<std::string> as_utf8(std::string bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return bytes.substr(3);
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  std::string text(2 * bytes.size(), '\0');
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return fail_errno("cannot read UTF-16");
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  if (left != 0) return fail(EILSEQ, "its UTF-16 is damaged");
  return text.substr(0, text.size() - room);
}

}  // namespace

Suppression Suppression::of(std::string_view kind, std::string_view place) {
  Suppression made{std::string(kind), std::string(place)};
  const auto is_special = [](char letter) {
    return letter <= ' ' || letter > '~' ||
           std::string_view("#*[\\").find(letter) != std::string_view::npos;
  };
  std::ranges::replace_if(made.glob, is_special, '?');
  return made;
}

bool Suppression::covers(std::string_view kind_found, std::span<const std::string> places) const {
  const auto fits = [&](const std::string& place) {
    return fnmatch(glob.c_str(), place.c_str(), 0) == 0;
  };
  return (kind == "*" || kind == kind_found) && (glob.empty() || std::ranges::any_of(places, fits));
}

std::string_view bare_function_name(std::string_view name) {
  constexpr std::string_view anonymous = "(anonymous namespace)";
  int depth = 0;  // Within a template's arguments.
  for (size_t at = 0; at < name.size(); ++at) {
    if (name.substr(at).starts_with(anonymous)) {
      at += anonymous.size() - 1;
    } else if (name.substr(0, at).ends_with("operator") && name.substr(at).starts_with("()")) {
      ++at;
    } else if (name.substr(0, at).ends_with("operator") && name[at] != '(') {
      at = std::max(at + 1, std::min(name.find_first_not_of("<=>-", at), name.size())) - 1;
    } else if (name[at] == '<' || name[at] == '>') {
      depth += name[at] == '<' ? 1 : -1;
    } else if (depth == 0 && (name[at] == '(' || name[at] == '.')) {
      return name.substr(0, at);
    }
  }
  return name;
}

Result<std::vector<Suppression>> parse_suppressions(std::string_view bytes) {
  auto text = as_utf8(std::string(bytes));
  if (!text) return pass_on(text);
  std::vector<Suppression> found;
  size_t number = 1;
  for (std::string_view rest = *text; !rest.empty(); ++number) {
    const std::string_view whole = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(whole.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
    const std::string_view line = trimmed(whole.substr(0, whole.find('#')));
    if (line.empty()) continue;
    const std::string_view first = line.substr(0, line.find_first_of(" \t"));
    std::string kind = keyword(first);
    if (kind != "*" && std::ranges::count(finding_kinds, kind) == 0) {
      return fail(EINVAL, "line {}: '{}' is no kind of finding; the kinds are {}", number,
                  first.substr(0, 60), fmt::join(finding_kinds, ", "));
    }
    found.push_back({std::move(kind), std::string(trimmed(line.substr(first.size()))), number});
  }
  return found;
}

Result<std::vector<Suppression>> read_suppressions(const std::string& path) {
  const std::string action = fmt::format("cannot read the suppressions in '{}'", path);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return fail_errno(action);
  if (S_ISFIFO(status.st_mode))
    return fail(EINVAL, "{}: each process reads them, so a pipe will not do", action);
  if (status.st_size > largest_suppressions) return fail(EFBIG, "{}: the limit is 1 MiB", action);
  std::string bytes(status.st_size, '\0');
  const ssize_t size = read(file.get(), bytes.data(), bytes.size());
  if (size < 0) return fail_errno(action);
  auto parsed = parse_suppressions(std::string_view(bytes).substr(0, size));
  if (!parsed) return fail(EINVAL, "{}: {}", path, parsed.error().cause);
  return parsed;
}

}  // namespace farwire
