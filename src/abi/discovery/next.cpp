#include "abi/discovery/next.hpp"

namespace farwire::discovery {
namespace {

[[gnu::constructor]] void look_all_up() {
#define FARWIRE_LOOK_UP(name, ...) next::name.address();
  FARWIRE_NEXT_FUNCTIONS(FARWIRE_LOOK_UP)
  FARWIRE_NEXT_STATS(FARWIRE_LOOK_UP)
#undef FARWIRE_LOOK_UP
}

}  // namespace

}  // namespace farwire::discovery
