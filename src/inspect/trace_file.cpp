#include "inspect/trace_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "util/cancellation.hpp"
#include "util/descriptor.hpp"
#include "util/log.hpp"

// Perfetto reads Chrome's JSON array, whose closing bracket may be missing.
namespace farwire::inspect {
namespace {

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result + '"';
}

}  // namespace

TraceFile::Microseconds TraceFile::now() {
  return std::chrono::system_clock::now().time_since_epoch() / 1us;
}

const TraceFile* TraceFile::get() {
  static const TraceFile* const file = []() -> const TraceFile* {
    const KeptErrno kept;
    const auto settings = Settings::from_environment();
    return settings && !settings->trace.empty() ? new TraceFile(*settings) : nullptr;
  }();
  return file;
}

TraceFile::TraceFile(const Settings& settings)
    : path_(settings.trace),
      is_json_(lower_case(path_).ends_with(".json")),
      has_data_path_(settings.traces_data) {}

void TraceFile::add_call(std::string_view name, Microseconds start, std::string_view arguments,
                         std::string_view outcome) const {
  const Microseconds took = now() - start;
  if (is_json_) {
    return add_object(name, start,
                      fmt::format(R"("ph":"X","dur":{},"args":{{"arguments":{},"result":{}}})",
                                  took, quoted(arguments), quoted(outcome)));
  }
  add_line(start, fmt::format("{}({}){}{} <{} us>", name, arguments, outcome.empty() ? "" : " = ",
                              outcome, took));
}

void TraceFile::add_event(std::string_view name, std::string_view details) const {
  if (!is_json_) return add_line(now(), fmt::format("{} {}", name, details));
  add_object(name, now(),
             fmt::format(R"("ph":"i","s":"t","args":{{"details":{}}})", quoted(details)));
}

void TraceFile::add_span(Edge edge, std::string_view name, std::string_view id,
                         std::string_view details) const {
  if (!is_json_) return;
  add_object(name, now(),
             fmt::format(R"("ph":"{}","cat":"request","id":"{}.{}","args":{{"{}":{}}})",
                         static_cast<char>(edge), getpid(), id,
                         edge == Edge::begin ? "request" : "status", quoted(details)));
}

void TraceFile::add_line(Microseconds time, std::string_view text) const {
  append(fmt::format("{}.{:06} {}[{}/{}] {}\n", time / 1'000'000, time % 1'000'000,
                     printable(program_invocation_short_name), getpid(), syscall(SYS_gettid),
                     printable(text)));
}

void TraceFile::add_object(std::string_view name, Microseconds time,
                           std::string_view fields) const {
  static std::atomic<pid_t> named{0};
  const pid_t pid = getpid();
  if (named.exchange(pid) != pid) {
    add_object(
        "process_name", 0,
        fmt::format(R"("ph":"M","args":{{"name":{}}})", quoted(program_invocation_short_name)));
  }
  append(fmt::format(R"({{"name":"{}","ts":{},"pid":{},"tid":{},{}}},)"
                     "\n",
                     name, time, pid, syscall(SYS_gettid), fields));
}

void TraceFile::append(std::string_view record) const {
  const KeptErrno kept;
  const NoCancellation no_cancellation;
  const Descriptor file(
      open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_CLOEXEC, 0600));
  // The launcher has begun the file, if there was one.
  const bool is_first = is_json_ && file && lseek(file.get(), 0, SEEK_END) == 0;
  const std::string text = (is_first ? "[\n" : "") + std::string(record);
  if (file && write(file.get(), text.data(), text.size()) == std::ssize(text)) return;
  if (static std::atomic<bool> has_warned = false; !has_warned.exchange(true)) {
    warn("{}", fail_errno(fmt::format("the trace in '{}' has gaps", path_)).value().cause);
  }
}

std::string flags_text(uint64_t flags, std::string_view prefix,
                       std::span<const std::string_view> names) {
  std::string text;
  for (size_t bit = 0; bit < names.size(); ++bit) {
    if ((flags >> bit & 1) == 0 || names[bit].empty()) continue;
    text += fmt::format("|{}{}", prefix, names[bit]);
    flags ^= uint64_t{1} << bit;
  }
  if (flags != 0) text += fmt::format("|{:#x}", flags);
  return text.empty() ? "0" : text.substr(1);
}

}  // namespace farwire::inspect
