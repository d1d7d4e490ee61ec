#include "api/group/collectives.hpp"

#include <algorithm>

#include "farwire/group.hpp"

namespace farwire::detail {
namespace {

using In = Exchanges::In;
using Out = Exchanges::Out;
using Operation = Step::Operation;

// From here on, twice the rounds cost less than moving and combining everything in each.
constexpr size_t worth_halving = size_t{32} * 1024;

void check_root(const Team& team, int root) {
  if (root < 0 || root >= team.size()) throw_no_such_rank(root, static_cast<size_t>(team.size()));
}

// The member so many places further round the ring.
int ahead(const Team& team, int places) {
  return (team.rank() + team.size() + places) % team.size();
}

template <class Byte>
std::span<Byte> block_at(std::span<Byte> all, size_t block, int member) {
  return all.subspan(block * static_cast<size_t>(member), block);
}

// Among the first `count` members, a power of two. Partners are 1, 2, 4 ... ranks apart, whether
// they combine everything or a half each, so the sums are the same either way.
void reduce_among(Team& team, Out data, size_t element_size, int count, int distance = 1) {
  if (distance == count) return;
  Exchanges& exchanges = team.exchanges();
  const int partner = team.rank() ^ distance;
  if (data.size() < worth_halving) {
    exchanges.exchange(partner, data, partner, data, true);
    return reduce_among(team, data, element_size, count, 2 * distance);
  }
  const size_t half = data.size() / element_size / 2 * element_size;
  Out ours = data.first(half), theirs = data.subspan(half);
  if (team.rank() > partner) std::swap(ours, theirs);
  exchanges.exchange(partner, theirs, partner, ours, true);
  reduce_among(team, ours, element_size, count, 2 * distance);
  exchanges.exchange(partner, ours, partner, theirs);
}

}  // namespace

// By dissemination.
void barrier(Team& team, Instant deadline) {
  team.exchanges().collectively({Operation::barrier}, deadline, [&] {
    team.await_handlers(deadline);
    team.flush(deadline);
    for (int distance = 1; distance < team.size(); distance *= 2) {
      team.exchanges().exchange(ahead(team, distance), {}, ahead(team, -distance), {});
    }
  });
}

// Down a binomial tree, a piece at a time.
void broadcast(Team& team, Out data, int root, Instant deadline) {
  check_root(team, root);
  const int place = ahead(team, -root);
  const int subtree = place != 0
                          ? place & -place
                          : static_cast<int>(std::bit_ceil(static_cast<unsigned>(team.size())));
  constexpr size_t most = Exchanges::largest_piece;
  team.exchanges().collectively({Operation::broadcast, {}, root, data.size()}, deadline, [&] {
    for (size_t offset = 0; offset == 0 || offset < data.size(); offset += most) {
      const Out piece = data.subspan(offset, std::min(data.size() - offset, most));
      if (place != 0) team.exchanges().await(ahead(team, -subtree), piece);
      for (int distance = subtree / 2; distance != 0; distance /= 2) {
        if (place + distance < team.size()) team.exchanges().pass(ahead(team, distance), piece);
      }
    }
  });
}

// Members past the last power of two leave the work to one before it. A root changes nothing but
// who keeps the result, so that it has the bits of an all-reduce.
void reduce(Team& team, Out data, Arithmetic arithmetic, std::optional<int> root,
            Instant deadline) {
  if (root) check_root(team, *root);
  Exchanges& exchanges = team.exchanges();
  const int count = static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size())));
  const int twin = team.rank() ^ count;
  const Step step{Operation::reduction, arithmetic, root.value_or(Exchanges::nobody), data.size()};
  exchanges.collectively(step, deadline, [&] {
    std::vector<std::byte> spare;
    if (root && root != team.rank()) data = spare = {data.begin(), data.end()};
    if (team.rank() >= count) {
      exchanges.pass(twin, data);
      return exchanges.await(twin, data);
    }
    if (twin < team.size()) exchanges.await(twin, data, true);
    reduce_among(team, data, arithmetic.type.size, count);
    if (twin < team.size()) exchanges.pass(twin, data);
  });
}

// Bruck's algorithm: each round doubles the run of blocks that starts with this member's own.
void all_gather(Team& team, In mine, Out all, Instant deadline) {
  const size_t block = mine.size();
  team.exchanges().collectively({Operation::all_gather, {}, 0, block}, deadline, [&] {
    std::ranges::copy(mine, all.begin());
    for (int held = 1; held < team.size(); held *= 2) {
      const size_t size = block * static_cast<size_t>(std::min(held, team.size() - held));
      team.exchanges().exchange(ahead(team, -held), all.first(size), ahead(team, held),
                                all.subspan(block * held, size));
    }
    std::rotate(all.begin(), all.end() - static_cast<ptrdiff_t>(block * team.rank()), all.end());
  });
}

void gather(Team& team, In mine, Out all, int root, Instant deadline) {
  check_root(team, root);
  team.exchanges().collectively({Operation::gather, {}, root, mine.size()}, deadline, [&] {
    if (team.rank() != root) return team.exchanges().pass(root, mine);
    for (int member = 0; member < team.size(); ++member) {
      const Out block = block_at(all, mine.size(), member);
      if (member != root) team.exchanges().await(member, block);
    }
    std::ranges::copy(mine, block_at(all, mine.size(), root).begin());
  });
}

void scatter(Team& team, In all, Out mine, int root, Instant deadline) {
  team.exchanges().collectively({Operation::scatter, {}, root, mine.size()}, deadline, [&] {
    if (team.rank() != root) return team.exchanges().await(root, mine);
    for (int member = 0; member < team.size(); ++member) {
      const In block = block_at(all, mine.size(), member);
      member == root ? copy_bytes(mine.data(), block) : team.exchanges().pass(member, block);
    }
  });
}

// In each round every member sends one block and gets one.
void all_to_all(Team& team, In blocks, Out mine, Instant deadline) {
  const size_t block = blocks.size() / static_cast<size_t>(team.size());
  team.exchanges().collectively({Operation::all_to_all, {}, 0, block}, deadline, [&] {
    copy_bytes(block_at(mine, block, team.rank()).data(), block_at(blocks, block, team.rank()));
    for (int distance = 1; distance < team.size(); ++distance) {
      const int to = ahead(team, distance), from = ahead(team, -distance);
      team.exchanges().exchange(to, block_at(blocks, block, to), from, block_at(mine, block, from));
    }
  });
}

}  // namespace farwire::detail
