#pragma once

#include <atomic>

// For the preloaded libraries, which stand in front of functions of the C library.

// Exports the extern "C" function `definition` as `name`. Going by an alias frees the definition
// from the attributes of glibc's declaration, such as that a path is never null.
#define FARWIRE_EXPORT_AS(definition, name) \
  extern "C" [[gnu::alias(#definition),     \
               gnu::visibility("default")]] decltype(definition) exported_##name asm(#name)

namespace farwire::abi {

// The definition of a symbol that comes after ours: glibc's, a sanitizer's or another preload's.
//
// Ask for each address in a constructor. A later look-up could take the loader's lock in a signal
// handler, or wipe the message that a program is about to get from dlerror().
class NextSymbol {
 public:
  constexpr explicit NextSymbol(const char* name, const char* version = nullptr)
      : name_(name), version_(version) {}

  // Null if there is none.
  void* address() {
    if (!is_known_.load(std::memory_order_acquire)) look_up();
    return address_.load(std::memory_order_relaxed);
  }

 private:
  void look_up();

  const char* name_;
  const char* version_;
  std::atomic<void*> address_{nullptr};
  std::atomic<bool> is_known_{false};
};

template <class Function>
struct Next : NextSymbol {
  using NextSymbol::NextSymbol;

  template <class... Args>
  auto operator()(Args... arguments) {
    return reinterpret_cast<Function*>(address())(arguments...);
  }
};

}  // namespace farwire::abi
