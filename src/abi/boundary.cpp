#include "abi/boundary.hpp"

#include <algorithm>
#include <array>

#include "abi/api_calls.hpp"
#include "runtime/process.hpp"
#include "util/findings.hpp"
#include "util/log.hpp"

namespace farwire::abi {
namespace {

thread_local std::array<char, 256> last_cause;

// Whether failing is an ordinary answer, which programs ask for on purpose.
bool is_probe(std::string_view call, const SystemError& error) {
  constexpr std::array codes{EOPNOTSUPP, ENOSYS, ENODATA, ENOENT};
  const bool seeks_a_port = error.code == EADDRINUSE && call.starts_with("rdma_");
  return error.is_expected || seeks_a_port || std::ranges::count(codes, error.code) != 0 ||
         call == "rdma_getaddrinfo" || call.starts_with("ibv_query_gid");
}

}  // namespace

void report(const char* call, const SystemError& error) noexcept {
  last_cause[error.cause.copy(last_cause.data(), last_cause.size() - 1)] = '\0';
  if (!error.cause.empty() && !is_probe(call, error)) {
    explain_call("call", "{}: {}", call, error.cause);
  } else if (!error.cause.empty() && process::is_verbose()) {
    warn("{}: {}", call, error.cause);
  }
  errno = error.code;
}

Result<> admit(const char* call) { return process::admit_call(call); }

Failure inherited_failure() {
  return fail(EIO, "the object belongs to the parent process; open the device again after fork");
}

}  // namespace farwire::abi

void farwire_leave_failures_to_api() { farwire::leave_failures_to_api(); }

const char* farwire_last_cause() { return farwire::abi::last_cause.data(); }
