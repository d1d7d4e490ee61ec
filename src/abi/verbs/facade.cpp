// The calls of libibverbs that lead to the engine.

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "abi/engine_calls.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

#define FARWIRE_CALL FARWIRE_FORWARD
#include "abi/verbs/calls.inc"

// From releases of rdma-core that are newer than the headers we build with.
namespace newer {

struct Buffer {
  void* memory;
  size_t size;
};

// The start of struct ibv_mr_init_attr.
struct RegionAttributes {
  static constexpr uint64_t has_iova = 1 << 0;
  static constexpr uint64_t has_address = 1 << 1;
  static constexpr uint64_t has_buffer = 1 << 5;

  size_t length;
  int access;
  uint64_t mask;
  uint64_t iova;
  void* address;
};

// The assembler names keep these apart from the declarations in newer headers.
void* allocate_buffer(ibv_pd* pd, size_t size, Buffer** buffer) __asm__("ibv_alloc_buf");
void free_buffer(Buffer* buffer) __asm__("ibv_free_buf");
ibv_mr* register_buffer(ibv_pd* pd, Buffer* buffer, void* address, size_t length,
                        int access) __asm__("ibv_reg_buf_mr");
ibv_mr* register_extended(ibv_pd* pd, RegionAttributes* attributes) __asm__("ibv_reg_mr_ex");

void* allocate_buffer(ibv_pd* /*pd*/, size_t size, Buffer** buffer) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  *buffer = static_cast<Buffer*>(std::malloc(sizeof(Buffer)));
  if (*buffer == nullptr) {
    munmap(memory, size);
    return nullptr;
  }
  **buffer = {memory, size};
  return memory;
}

void free_buffer(Buffer* buffer) {
  if (buffer != nullptr) munmap(buffer->memory, buffer->size);
  std::free(buffer);
}

ibv_mr* register_buffer(ibv_pd* pd, Buffer* /*buffer*/, void* address, size_t length, int access) {
  return ibv_reg_mr(pd, address, length, access);
}

ibv_mr* register_extended(ibv_pd* pd, RegionAttributes* attributes) {
  using Attributes = RegionAttributes;
  const uint64_t mask = attributes->mask;
  if ((mask & ~(Attributes::has_iova | Attributes::has_buffer)) != Attributes::has_address) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  const uint64_t iova = (mask & Attributes::has_iova) != 0
                            ? attributes->iova
                            : reinterpret_cast<uintptr_t>(attributes->address);
  return ibv_reg_mr_iova(pd, attributes->address, attributes->length, iova, attributes->access);
}

}  // namespace newer

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return farwire_traced_ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<uintptr_t>(address),
                                         access);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return farwire_traced_ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* header, uint8_t port) {
  ibv_ah_attr address;
  if (farwire_traced_ibv_init_ah_from_wc(pd->context, port, completion, header, &address) != 0) {
    return nullptr;
  }
  return farwire_traced_ibv_create_ah(pd, &address);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
