#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "farwire/connection.hpp"

namespace farwire {
namespace detail {

class Team;

[[noreturn]] FARWIRE_API void throw_no_such_rank(int rank, size_t size);

// A vector, a span or a Region. An array counts as one value, and text as neither.
template <class Range>
concept Elements =
    Contiguous<Range> && !Plain<std::remove_cvref_t<Range>> &&
    !std::is_convertible_v<Range, std::string_view> && Plain<std::ranges::range_value_t<Range>>;
template <class Range>
concept Divisible = Contiguous<Range> && Plain<std::ranges::range_value_t<Range>>;
template <class Range>
concept Numbers = Contiguous<Range> && !Temporary<Range> &&
                  Number<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;
template <class Range>
using VectorOf = std::vector<std::ranges::range_value_t<Range>>;

// Has `fill` write the bytes of a new vector. One of bool has no bytes to offer.
template <class T, class Fill>
std::vector<T> filled(size_t count, Fill fill) {
  std::vector<std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>> all(count);
  fill(std::as_writable_bytes(std::span(all)));
  if constexpr (std::is_same_v<T, bool>) {
    return {all.begin(), all.end()};
  } else {
    return all;
  }
}

}  // namespace detail

inline namespace v1 {

// A region of the same size in every member of a group. Pass a barrier before destroying it.
template <Plain T>
class Symmetric : public Region<T> {
 public:
  Symmetric() = default;

  // The start of that member's region, for use with Group::peer(rank).
  RemotePtr<T> at(int rank) const {
    const auto index = static_cast<size_t>(rank);
    if (index >= places_.size()) detail::throw_no_such_rank(rank, places_.size());
    return RemotePtr<T>(places_[index]);
  }

 private:
  friend class Group;
  explicit Symmetric(size_t count) : Region<T>(count) {}
  std::vector<detail::Place> places_;
};

// The processes of one job. Every member makes the same collective calls in the same order, one
// at a time; the other calls are for any number of threads.
class FARWIRE_API Group {
 public:
  // Takes rank and size from RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or else from PMIx. With
  // no launcher at all it is a group of one.
  explicit Group(const Options& options = {});
  // Rank 0 listens on `master`, and the others meet it there.
  Group(int rank, int size, std::string_view master, const Options& options = {});
  Group(Group&& other) noexcept;
  Group& operator=(Group&& other) noexcept;
  // Closes this member's connections. It does not wait for the others to finish.
  ~Group();

  int rank() const;
  int size() const;
  // The connection to a member, which may be this one. It is made on first use.
  Connection& peer(int rank);
  // Connection::flush() for every peer.
  void flush(Timeout timeout = forever);
  // As that of Connection. It throws once for a lost member, and if all others have left.
  template <Number T>
  T wait_until(const volatile T& word, Compare compare, std::type_identity_t<T> value,
               Timeout timeout = forever) {
    await({&word, detail::type_of<T>, compare, &value}, timeout);
    return value;
  }

  // Collective calls. Once one has failed, so do all later ones.

  // After it, every member's earlier puts and accumulations are visible, and the handlers of their
  // earlier posts have run.
  void barrier(Timeout timeout = forever);

  template <detail::Elements Range>
  void broadcast(Range&& data, int root, Timeout timeout = forever) {
    broadcast_bytes(std::as_writable_bytes(std::span(data)), root, timeout);
  }
  // Returns the root's value.
  template <Plain T>
  [[nodiscard]] T broadcast(T value, int root, Timeout timeout = forever) {
    broadcast(std::span(&value, 1), root, timeout);
    return value;
  }

  // Combines the members' numbers, element by element and in place. The order of the operations
  // depends on nothing but the size of the group, so every member and every run gets the same bits.
  template <detail::Numbers Range>
  void all_reduce(Range&& data, Op op = Op::sum, Timeout timeout = forever) {
    reduce_bytes(std::as_writable_bytes(std::span(data)),
                 {detail::type_of<std::ranges::range_value_t<Range>>, op}, std::nullopt, timeout);
  }
  template <Number T>
  [[nodiscard]] T all_reduce(T value, Op op = Op::sum, Timeout timeout = forever) {
    all_reduce(std::span(&value, 1), op, timeout);
    return value;
  }
  // The same for the root alone. The others keep what they gave.
  template <detail::Numbers Range>
  void reduce(Range&& data, Op op, int root, Timeout timeout = forever) {
    reduce_bytes(std::as_writable_bytes(std::span(data)),
                 {detail::type_of<std::ranges::range_value_t<Range>>, op}, root, timeout);
  }
  template <Number T>
  [[nodiscard]] T reduce(T value, Op op, int root, Timeout timeout = forever) {
    reduce(std::span(&value, 1), op, root, timeout);
    return value;
  }

  // Returns what each member gave, in order of rank. All give equally much.
  template <detail::Elements Range>
  detail::VectorOf<Range> all_gather(const Range& mine, Timeout timeout = forever) {
    return detail::filled<std::ranges::range_value_t<Range>>(
        std::size(mine) * static_cast<size_t>(size()), [&](std::span<std::byte> all) {
          all_gather_bytes(std::as_bytes(std::span(mine)), all, timeout);
        });
  }
  template <Plain T>
  std::vector<T> all_gather(const T& mine, Timeout timeout = forever) {
    return all_gather(std::span(&mine, 1), timeout);
  }
  // The same for the root alone. The others get an empty vector.
  template <detail::Elements Range>
  detail::VectorOf<Range> gather(const Range& mine, int root, Timeout timeout = forever) {
    return detail::filled<std::ranges::range_value_t<Range>>(
        rank() == root ? std::size(mine) * static_cast<size_t>(size()) : 0,
        [&](std::span<std::byte> all) {
          gather_bytes(std::as_bytes(std::span(mine)), all, root, timeout);
        });
  }
  template <Plain T>
  std::vector<T> gather(const T& mine, int root, Timeout timeout = forever) {
    return gather(std::span(&mine, 1), root, timeout);
  }
  // Cuts the root's elements into equal blocks, and returns this member's. What the others give is
  // ignored, and may be empty.
  template <detail::Divisible Range>
  detail::VectorOf<Range> scatter(const Range& all, int root, Timeout timeout = forever) {
    return detail::filled<std::ranges::range_value_t<Range>>(
        block_of(broadcast(std::size(all), root, timeout)), [&](std::span<std::byte> mine) {
          scatter_bytes(std::as_bytes(std::span(all)), mine, root, timeout);
        });
  }
  // Cuts the elements into equal blocks, one for each member. Returns the blocks that are for this
  // one, in order of rank.
  template <detail::Divisible Range>
  detail::VectorOf<Range> all_to_all(const Range& blocks, Timeout timeout = forever) {
    return detail::filled<std::ranges::range_value_t<Range>>(
        std::size(blocks), [&](std::span<std::byte> mine) {
          all_to_all_bytes(std::as_bytes(std::span(blocks)), mine, std::size(blocks), timeout);
        });
  }

  // Members with the same colour form a new group, ranked by key and then by their rank here. It
  // has connections and handlers of its own, and this group's remote pointers are valid on them.
  [[nodiscard]] Group split(int colour, int key = 0);
  template <Plain T>
  Symmetric<T> allocate(size_t count) {
    Symmetric<T> region(count);
    region.places_ = share_with_all(region);
    return region;
  }

  // As those of Connection, for all peers together.
  void on(HandlerId id, Handler handler);
  size_t poll(Timeout timeout = {});
  void serve_in_background();

 private:
  using In = std::span<const std::byte>;
  using Out = std::span<std::byte>;

  explicit Group(std::unique_ptr<detail::Team> team);
  detail::Team& team() const;
  void await(const detail::Awaited& awaited, Timeout timeout);
  size_t block_of(size_t count) const;
  void broadcast_bytes(Out data, int root, Timeout timeout);
  void reduce_bytes(Out data, detail::Arithmetic arithmetic, std::optional<int> root,
                    Timeout timeout);
  void all_gather_bytes(In mine, Out all, Timeout timeout);
  void gather_bytes(In mine, Out all, int root, Timeout timeout);
  void scatter_bytes(In all, Out mine, int root, Timeout timeout);
  void all_to_all_bytes(In blocks, Out mine, size_t count, Timeout timeout);
  std::vector<detail::Place> share_with_all(const Memory& memory);

  std::unique_ptr<detail::Team> team_;
};

}  // namespace v1
}  // namespace farwire
