#include "core/mr/memory_window.hpp"

#include "core/qp/queue_pair.hpp"

namespace farwire::core {
namespace {

constexpr uint32_t programs_key_bits = 0xff;
constexpr uint32_t writing_rights = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t window_rights = writing_rights | IBV_ACCESS_REMOTE_READ;

// InfiniBand Architecture Specification, volume 1, 10.6.7.2.
bool takes_window(const RegionRecord& region, DomainId domain,
                  const LocalRequest::Binding& binding) {
  return !region.is_window && region.domain == domain &&
         (region.access & (IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED)) == IBV_ACCESS_MW_BIND &&
         region.covers(binding.iova, binding.length) &&
         ((binding.access & writing_rights) == 0 || grants(region.access, Right::local_write));
}

}  // namespace

MemoryWindow::MemoryWindow(ProtectionDomain& domain, ibv_mw_type window_type)
    : ibv_mw{.context = domain.context, .pd = &domain, .type = window_type},
      Resource(domain.owner(), Kind::window),
      domain_(&domain) {}

Result<MemoryWindow*> MemoryWindow::create(ProtectionDomain& domain, ibv_mw_type type) {
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
    return fail(EINVAL, "a window has type 1 or 2, not {}", static_cast<int>(type));
  }
  KeyTable& keys = domain.device().keys();
  const WorkerLock lock(domain.device().worker());
  std::unique_ptr<MemoryWindow> window(new MemoryWindow(domain, type));
  auto reserved = keys.reserve(window.get());
  if (!reserved) return pass_on(reserved);
  RegionRecord& record = *(window->record_ = *reserved);
  record.domain = domain.id();
  record.is_window = true;
  window->unbind();

  auto adopted = domain.owner().adopt(std::move(window));
  if (adopted) {
    MemoryWindow& made = **adopted;
    made.handle = record.index;
    made.rkey = made.first_key_ = keys.publish(record);
  }
  return adopted;
}

void MemoryWindow::stop() {
  device().worker().drain();  // UC senders have been told that their Writes are done.
  KeyTable::revoke(*record_);
}

MemoryWindow::~MemoryWindow() {
  if (record_ != nullptr) device().keys().release(*record_);
}

LocalRequest MemoryWindow::request_to_bind(const ibv_mw_bind_info& where,
                                           uint32_t wanted_key) const {
  const uint32_t key = type == IBV_MW_TYPE_1
                           ? KeyTable::successor_of(rkey)
                           : (first_key_ & ~programs_key_bits) | (wanted_key & programs_key_bits);
  return {.key = key,
          .binding = LocalRequest::Binding{
              .window_serial = record_->serial,
              .region_key = where.mr != nullptr ? where.mr->lkey : key,  // Which is no region's.
              .access = where.mw_access_flags,
              .iova = where.addr,
              .length = where.length}};
}

MemoryWindow* MemoryWindow::holder_of(const QueuePair& qp, const RegionRecord* record) {
  if (record == nullptr || !record->is_window || record->domain != qp.domain()) return nullptr;
  return static_cast<MemoryWindow*>(qp.device().keys().holder_of(*record));
}

bool MemoryWindow::execute(const QueuePair& qp, const LocalRequest& request) {
  const KeyView& keys = qp.keys();
  if (!request.binding) {
    MemoryWindow* window = holder_of(qp, keys.look_up(request.key));
    return window != nullptr && window->invalidate();
  }
  // The window may have been freed, and its record used again.
  const RegionRecord& record = keys.at(keys.index_of(request.key));
  if (record.serial != request.binding->window_serial || keys.look_up(record.key) != &record) {
    return false;
  }
  MemoryWindow* window = holder_of(qp, &record);
  return window != nullptr && window->bind(qp, request.key, *request.binding);
}

bool MemoryWindow::invalidate_for_peer(const QueuePair& qp, uint32_t key) {
  const RegionRecord* record = qp.keys().look_up(key);
  MemoryWindow* window = holder_of(qp, record);
  return window != nullptr && record->admits(qp.serial()) && window->invalidate();
}

const RegionRecord& MemoryWindow::region_behind(const QueuePair& qp, const RegionRecord& window) {
  return (*holder_of(qp, &window)->region_)->record();
}

bool MemoryWindow::bind(const QueuePair& qp, uint32_t key, const LocalRequest::Binding& binding) {
  const bool is_zero_based = (binding.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (type == IBV_MW_TYPE_1 ? is_zero_based : region_ || binding.length == 0) return false;
  if (binding.length == 0) {
    unbind();
  } else {
    const RegionRecord* region = qp.keys().look_up(binding.region_key);
    if (region == nullptr || !takes_window(*region, qp.domain(), binding)) return false;
    region_.emplace(static_cast<MemoryRegion*>(device().keys().holder_of(*region)));
    record_->access = (binding.access & window_rights) | (region->access & IBV_ACCESS_ON_DEMAND);
    record_->iova = is_zero_based ? 0 : binding.iova;
    record_->address = region->address_of(binding.iova);
    record_->length = binding.length;
    record_->only_qp = type == IBV_MW_TYPE_2 ? qp.serial() : QpSerial{};
  }
  record_->key = key;
  return true;
}

bool MemoryWindow::invalidate() {
  if (type != IBV_MW_TYPE_2) return false;
  unbind();
  return true;
}

void MemoryWindow::unbind() {
  region_.reset();
  record_->access = 0;
  record_->length = 0;
  record_->only_qp = {};
}

}  // namespace farwire::core
