#include "host/core_shortage.hpp"

#include <array>
#include <cstdlib>
#include <utility>

#include "host/text_file.hpp"

namespace farwire::host {
namespace {

struct Sample {
  Instant time;
  Duration waited;
  bool is_short;
};

[[gnu::tls_model("initial-exec")]] thread_local Sample latest{};

[[gnu::noinline]] void take_sample(Instant now) {
  std::array<char, 80> text{};
  read_start_of("/proc/thread-self/schedstat", std::span(text).first(text.size() - 1));
  char* rest = nullptr;
  const Duration ran = std::strtoll(text.data(), &rest, 10) * 1ns;
  const Duration waited = std::strtoll(rest, nullptr, 10) * 1ns;
  const Duration interval = latest.time == Instant{} ? ran + waited : now - latest.time;
  // Two threads on one core wait half of the time each.
  latest = {now, waited, 5 * (waited - latest.waited) > 2 * interval};
}

}  // namespace

bool are_cores_short(Instant now) {
  if (now - latest.time > 10ms) take_sample(now);
  return latest.is_short;
}

}  // namespace farwire::host
