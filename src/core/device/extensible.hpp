#pragma once

#include <array>
#include <cstddef>

namespace farwire::core {

// A handle with room for its extended form, which starts with the same fields: programs cast
// between the two. Use the extended form only for the fields that it adds.
template <class Plain, class Extended>
class Extensible : public Plain {
 public:
  explicit Extensible(const Plain& plain) : Plain(plain) {}
  Extended& extended() { return *reinterpret_cast<Extended*>(static_cast<Plain*>(this)); }

 private:
  [[maybe_unused]] std::array<std::byte, sizeof(Extended) - sizeof(Plain)> additions_{};
};

}  // namespace farwire::core
