#pragma once

// What the engine exports for the C++ API.
extern "C" {

// From now on failures are the API's to report.
[[gnu::visibility("default")]] void farwire_leave_failures_to_api();
// Why this thread's last failed call failed. It may be empty.
[[gnu::visibility("default")]] const char* farwire_last_cause();
}
