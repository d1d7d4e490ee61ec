#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "settings/settings.hpp"

namespace farwire::inspect {

// --trace's file, which many processes append to. Each record is one write, so the file is readable
// however they end. It holds no descriptor, which a program might close.
class TraceFile {
 public:
  using Microseconds = int64_t;
  static Microseconds now();

  // Null without --trace.
  static const TraceFile* get();
  explicit TraceFile(const Settings& settings);
  bool has_data_path() const { return has_data_path_; }

  // A call that has just returned. `outcome` may be empty.
  void add_call(std::string_view name, Microseconds start, std::string_view arguments,
                std::string_view outcome) const;
  // Something that the program has been told.
  void add_event(std::string_view name, std::string_view details) const;
  // Only Perfetto's format has spans. `id` is unique in the process, and both ends have one name.
  enum class Edge : char { begin = 'b', end = 'e' };
  void add_span(Edge edge, std::string_view name, std::string_view id,
                std::string_view details) const;

 private:
  void add_line(Microseconds time, std::string_view text) const;
  void add_object(std::string_view name, Microseconds time, std::string_view fields) const;
  void append(std::string_view record) const;

  std::string path_;
  bool is_json_;
  bool has_data_path_;
};

// As in "IBV_SEND_FENCE|IBV_SEND_INLINE", given a name for each bit from the lowest.
std::string flags_text(uint64_t flags, std::string_view prefix,
                       std::span<const std::string_view> names);

}  // namespace farwire::inspect
