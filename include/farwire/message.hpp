#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "farwire/export.h"

namespace farwire {
namespace detail {

template <class T>
concept Contiguous = requires(const T& range) {
  std::span(range);
};

// A range that takes its elements with it when it goes.
template <class Range>
concept Temporary = Contiguous<Range> && !std::ranges::borrowed_range<Range>;

template <class T>
constexpr bool holds_address = std::is_pointer_v<T> || std::is_member_function_pointer_v<T> ||
                               std::ranges::borrowed_range<T> || std::input_iterator<T> ||
                               std::is_base_of_v<std::span<const std::byte>, T>;
template <class T, size_t Count>
inline constexpr bool holds_address<T[Count]> = holds_address<std::remove_cv_t<T>>;
template <class T, size_t Count>
inline constexpr bool holds_address<std::array<T, Count>> = holds_address<std::remove_cv_t<T>>;
template <class T>
inline constexpr bool holds_address<std::optional<T>> = holds_address<std::remove_cv_t<T>>;
template <class T>
inline constexpr bool holds_address<std::initializer_list<T>> = true;
template <class T>
inline constexpr bool holds_address<std::reference_wrapper<T>> = true;

[[noreturn]] FARWIRE_API void throw_wrong_size(size_t size, size_t wanted);

}  // namespace detail

inline namespace v1 {

// A type whose bytes mean the same in another process. Pointers and views are not, though the
// compiler cannot see one inside a struct.
template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !detail::holds_address<std::remove_cv_t<T>>;

// A view of something to send: text, a contiguous range of plain values, or one plain value.
class Bytes : public std::span<const std::byte> {
 public:
  Bytes() = default;
  Bytes(const void* data, size_t size) : span(static_cast<const std::byte*>(data), size) {}
  // Text ends before its terminator. Pass an array of char that is not text as a std::span.
  template <class Char>
  requires std::is_same_v < std::remove_const_t<Char>,
  char > Bytes(Char* const& text) : Bytes(text, std::strlen(text)) {}
  template <size_t Count>
  Bytes(const char (&text)[Count]) : Bytes(text, strnlen(text, Count)) {}

  template <detail::Contiguous Range>
  Bytes(const Range& range) : span(std::as_bytes(std::span(range))) {
    static_assert(Plain<typename decltype(std::span(range))::value_type>);
  }
  template <Plain T>
  requires(!detail::Contiguous<T> && !std::is_null_pointer_v<T>) Bytes(const T& value)
      : Bytes(&value, sizeof value) {}
};

// Bytes that have arrived. It owns them, and may outlive its connection.
class Message {
 public:
  Message() = default;
  // The bytes are not initialised.
  explicit Message(size_t size)
      : size_(size), large_(size > sizeof small_ ? new std::byte[size] : nullptr) {}
  Message(Message&& other) noexcept { *this = std::move(other); }
  Message& operator=(Message&& other) noexcept {
    small_ = other.small_;
    large_ = std::move(other.large_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::byte* data() { return large_ ? large_.get() : small_.data(); }
  const std::byte* data() const { return large_ ? large_.get() : small_.data(); }
  std::byte* begin() { return data(); }
  std::byte* end() { return data() + size_; }
  const std::byte* begin() const { return data(); }
  const std::byte* end() const { return data() + size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size_}; }

  // Throws Errc::protocol unless the message has the size of a T.
  template <Plain T>
  T as() const {
    if (size_ != sizeof(T)) detail::throw_wrong_size(size_, sizeof(T));
    T value;
    std::memcpy(&value, sizeof value > sizeof small_ ? large_.get() : small_.data(), sizeof value);
    return value;
  }
  // The same for a range of them.
  template <Plain T>
  std::vector<T> as_vector() const {
    if (size_ % sizeof(T) != 0) detail::throw_wrong_size(size_, sizeof(T));
    std::vector<T> values(size_ / sizeof(T));
    if (size_ != 0) std::memcpy(values.data(), data(), size_);
    return values;
  }

 private:
  alignas(16) std::array<std::byte, 48> small_{};
  size_t size_ = 0;
  std::unique_ptr<std::byte[]> large_;
};

}  // namespace v1
}  // namespace farwire
