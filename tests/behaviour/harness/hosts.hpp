#pragma once

// The two network namespaces of `in-namespace hosts`, which stand for two hosts.

namespace behaviour {

// Where a process runs, as seen from its parent. With one host, both mean the same.
enum class Host { same, other };

bool has_two_hosts();
// For a process that has just been forked.
void move_to(Host host);

}  // namespace behaviour
