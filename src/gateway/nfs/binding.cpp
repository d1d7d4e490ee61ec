#include "gateway/nfs/binding.hpp"

#include "gateway/nfs/compound.hpp"

namespace farwire::nfs {
namespace {

constexpr uint32_t nfs_program = 100003, nfs_acl_program = 100227;
constexpr size_t v2_attributes_size = 68, v3_attributes_size = 84;

// With integrity or privacy the results are one opaque item: RFC 8166, 8.2.2.3.
bool hides_results(uint32_t flavour, ByteView credential) {
  constexpr uint32_t rpcsec_gss = 6, gss_data = 0, gss_service_none = 1;
  if (flavour != rpcsec_gss) return false;
  XdrReader in(credential);
  in.word();  // The version.
  const uint32_t procedure = in.word();
  in.word();  // The sequence number.
  return procedure != gss_data || in.word() != gss_service_none;
}

// Says whether results follow.
bool skip_reply_header(XdrReader& in) {
  in.skip(8);
  const bool is_accepted = in.word() == 0;
  in.word();  // The verifier's flavour.
  in.opaque();
  return is_accepted && in.word() == 0 && in.is_good();
}

}  // namespace

std::optional<RpcPrefix> RpcPrefix::parse(ByteView message) {
  XdrReader in(message);
  const RpcPrefix prefix{.xid = in.word(), .is_call = !in.flag()};
  return in.is_good() ? std::optional(prefix) : std::nullopt;
}

std::optional<Rejection> rejection_of(ByteView call) {
  constexpr uint32_t our_version = 2, is_reply = 1, accepted = 0, denied = 1;
  constexpr uint32_t rpc_mismatch = 0, prog_unavail = 1, garbage_args = 4;
  XdrReader in(call);
  const uint32_t xid = in.word();
  in.word();  // That it is a call.
  const uint32_t version = in.word(), program = in.word();
  if (version == our_version && (program == nfs_program || program == nfs_acl_program)) {
    return std::nullopt;
  }
  XdrWriter out;
  out.word(xid).word(is_reply);
  if (in.is_good() && version != our_version) {
    out.word(denied).word(rpc_mismatch).word(our_version).word(our_version);
    return Rejection{out.bytes, "its RPC version is " + std::to_string(version) + ", not 2"};
  }
  out.word(accepted).hyper(0);  // With an empty verifier.
  if (!in.is_good()) return Rejection{out.word(garbage_args).bytes, "it names no RPC program"};
  return Rejection{out.word(prog_unavail).bytes,
                   "RPC program " + std::to_string(program) + " is neither NFS nor NFS_ACL"};
}

ReplyShape shape_of_reply_to(ByteView call) {
  constexpr uint32_t compound = 1, readlink = 5, read = 6;
  XdrReader in(call);
  in.skip(12);
  const uint32_t program = in.word(), version = in.word(), procedure = in.word();
  const uint32_t flavour = in.word();
  const Range credential = in.opaque();
  if (!in.is_good() || program != nfs_program ||
      hides_results(flavour, call.subspan(credential.offset, credential.size))) {
    return ReplyShape::plain;
  }
  if (version == 2 && procedure == readlink) return ReplyShape::v2_readlink;
  if (version == 2 && procedure == read) return ReplyShape::v2_read;
  if (version == 3 && procedure == readlink) return ReplyShape::v3_readlink;
  if (version == 3 && procedure == read) return ReplyShape::v3_read;
  return version == 4 && procedure == compound ? ReplyShape::v4_compound : ReplyShape::plain;
}

std::vector<Range> find_placeable(ReplyShape shape, ByteView reply, size_t most) {
  XdrReader in(reply);
  if (shape == ReplyShape::plain || most == 0 || !skip_reply_header(in)) return {};
  if (shape == ReplyShape::v4_compound) return find_in_compound(in, most);

  if (in.word() != 0) return {};
  const bool is_v3 = shape == ReplyShape::v3_readlink || shape == ReplyShape::v3_read;
  if (is_v3 && in.flag()) in.skip(v3_attributes_size);
  if (shape == ReplyShape::v3_read) in.skip(8);  // The count, and whether the file ends.
  if (shape == ReplyShape::v2_read) in.skip(v2_attributes_size);
  const Range data = in.opaque();
  return in.is_good() ? std::vector{data} : std::vector<Range>();
}

}  // namespace farwire::nfs
