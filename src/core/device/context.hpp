#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <list>
#include <memory>

#include "core/device/device.hpp"
#include "core/device/event_queue.hpp"
#include "core/device/queue_memory.hpp"

namespace farwire::core {

class Context;

// An object that a context owns until the program destroys it or closes the context.
class Resource {
 public:
  // An object refers only to kinds after its own, or to an older one of its own kind.
  enum class Kind : uint8_t { qp, srq, address, window, region, cq, channel, domain, thread };
  static constexpr size_t kind_count = 9;

  virtual ~Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  Kind kind() const { return kind_; }
  Context& owner() const { return owner_; }
  Device& device() const { return device_; }
  EventDebt& async_debt() { return async_debt_; }

 protected:
  Resource(Context& owner, Kind kind);
  uint32_t users() const { return users_; }

  // Destruction has three steps. With the worker's lock held, stop() ends all activity and events.
  // With no lock, wait_until_idle() waits for peers and for the program. The destructor runs with
  // the worker's lock held again.
  virtual void stop() REQUIRES(worker_lock) {}
  virtual void wait_until_idle() {}
  virtual void wait_for_acknowledgements(const char* call) { async_debt_.wait_until_paid(call); }

 private:
  friend class Context;
  template <class T>
  friend class Use;

  Device& device_;
  Context& owner_;
  Kind kind_;
  uint32_t users_ = 0;
  EventDebt async_debt_;
  std::list<std::unique_ptr<Resource>>::iterator place_;
};

// A reference from one resource to another, which cannot be destroyed meanwhile. It may be null.
template <class T>
class Use {
 public:
  explicit Use(T* used) : used_(used) {
    if (used_ != nullptr) ++used_->users_;
  }
  ~Use() {
    if (used_ != nullptr) --used_->users_;
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;

  T* get() const { return used_; }
  T* operator->() const { return used_; }
  explicit operator bool() const { return used_ != nullptr; }

 private:
  T* used_;
};

// One opening of the device.
class Context : public verbs_context {
 public:
  static Result<std::unique_ptr<Context>> open(Device& device);
  static Context& from(ibv_context* handle) {
    auto* start = reinterpret_cast<std::byte*>(handle) - offsetof(verbs_context, context);
    return static_cast<Context&>(*reinterpret_cast<verbs_context*>(start));
  }

  Device& device() const { return device_; }

  // With the worker's lock held.
  template <class T>
  Result<T*> adopt(std::unique_ptr<T> resource) REQUIRES(worker_lock) {
    T* adopted = resource.get();
    return adopt_resource(std::move(resource)).map([&] { return adopted; });
  }
  // With no lock held. EBUSY while another resource uses it. `call` names the verb.
  Result<> destroy(Resource& resource, const char* call);
  // Destroys what the program has left, as the kernel does for an adapter.
  void destroy_all();

  void raise(const ibv_async_event& event, Resource& about) {
    events_.push(event, &about.async_debt_);
  }
  EventQueue<ibv_async_event>& events() { return events_; }

 private:
  Context(Device& device, EventSignal signal);
  Result<> adopt_resource(std::unique_ptr<Resource> resource) REQUIRES(worker_lock);
  Result<> stop(Resource& resource, bool is_asked_for);
  void finish(Resource& resource);

  Device& device_;
  EventQueue<ibv_async_event> events_;
  std::array<std::list<std::unique_ptr<Resource>>, Resource::kind_count> resources_;
};

// A promise that one thread at a time uses some objects. It changes nothing, since a lock that one
// thread keeps taking costs no atomic instruction anyway.
class ThreadDomain final : public ibv_td, public Resource {
 public:
  static Result<ThreadDomain*> create(Context& context, const ibv_td_init_attr& initial);

 private:
  explicit ThreadDomain(Context& owner) : ibv_td{&owner.context}, Resource(owner, Kind::thread) {}
};

// A PD, or a parent domain, which protects as the PD that it was made from.
class ProtectionDomain final : public ibv_pd, public Resource {
 public:
  static Result<ProtectionDomain*> create(Context& context);
  static Result<ProtectionDomain*> create_parent(Context& context,
                                                 const ibv_parent_domain_init_attr& initial);
  DomainId id() const { return static_cast<DomainId>(handle); }
  bool is_parent() const { return static_cast<bool>(base_); }
  const Allocator& allocator() const { return allocator_; }

 private:
  ProtectionDomain(Context& owner, ProtectionDomain* base, ThreadDomain* thread);

  Use<ProtectionDomain> base_;
  Use<ThreadDomain> thread_;
  Allocator allocator_;
};

}  // namespace farwire::core
