#include "cm/id/manager.hpp"

#include "cm/id/identifier.hpp"

namespace farwire::cm {

Result<std::unique_ptr<Manager>> Manager::create(std::span<core::Context* const> contexts,
                                                 std::unique_ptr<Connector> connector) {
  std::unique_ptr<Manager> manager(
      new Manager(contexts.front()->device().worker(), std::move(connector)));
  for (core::Context* context : contexts) {
    auto domain = core::ProtectionDomain::create(*context);
    if (!domain) return pass_on(domain);
    manager->devices_.push_back({*context, **domain});
    // Other ids will be given it, so a program that frees it gets EBUSY.
    manager->domain_uses_.emplace_back(*domain);
  }
  return manager;
}

Manager::Manager(Worker& worker, std::unique_ptr<Connector> connector)
    : Task(worker), connector_(std::move(connector)) {}

Manager::~Manager() = default;

Identifier& Manager::add(std::unique_ptr<Identifier> id) {
  const Identifier* key = id.get();
  return *identifiers_.emplace(key, std::move(id)).first->second;
}

void Manager::erase(const Identifier& id) { identifiers_.erase(&id); }

void Manager::disconnect_soon(uint32_t qp_number) {
  const Lock lock(disconnects_lock_);
  disconnects_.push_back(qp_number);
  schedule_now();
}

void Manager::run(Instant /*now*/) {
  std::vector<uint32_t> due;
  {
    const Lock lock(disconnects_lock_);
    due.swap(disconnects_);
  }
  for (const uint32_t qp_number : due) {
    for (const auto& [address, id] : identifiers_) id->connection().disconnect_if_it_has(qp_number);
  }
}

}  // namespace farwire::cm
