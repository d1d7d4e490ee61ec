#include "api/provider/calls.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <string>

#include "api/support.hpp"

namespace farwire::detail {
namespace {

constexpr const char* sign_of_the_engine = "farwire_rdma_create_id";

// A handle also finds the symbols of the libraries that its own depends on.
std::optional<Calls> look_up(void* library, const std::string& prefix) {
  Calls calls{};
#define FARWIRE_LOOK_UP(name)                                                                    \
  calls.name = reinterpret_cast<decltype(calls.name)>(dlsym(library, (prefix + #name).c_str())); \
  if (calls.name == nullptr) return std::nullopt;
  FARWIRE_API_CALLS(FARWIRE_LOOK_UP)
#undef FARWIRE_LOOK_UP
  return calls;
}

std::string find_engine() {
  Dl_info self{};
  std::array<char, PATH_MAX> real{};
  if (dladdr(reinterpret_cast<void*>(&find_engine), &self) == 0 ||
      realpath(self.dli_fname, real.data()) == nullptr) {
    return FARWIRE_ENGINE_PATH;
  }
  const std::string path = real.data();
  return path.substr(0, path.rfind('/') + 1) + FARWIRE_ENGINE_PATH;
}

// Found at once, because this library's own path may be relative to the first working folder.
const std::string engine_path = find_engine();

}  // namespace

std::string Calls::cause(int code) const {
  const std::string_view detail = last_cause != nullptr ? last_cause() : "";
  return detail.empty() ? errno_text(code) : std::string(detail);
}

void Calls::fail(std::string_view action) const {
  detail::fail(Errc::system, "{}: {}", action, cause(errno));
}

Calls load_engine() {
  // A process has one engine, and the launcher may have brought it already.
  void* library = RTLD_DEFAULT;
  if (dlsym(RTLD_DEFAULT, sign_of_the_engine) == nullptr) {
    // A static constructor of the program may run before ours.
    library = dlopen((engine_path.empty() ? find_engine() : engine_path).c_str(), RTLD_NOW);
    if (library == nullptr) fail(Errc::system, "cannot load farwire's engine: {}", dlerror());
  }
  auto calls = look_up(library, "farwire_traced_");
  void* const last_cause = dlsym(library, "farwire_last_cause");
  void* const leave_failures = dlsym(library, "farwire_leave_failures_to_api");
  if (!calls || last_cause == nullptr || leave_failures == nullptr) {
    fail(Errc::system, "farwire's engine is of another version than libfarwire");
  }
  calls->last_cause = reinterpret_cast<decltype(calls->last_cause)>(last_cause);
  reinterpret_cast<void (*)()>(leave_failures)();
  return *calls;
}

std::optional<Calls> load_system_libraries() {
  // Loading them takes milliseconds, which a machine with no device need not pay.
  if (access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) return std::nullopt;
  void* library = dlopen("librdmacm.so.1", RTLD_NOW);
  if (library == nullptr || dlsym(library, sign_of_the_engine) != nullptr) return std::nullopt;
  const auto calls = look_up(library, "");
  if (!calls) return std::nullopt;
  // Before Linux 5.12 a fork would leave the adapter with the child's pages. It is too late if the
  // program has registered memory itself, and then that is the program's concern.
  const auto fork_status = reinterpret_cast<int (*)()>(dlsym(library, "ibv_is_fork_initialized"));
  const auto fork_init = reinterpret_cast<int (*)()>(dlsym(library, "ibv_fork_init"));
  if (fork_status == nullptr || fork_status() == IBV_FORK_DISABLED) fork_init();
  ibv_context** devices = calls->rdma_get_devices(nullptr);
  if (devices == nullptr) return std::nullopt;
  const bool has_device = devices[0] != nullptr;
  calls->rdma_free_devices(devices);
  return has_device ? calls : std::nullopt;
}

}  // namespace farwire::detail
