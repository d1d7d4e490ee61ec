// Meeting through the launcher's PMIx server.
#include "api/group/rendezvous.hpp"
#include "api/provider/device.hpp"
#include "api/support.hpp"

#if __has_include(<pmix.h>)

#include <dlfcn.h>
#include <pmix.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace farwire::detail {
namespace {

struct FreeValue {
  void operator()(pmix_value_t* value) const {
    if (value->type == PMIX_BYTE_OBJECT) std::free(value->data.bo.bytes);
    std::free(value);
  }
};

// PMIx counts its users, so MPI may have it too. The launcher wants each to finish before it exits.
class Pmix {
 public:
  Pmix() : library_(dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL)) {
    if (library_ == nullptr) fail(Errc::system, "cannot load PMIx: {}", dlerror());
    finalize_ = find<decltype(PMIx_Finalize)>("PMIx_Finalize");
    check(find<decltype(PMIx_Init)>("PMIx_Init")(&self_, nullptr, 0), "reach the launcher");
  }
  ~Pmix() {
    if (!ancestry_.is_inherited()) finalize_(nullptr, 0);
  }

  const pmix_proc_t& self() const { return self_; }

  std::unique_ptr<pmix_value_t, FreeValue> get(pmix_rank_t rank, const char* key) const {
    pmix_proc_t owner = self_;
    owner.rank = rank;
    pmix_value_t* value = nullptr;
    check(find<decltype(PMIx_Get)>("PMIx_Get")(&owner, key, nullptr, 0, &value),
          "look up a member");
    return {value, {}};
  }

  // Returns when every member has.
  void publish(const char* key, Address address, Timeout timeout) const {
    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {reinterpret_cast<char*>(&address), sizeof address};
    check(find<decltype(PMIx_Put)>("PMIx_Put")(PMIX_GLOBAL, key, &value), "publish an address");
    check(find<decltype(PMIx_Commit)>("PMIx_Commit")(), "publish an address");

    std::array<pmix_info_t, 2> wishes{};
    std::strcpy(wishes[0].key, PMIX_COLLECT_DATA);
    wishes[0].value = {.type = PMIX_BOOL, .data = {.flag = true}};
    std::strcpy(wishes[1].key, PMIX_TIMEOUT);
    const auto seconds = static_cast<int>(std::clamp<int64_t>(timeout / 1s, 1, INT32_MAX));
    wishes[1].value = {.type = PMIX_INT, .data = {.integer = seconds}};
    check(find<decltype(PMIx_Fence)>("PMIx_Fence")(nullptr, 0, wishes.data(),
                                                   timeout == forever ? 1 : 2),
          "wait for the other members");
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail(Errc::system, "this PMIx has no {}", name);
    return reinterpret_cast<Function*>(function);
  }

  void check(pmix_status_t status, std::string_view action) const {
    if (status == PMIX_SUCCESS) return;
    fail(status == PMIX_ERR_TIMEOUT ? Errc::timed_out : Errc::system, "PMIx cannot {}: {}", action,
         find<decltype(PMIx_Error_string)>("PMIx_Error_string")(status));
  }

  Ancestry ancestry_;
  void* library_;
  decltype(&PMIx_Finalize) finalize_ = nullptr;
  pmix_proc_t self_{};
};

}  // namespace

std::vector<Address> meet_through_pmix(const Options& options, const StartListening& start) {
  static const Pmix pmix;
  static std::atomic<int> groups = 0;
  const std::string key = fmt::format("farwire.address.{}", ++groups);
  const auto size = pmix.get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;

  // The addresses of real devices go first.
  std::vector<Address> own = own_addresses();
  std::stable_partition(own.begin(), own.end(), [&](Address address) {
    Stack& stack = *Stack::candidates(options.provider, address).front();
    if (stack.provider() != Provider::system) return false;
    const CmId id = stack.create_id(0);
    return stack.calls().rdma_bind_addr(id.get(), address.raw()) == 0 && id->verbs != nullptr;
  });
  const Membership membership{std::hash<std::string_view>()(pmix.self().nspace),
                              static_cast<int>(pmix.self().rank), static_cast<int>(size)};
  pmix.publish(key.c_str(), start(membership, own), options.timeout);

  std::vector<Address> all(size);
  for (pmix_rank_t rank = 0; rank < size; ++rank) {
    const auto value = pmix.get(rank, key.c_str());
    if (value->type != PMIX_BYTE_OBJECT || value->data.bo.size != sizeof(Address)) {
      fail(Errc::protocol, "rank {} has another version of farwire", rank);
    }
    std::memcpy(static_cast<void*>(&all[rank]), value->data.bo.bytes, sizeof(Address));
  }
  return all;
}

}  // namespace farwire::detail

#else

std::vector<farwire::detail::Address> farwire::detail::meet_through_pmix(const Options&,
                                                                         const StartListening&) {
  fail(Errc::system,
       "this farwire was built without PMIx's headers; set RANK, WORLD_SIZE, MASTER_ADDR and "
       "MASTER_PORT instead");
}

#endif
