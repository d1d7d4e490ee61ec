#include "memory/mapped_access.hpp"

#include <linux/rseq.h>

#include <cstdlib>

#include "util/bytes.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] extern const ptrdiff_t __rseq_offset;
[[gnu::weak, gnu::visibility("default")]] extern const unsigned __rseq_size;
}
// NOLINTEND(bugprone-reserved-identifier)

namespace farwire::memory {

#if defined(__x86_64__)

namespace {

// Tells the owner which thread to ask the kernel about. Returns where that thread names its
// sequence.
void* enter(Lane& lane) {
  const pid_t thread = AccessGuard::thread_id();
  if (lane.thread.load(std::memory_order_relaxed) != thread) lane.thread.store(thread);
  return static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset + offsetof(rseq, rseq_cs);
}

}  // namespace

// The steps may run more than once, up to the last, and must leave their inputs as they are. The
// kernel wants glibc's signature before the place where it restarts.
#define FARWIRE_RESTARTABLE(steps)                                        \
  ".pushsection .data.rel.ro, \"aw\"\n"                                   \
  ".balign 32\n"                                                          \
  "3: .long 0, 0\n"                                                       \
  ".quad 1f, 2f - 1f, 0f\n"                                               \
  ".popsection\n"                                                         \
  ".byte 0x0f, 0x1f, 0x05\n" /* A NOP, whose operand is the signature. */ \
  ".long 0x53053053\n"                                                    \
  "0: lea 3b(%%rip), %%rax\n"                                             \
  "mov %%rax, (%[sequence])\n"                                            \
  "1: mov %[length], %[seen]\n"                                           \
  "test %[seen], %[seen]\n"                                               \
  "js 2f\n" steps "2:\n"

bool can_restart_accesses() { return &__rseq_size != nullptr && __rseq_size != 0; }

// The store of the closing word or byte must be the very last step. A restart after it would write
// again to memory that its owner has seen complete, and may have put to other use.
template <class Closing>
static bool copy_with(Lane& lane, std::byte* to, const std::byte* from, size_t body) {
  Closing last = 0;
  int64_t seen = 0;
  asm volatile(FARWIRE_RESTARTABLE("xor %%ecx, %%ecx\n"
                                   "cmp $512, %[body]\n"
                                   "jb 5f\n"
                                   "mov %[to], %%rdi\n"
                                   "mov %[from], %%rsi\n"
                                   "mov %[body], %%rcx\n"
                                   "rep movsb\n"
                                   "jmp 8f\n"
                                   // A short body goes by sixteen bytes, and then by one.
                                   "4: movups (%[from], %%rcx), %%xmm0\n"
                                   "movups %%xmm0, (%[to], %%rcx)\n"
                                   "mov %%rax, %%rcx\n"
                                   "5: lea 16(%%rcx), %%rax\n"
                                   "cmp %[body], %%rax\n"
                                   "jbe 4b\n"
                                   "jmp 7f\n"
                                   "6: movzbl (%[from], %%rcx), %%eax\n"
                                   "mov %%al, (%[to], %%rcx)\n"
                                   "inc %%rcx\n"
                                   "7: cmp %[body], %%rcx\n"
                                   "jb 6b\n"
                                   "8: mov (%[from], %[body]), %[last]\n"
                                   "mov %[last], (%[to], %[body])\n")
               : [seen] "=&r"(seen), [last] "=&a"(last)
               : [sequence] "r"(enter(lane)), [length] "m"(lane.remote[0].iov_len), [to] "r"(to),
                 [from] "r"(from), [body] "r"(body),
                 "i"(sizeof(Closing))  // Or GCC 12 takes the two instances for one.
               : "rcx", "rsi", "rdi", "xmm0", "memory", "cc");
  return seen >= 0;
}

bool copy_unless_cancelled(Lane& lane, std::byte* to, const std::byte* from, size_t size) {
  return closing_bytes(as_address(to), size) == 1 ? copy_with<uint8_t>(lane, to, from, size - 1)
                                                  : copy_with<uint64_t>(lane, to, from, size - 8);
}

std::optional<uint64_t> add_unless_cancelled(Lane& lane, std::byte* word, uint64_t addend) {
  int64_t seen = 0;
  uint64_t before = 0;
  asm volatile(FARWIRE_RESTARTABLE("mov %[addend], %%rax\n"
                                   "lock xadd %%rax, (%[word])\n")
               : [seen] "=&r"(seen), "=&a"(before)
               : [sequence] "r"(enter(lane)), [length] "m"(lane.remote[0].iov_len),
                 [word] "r"(word), [addend] "r"(addend)
               : "memory", "cc");
  return seen >= 0 ? std::optional(before) : std::nullopt;
}

std::optional<uint64_t> swap_unless_cancelled(Lane& lane, std::byte* word, uint64_t expected,
                                              uint64_t desired) {
  int64_t seen = 0;
  uint64_t before = 0;
  asm volatile(FARWIRE_RESTARTABLE("mov %[expected], %%rax\n"
                                   "lock cmpxchg %[desired], (%[word])\n")
               : [seen] "=&r"(seen), "=&a"(before)
               : [sequence] "r"(enter(lane)), [length] "m"(lane.remote[0].iov_len),
                 [word] "r"(word), [expected] "r"(expected), [desired] "r"(desired)
               : "memory", "cc");
  return seen >= 0 ? std::optional(before) : std::nullopt;
}

#else

bool can_restart_accesses() { return false; }
bool copy_unless_cancelled(Lane&, std::byte*, const std::byte*, size_t) { std::abort(); }
std::optional<uint64_t> add_unless_cancelled(Lane&, std::byte*, uint64_t) { std::abort(); }
std::optional<uint64_t> swap_unless_cancelled(Lane&, std::byte*, uint64_t, uint64_t) {
  std::abort();
}

#endif

}  // namespace farwire::memory
