#pragma once

#include <sys/socket.h>

namespace farwire::host {

enum class PeerUser { unknown, other, same };

// Whose process is at the other end of a Unix socket, whose SO_PEERCRED is `peer`. A user namespace
// shows every user that it does not map as one overflow uid, so equal numbers are not always proof.
// The peer takes no part, and may be stopped. It never allocates, and is no cancellation point.
//
// A listener that was root may have dropped that since, so its user is looked up and put in `peer`.
PeerUser user_of_listener(int socket, ucred& peer);
// A caller that is root counts as ours. It has found us to be its own user, before we dropped root.
PeerUser user_of_caller(int socket, const ucred& peer);

}  // namespace farwire::host
