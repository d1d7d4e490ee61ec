#include "farwire/group.hpp"

#include <algorithm>

#include "api/arithmetic.hpp"
#include "api/group/collectives.hpp"

namespace farwire {

using detail::after;
using detail::Hub;

Group::Group(const Options& options)
    : team_(std::make_unique<detail::Team>(options, [&](const detail::StartListening& start) {
        return detail::meet_as_environment_says(options, start);
      })) {}

Group::Group(int rank, int size, std::string_view master, const Options& options)
    : team_(std::make_unique<detail::Team>(options, [&](const detail::StartListening& start) {
        return detail::meet_at_master(rank, size, master, options, start);
      })) {}

Group::Group(std::unique_ptr<detail::Team> team) : team_(std::move(team)) {}
Group::Group(Group&& other) noexcept = default;
Group& Group::operator=(Group&& other) noexcept = default;
Group::~Group() = default;

detail::Team& Group::team() const {
  if (!team_) detail::fail(Errc::invalid_argument, "this Group was moved from");
  return *team_;
}

int Group::rank() const { return team().rank(); }

int Group::size() const { return team().size(); }

Connection& Group::peer(int rank) {
  const Hub::Guard guard(team().hub());
  return team_->peer(rank);
}

void Group::flush(Timeout timeout) {
  const Hub::Guard guard(team().hub());
  team_->flush(after(timeout));
}

void Group::await(const detail::Awaited& awaited, Timeout timeout) {
  const Hub::Guard guard(team().hub());
  team_->await_word(awaited, after(timeout));
}

size_t Group::block_of(size_t count) const {
  const auto members = static_cast<size_t>(size());
  if (count % members != 0) {
    detail::fail(Errc::invalid_argument, "{} elements make no equal blocks for {} members", count,
                 members);
  }
  return count / members;
}

void Group::barrier(Timeout timeout) {
  const Hub::Guard guard(team().hub());
  detail::barrier(*team_, after(timeout));
}

void Group::broadcast_bytes(Out data, int root, Timeout timeout) {
  const Hub::Guard guard(team().hub());
  detail::broadcast(*team_, data, root, after(timeout));
}

void Group::reduce_bytes(Out data, detail::Arithmetic arithmetic, std::optional<int> root,
                         Timeout timeout) {
  detail::check_arithmetic(arithmetic);
  const Hub::Guard guard(team().hub());
  detail::reduce(*team_, data, arithmetic, root, after(timeout));
}

void Group::all_gather_bytes(In mine, Out all, Timeout timeout) {
  const Hub::Guard guard(team().hub());
  detail::all_gather(*team_, mine, all, after(timeout));
}

void Group::gather_bytes(In mine, Out all, int root, Timeout timeout) {
  const Hub::Guard guard(team().hub());
  detail::gather(*team_, mine, all, root, after(timeout));
}

void Group::scatter_bytes(In all, Out mine, int root, Timeout timeout) {
  const Hub::Guard guard(team().hub());
  detail::scatter(*team_, all, mine, root, after(timeout));
}

void Group::all_to_all_bytes(In blocks, Out mine, size_t count, Timeout timeout) {
  (void)block_of(count);
  const Hub::Guard guard(team().hub());
  detail::all_to_all(*team_, blocks, mine, after(timeout));
}

Group Group::split(int colour, int key) {
  struct Wish {
    int64_t colour;
    int32_t key;
    int32_t rank;
    uint64_t job;
  };
  std::vector<Wish> wishes = all_gather(Wish{colour, key, rank(), random_bits()});
  std::erase_if(wishes, [&](const Wish& it) { return it.colour != colour; });
  std::ranges::stable_sort(wishes, {}, &Wish::key);
  const detail::Membership membership{
      wishes.front().job,
      static_cast<int>(std::ranges::find(wishes, rank(), &Wish::rank) - wishes.begin()),
      static_cast<int>(wishes.size())};

  const auto meet = [&](const detail::StartListening& start) {
    const auto all = all_gather(start(membership, {team_->address().with_port(0)}));
    std::vector<detail::Address> ours;
    for (const Wish& wish : wishes) ours.push_back(all.at(static_cast<size_t>(wish.rank)));
    return ours;
  };
  return Group(std::make_unique<detail::Team>(team_->hub().options(), meet));
}

std::vector<detail::Place> Group::share_with_all(const Memory& memory) {
  const auto places = all_gather(memory.block()->share(team().device(), Access::read_write));
  for (size_t rank = 1; rank < places.size(); ++rank) {
    if (places[rank].length == places[0].length) continue;
    detail::fail(Errc::invalid_argument, "rank 0 allocates {} bytes, but rank {} allocates {}",
                 places[0].length, rank, places[rank].length);
  }
  return places;
}

void Group::on(HandlerId id, Handler handler) {
  const Hub::Guard guard(team().hub());
  team_->hub().handlers().set(id, std::move(handler));
}

size_t Group::poll(Timeout timeout) {
  const Hub::Guard guard(team().hub());
  return team_->hub().handlers().poll(timeout, nullptr);
}

void Group::serve_in_background() {
  const Hub::Guard guard(team().hub());
  team_->hub().handlers().serve_in_background();
}

}  // namespace farwire
