#include "inspect/sanitizers.hpp"

#include "util/bytes.hpp"
#include "util/valgrind.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
#pragma GCC visibility push(default)
[[gnu::weak]] void* __asan_region_is_poisoned(void* start, size_t size);
[[gnu::weak]] void __asan_report_error(void* pc, void* frame, void* stack, void* address,
                                       int is_write, size_t size);
#pragma GCC visibility pop
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace farwire::inspect {

bool has_address_sanitizer(const Settings& settings) {
  return settings.serves_sanitizers && __asan_report_error != nullptr;
}

bool has_sanitizer(const Settings& settings) {
  return has_address_sanitizer(settings) || (settings.serves_sanitizers && is_under_valgrind());
}

[[gnu::noinline]] void check_addressable(host::AddressRange range, Touch touch) {
  void* first = __asan_region_is_poisoned(as_pointer(range.begin), range.size());
  if (first == nullptr) return;
  __asan_report_error(__builtin_return_address(0), __builtin_frame_address(0), &first, first,
                      touch == Touch::write ? 1 : 0, range.size());
}

}  // namespace farwire::inspect
