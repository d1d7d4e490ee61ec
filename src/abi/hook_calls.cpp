#include "abi/hook_calls.hpp"

#include "device/engine.hpp"

void farwire_before_exit() { farwire::Engine::before_exit(); }

void farwire_before_exec() { farwire::Engine::before_exec(); }
