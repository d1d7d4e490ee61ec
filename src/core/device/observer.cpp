#include "core/device/observer.hpp"

namespace farwire::core {

Observer::Fate Observer::Fate::draw(const FaultPlan& plan, size_t size, std::mt19937_64& random) {
  // Long enough for the next packets to pass it.
  constexpr Duration reordering_delay = 500us;
  // Not a distribution of the standard library, whose results differ among versions.
  const auto happens = [&](double rate) {
    return static_cast<double>(random() >> 11) < rate * 0x1p53;
  };

  Fate fate{.delay = plan.delay};
  if (!plan.touches_packets()) return fate;
  // The same draws for every packet, so that one choice does not move the next.
  const bool is_lost = happens(plan.loss);
  const bool is_doubled = happens(plan.duplication);
  if (happens(plan.reordering)) fate.delay += reordering_delay;
  const uint64_t bit = random();
  if (happens(plan.corruption) && size != 0) fate.flipped_bit = bit % (size * 8);
  fate.copies = is_lost ? 0 : 1 + unsigned{is_doubled};
  return fate;
}

}  // namespace farwire::core
