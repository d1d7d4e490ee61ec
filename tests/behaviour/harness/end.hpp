#pragma once

#include "harness/process.hpp"
#include "harness/verbs.hpp"

namespace behaviour {

// What two processes tell each other in order to connect.
struct Introduction {
  QpAddress qp;
  Remote buffer;
};
// Connects `qp` to the other process's, and returns when both are ready to send.
Introduction meet(const Link& link, const Qp& qp, const Region& buffer);

// One end of a connection. The other end is made in another process, at the same time.
struct End : Node {
  explicit End(const Link& to_peer, const Settings& chosen = {});

  void sync(Here here = Here()) const { link.sync(here); }
  ibv_wc completion(Here here = Here()) const { return next_completion(cq.get(), here); }
  ibv_wc success(Here here = Here()) const { return next_success(cq.get(), here); }
  bool cq_stays_empty() const;
  // Until its first request, a QP may still be meeting its peer. On shared memory that needs the
  // peer to run, and has both processes map memory.
  void make_contact() const { qp.complete(Wr::write({}, remote)); }

  Link link;
  Qp qp;
  QpAddress peer{};
  Remote remote{};  // The other end's buffer.
};

using Side = std::function<void(End&)>;

// Runs two connected ends in two processes. Neither is destroyed until both sides have returned.
void connected(const Settings& settings, const Side& requester, const Side& responder);
void connected(const Side& requester, const Side& responder);

// A side that makes no call.
void passive(End& end);

// The two sides of a Write, a Read, an atomic and a Send, each with checked data, on the whole of
// the responder's `region`. They show that a connection or a region works.
void use_region(const End& end);
void offer_region(const End& end, const Region& region);
void offer_buffer(const End& end);

}  // namespace behaviour
