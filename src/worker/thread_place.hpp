#pragma once

#include "settings/settings.hpp"

namespace farwire {

// Gives the calling thread the core and the priority that the user has chosen, and prompt wake-ups.
// The device works without them, so a refusal is only reported.
void take_place(const ThreadPlace& place);

}  // namespace farwire
