#pragma once

#include <sys/socket.h>

namespace farwire::host {

enum class PeerUser { unknown, other, same };

// Whose process is at the other end of a Unix socket, whose SO_PEERCRED is `peer`. A user namespace
// shows every user that it does not map as one overflow uid, so equal numbers are not always proof.
// The peer takes no part, and may be stopped. It never allocates, and is no cancellation point.
PeerUser user_of_peer(int socket, const ucred& peer);

}  // namespace farwire::host
