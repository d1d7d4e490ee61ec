// What the gateway knows of RPC (RFC 5531) and of NFS: which parts of a reply belong in Write
// chunks (RFC 8267).
#pragma once

#include <optional>
#include <string>

#include "gateway/nfs/xdr.hpp"

namespace farwire::nfs {

// How every RPC message begins.
struct RpcPrefix {
  uint32_t xid;
  bool is_call;

  static std::optional<RpcPrefix> parse(ByteView message);
};

// What the gateway itself answers to a call that is not for NFS or its ACL program. The server's
// port may have others, such as MOUNT and NLM, and would take their calls for the gateway's own.
struct Rejection {
  std::vector<std::byte> reply;
  std::string cause;
};
std::optional<Rejection> rejection_of(ByteView call);

// Where a call's reply may hold such parts.
enum class ReplyShape { plain, v2_readlink, v2_read, v3_readlink, v3_read, v4_compound };
ReplyShape shape_of_reply_to(ByteView call);

// The first `most` of them, in order. An error or an unknown operation ends the list.
std::vector<Range> find_placeable(ReplyShape shape, ByteView reply, size_t most);

}  // namespace farwire::nfs
