#pragma once

#include "util/descriptor.hpp"

namespace farwire::host {

// For a descriptor of which there can be thousands, where an adapter would need none. Once they
// crowd the numbers that the program can use, it gives one that lies above those of select(2), and
// above the soft limit that the program had. It raises that limit as needed, as far as it may.
Descriptor out_of_the_way(Descriptor descriptor);

}  // namespace farwire::host
