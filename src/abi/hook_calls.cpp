#include "abi/hook_calls.hpp"

#include "device/engine.hpp"

void farwire_before_exit() { farwire::Engine::before_exit(); }

void farwire_before_exec() { farwire::Engine::before_exec(); }

int farwire_first_own_descriptor(unsigned first, unsigned last) {
  const int found = farwire::Descriptor::first_hidden(first, last);
  return found >= 0 && farwire::Engine::is_of_this_process() ? found : -1;
}
