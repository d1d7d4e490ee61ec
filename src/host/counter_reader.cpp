#include "host/counter_reader.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <optional>
#include <span>

#include "host/text_file.hpp"

namespace farwire::host {
namespace {

namespace fs = std::filesystem;

static_assert(sizeof(QpCounters) == sizeof(CounterBlock));

constexpr size_t blocks_per_read = 256;

// Processes and descriptors come and go as we look, so an error only ends the list.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

std::optional<pid_t> pid_of(const fs::path& process) {
  const std::string name = process.filename();
  pid_t pid = 0;
  if (std::from_chars(name.data(), name.data() + name.size(), pid).ec != std::errc{}) return {};
  return pid;
}

Descriptor open_to_read(const fs::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
}

std::string text_of(std::span<const char> field) {
  return {field.data(), strnlen(field.data(), field.size())};
}

void sort_by_process(std::vector<ProcessCounters>& found) {
  // By length first, which puts farwire2 before farwire10.
  std::ranges::sort(found, {}, [](const ProcessCounters& one) {
    return std::tuple(one.pid, one.device.size(), std::string_view(one.device));
  });
}

// Empty while the process is still setting it up.
std::optional<CounterFile> read_header(const Descriptor& file) {
  CounterFile header{};
  const bool is_read = file && pread(file.get(), &header, sizeof header, 0) >=
                                   ssize_t{CounterFile::size_in_layout_4};
  if (header.version != CounterFile::current_version) header.device_name = header.node = {};
  return is_read && header.version != 0 ? std::optional(header) : std::nullopt;
}

std::vector<Descriptor> open_counters(const fs::path& process) {
  std::vector<Descriptor> files;
  const std::string wanted = fmt::format("/memfd:{} (deleted)", CounterFile::name);
  for (const fs::path& link : entries_of(process / "fd")) {
    std::error_code error;
    const fs::path target = fs::read_symlink(link, error);
    // A process that only reads a kept file has it open without the right to write.
    const bool is_its_own =
        target.extension() == CounterFile::kept_suffix &&
        (fs::symlink_status(link, error).permissions() & fs::perms::owner_write) != fs::perms::none;
    if (target == wanted || is_its_own) files.push_back(open_to_read(link));
  }
  return files;
}

// Reading, unlike mapping, makes no page resident and survives a file that shrinks.
Result<Tally<uint64_t>> sum_blocks(const Descriptor& file, const CounterFile& header,
                                   ProcessCounters& process) {
  if (header.version < 4 || header.version > CounterFile::current_version) {
    return fail(EPROTO, "its counters have layout {} and this farwire reads layouts 4 to {}",
                header.version, CounterFile::current_version);
  }
  const size_t start = header.version == 4 ? CounterFile::size_in_layout_4 : sizeof header;
  Tally<uint64_t> sum{};
  std::vector<QpCounters> blocks;
  for (size_t done = 0; done < header.blocks_used; done += blocks.size()) {
    blocks.resize(std::min(blocks_per_read, header.blocks_used - done));
    const size_t size = blocks.size() * sizeof(QpCounters);
    const auto offset = static_cast<off_t>(start + done * sizeof(QpCounters));
    if (pread(file.get(), blocks.data(), size, offset) != static_cast<ssize_t>(size)) {
      return fail(EPROTO, "its counters are cut short");
    }
    for (const QpCounters& block : blocks) {
      const auto add = [](uint64_t& total, uint64_t part) { total += part; };
      sum.pair_with(block, add);
      process.served.pair_with(block.served, add);
      if (block.label.number != 0) process.qps.push_back(block);
    }
  }
  return sum;
}

// A reading that meets a QP's end is taken again, unless QPs never stop ending.
ProcessCounters read_process(const Descriptor& file, const CounterFile& first, pid_t pid,
                             const std::string& name) {
  constexpr int most_tries = 8;
  CounterFile header = first;
  for (int tries = 1;; ++tries) {
    ProcessCounters process{pid, name, {}, header.regions, header.registered_bytes};
    process.device = text_of(header.device_name);
    process.node = text_of(header.node);
    process.totals = sum_blocks(file, header, process);
    const uint32_t before = header.moves;
    header = read_header(file).value_or(header);
    if ((before == header.moves && before % 2 == 0) || tries == most_tries) return process;
  }
}

}  // namespace

std::vector<ProcessCounters> read_published_counters() {
  std::vector<ProcessCounters> found;
  for (const fs::path& process : entries_of("/proc")) {
    const auto pid = pid_of(process);
    if (!pid) continue;
    for (const Descriptor& file : open_counters(process)) {
      if (const auto header = read_header(file)) {
        found.push_back(
            read_process(file, *header, *pid, read_text_file(process / "comm").value_or("")));
      }
    }
  }
  sort_by_process(found);
  return found;
}

std::optional<ProcessCounters> read_kept_file(const std::string& path) {
  const Descriptor file = open_to_read(path);
  const auto header = read_header(file);
  if (!header) return std::nullopt;
  ProcessCounters process = read_process(file, *header, header->pid, text_of(header->process_name));
  process.file = path;
  return process;
}

Result<std::vector<ProcessCounters>> read_kept_counters(const std::string& folder) {
  std::error_code error;
  if (const fs::directory_iterator opened(folder, error); error) {
    return fail(error.value(), "cannot read the folder '{}': {}", folder, error.message());
  }
  std::vector<ProcessCounters> found;
  for (const fs::path& path : entries_of(folder)) {
    if (path.extension() != CounterFile::kept_suffix) continue;
    if (auto kept = read_kept_file(path)) found.push_back(std::move(*kept));
  }
  sort_by_process(found);
  return found;
}

}  // namespace farwire::host
