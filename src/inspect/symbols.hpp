#pragma once

#include <string>

#include "inspect/stacks.hpp"
#include "util/findings.hpp"

namespace farwire::inspect {

// Loads libdw, if it is there, which adds static functions and lines. Hold no lock.
void load_symbolizer();

// Names the frames that lie outside farwire.
Trace trace_of(std::string title, const Stack& stack);
// Whether libfarwire made the call.
bool is_call_of_the_api(const Stack& stack);

}  // namespace farwire::inspect
