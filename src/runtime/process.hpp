#pragma once

#include <vector>

#include "runtime/runtime.hpp"

// The process's one runtime, and the only hooks for fork and exit.
//
// It is made when a device is opened. With rdma-core nothing stays after the last context, and
// daemons go on to close all of their descriptors, so it is destroyed then if it can be. The child
// of a fork leaves its parent's alone, and makes its own if it wants one.
namespace farwire::process {

// These two make no runtime, and leave no descriptor open.
Result<std::vector<ibv_device*>> list_devices();
Result<uint64_t> guid_of(const ibv_device* handle);

Result<core::Context*> open_context(const ibv_device* handle, Runtime::FillTables fill_tables);
void close_context(core::Context& context);
Result<cm::Manager*> connection_manager(Runtime::FillTables fill_tables);

// Whether the settings ask for the cause of each failed call.
bool is_verbose();
// Fails if --fault has chosen this call of the verb.
Result<> admit_call(const char* verb);

// These three are safe in a signal handler, and in the child of a fork or a vfork.
bool has_runtime();
void before_exit();
void before_exec();

}  // namespace farwire::process
