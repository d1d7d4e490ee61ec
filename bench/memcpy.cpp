// The yardstick for large Writes. As ib_write_bw does, it copies one page-aligned buffer to
// another over and over. It prints the copies made each second.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace {

using Buffer = std::unique_ptr<void, decltype(&std::free)>;

Buffer touched_buffer(size_t size) {
  const size_t page = getpagesize();
  Buffer buffer(std::aligned_alloc(page, (size + page - 1) / page * page), std::free);
  if (buffer) std::memset(buffer.get(), 1, size);
  return buffer;
}

}  // namespace

int main(int argc, char** argv) {
  const size_t size = argc == 3 ? std::strtoul(argv[1], nullptr, 10) : 0;
  const size_t copies = argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 0;
  const Buffer source = touched_buffer(size);
  const Buffer target = touched_buffer(size);
  if (size == 0 || copies == 0 || !source || !target) {
    std::fputs("usage: bench-memcpy BYTES COPIES\n", stderr);
    return 2;
  }
  const auto start = std::chrono::steady_clock::now();
  for (size_t copy = 0; copy < copies; ++copy) {
    std::memcpy(target.get(), source.get(), size);
    asm volatile("" : : "r"(target.get()) : "memory");  // Keeps the compiler from dropping it.
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%f\n", static_cast<double>(copies) / elapsed.count());
}
