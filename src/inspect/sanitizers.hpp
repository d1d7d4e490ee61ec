#pragma once

#include "host/memory_map.hpp"
#include "settings/settings.hpp"

// What AddressSanitizer and Valgrind cannot see of requests by themselves.
namespace farwire::inspect {

// Whether the program runs under one, and the settings let us serve it.
bool has_address_sanitizer(const Settings& settings);
bool has_sanitizer(const Settings& settings);

enum class Touch : bool { read, write };
// Has AddressSanitizer report the range, if the program could not touch all of it itself.
void check_addressable(host::AddressRange range, Touch touch);

}  // namespace farwire::inspect
