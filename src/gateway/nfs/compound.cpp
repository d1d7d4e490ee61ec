// A COMPOUND's results have no lengths, so finding one means stepping over all before it. Their
// layouts are those of RFC 7863 (NFSv4.2, which has the earlier ones), RFC 8276 and RFC 9754.
#include "gateway/nfs/compound.hpp"

#include <algorithm>
#include <array>

namespace farwire::nfs {
namespace {

constexpr uint32_t read_operation = 25, readlink_operation = 27;
constexpr size_t word_size = 4, hyper_size = 8, time_size = 12;
constexpr size_t state_id_size = 16, session_id_size = 16, device_id_size = 16;
constexpr size_t change_info_size = 20;

using Step = void (*)(XdrReader& in);

template <size_t size>
void fixed(XdrReader& in) {
  in.skip(size);
}
void opaque(XdrReader& in) { in.opaque(); }
// Such as a bitmap.
void words(XdrReader& in) { in.skip_array(word_size); }
template <Step... steps>
void all(XdrReader& in) {
  (steps(in), ...);
}
template <Step... steps>
void array(XdrReader& in) {
  in.for_each([&] { all<steps...>(in); });
}
template <Step... steps>
void list(XdrReader& in) {
  while (in.flag()) all<steps...>(in);
}
template <Step... steps>
void maybe(XdrReader& in) {
  if (in.flag()) all<steps...>(in);
}
// A union whose cases are numbered from 0.
template <Step... arms>
void choice(XdrReader& in) {
  constexpr std::array<Step, sizeof...(arms)> steps{arms...};
  const uint32_t chosen = in.word();
  if (chosen >= steps.size()) return in.fail();
  steps[chosen](in);
}

constexpr Step nothing = fixed<0>, word = fixed<word_size>, hyper = fixed<hyper_size>;
constexpr Step state_id = fixed<state_id_size>, change_info = fixed<change_info_size>;

void security_flavour(XdrReader& in) {
  constexpr uint32_t rpcsec_gss = 6;
  if (in.word() == rpcsec_gss) all<opaque, word, word>(in);
}

void why_no_delegation(XdrReader& in) {
  constexpr uint32_t contention = 1, resource = 2;
  const uint32_t why = in.word();
  if (why == contention || why == resource) in.word();
}

void read_plus_content(XdrReader& in) {
  constexpr uint32_t data = 0, hole = 1;
  const uint32_t kind = in.word();
  if (kind == data) all<hyper, opaque>(in);
  if (kind == hole) all<hyper, hyper>(in);
}

constexpr Step attributes = all<words, opaque>;
constexpr Step access_entry = all<word, word, word, opaque>;
constexpr Step read_delegation = all<state_id, word, access_entry>;
constexpr Step write_delegation = all<state_id, word, word, hyper, access_entry>;
constexpr Step delegation = choice<nothing, read_delegation, write_delegation, why_no_delegation,
                                   read_delegation, write_delegation>;
constexpr Step state_protection =
    choice<nothing, all<words, words>, all<words, words, fixed<4 * word_size>, array<opaque>>>;
constexpr Step channel_attributes = all<fixed<6 * word_size>, words>;
constexpr Step write_response = all<array<state_id>, hyper, word, hyper>;
constexpr Step location = choice<nothing, opaque, opaque, all<opaque, opaque>>;

struct Result {
  uint32_t operation;
  Step step;
};

// What follows the status of an operation that has succeeded, by number.
constexpr auto results = std::to_array<Result>({
    {3, all<word, word>},                                       // ACCESS
    {4, state_id},                                              // CLOSE
    {5, hyper},                                                 // COMMIT
    {6, all<change_info, words>},                               // CREATE
    {7, nothing},                                               // DELEGPURGE
    {8, nothing},                                               // DELEGRETURN
    {9, attributes},                                            // GETATTR
    {10, opaque},                                               // GETFH
    {11, change_info},                                          // LINK
    {12, state_id},                                             // LOCK
    {13, nothing},                                              // LOCKT
    {14, state_id},                                             // LOCKU
    {15, nothing},                                              // LOOKUP
    {16, nothing},                                              // LOOKUPP
    {17, nothing},                                              // NVERIFY
    {18, all<state_id, change_info, word, words, delegation>},  // OPEN
    {19, nothing},                                              // OPENATTR
    {20, state_id},                                             // OPEN_CONFIRM
    {21, state_id},                                             // OPEN_DOWNGRADE
    {22, nothing},                                              // PUTFH
    {23, nothing},                                              // PUTPUBFH
    {24, nothing},                                              // PUTROOTFH
    {read_operation, word},                                     // READ, up to its data
    {26, all<hyper, list<hyper, opaque, attributes>, word>},    // READDIR
    {readlink_operation, nothing},                              // READLINK, likewise
    {28, change_info},                                          // REMOVE
    {29, all<change_info, change_info>},                        // RENAME
    {30, nothing},                                              // RENEW
    {31, nothing},                                              // RESTOREFH
    {32, nothing},                                              // SAVEFH
    {33, array<security_flavour>},                              // SECINFO
    {34, words},                                                // SETATTR
    {35, all<hyper, hyper>},                                    // SETCLIENTID
    {36, nothing},                                              // SETCLIENTID_CONFIRM
    {37, nothing},                                              // VERIFY
    {38, all<word, word, hyper>},                               // WRITE
    {39, nothing},                                              // RELEASE_LOCKOWNER
    {40, nothing},                                              // BACKCHANNEL_CTL
    {41, all<fixed<session_id_size>, word, word>},              // BIND_CONN_TO_SESSION
    {42, all<hyper, word, word, state_protection, hyper, opaque, opaque,
             array<opaque, opaque, fixed<time_size>>>},  // EXCHANGE_ID
    {43, all<fixed<session_id_size>, word, word, channel_attributes,
             channel_attributes>},                                       // CREATE_SESSION
    {44, nothing},                                                       // DESTROY_SESSION
    {45, nothing},                                                       // FREE_STATEID
    {46, choice<all<hyper, state_id, words, words, words>, word>},       // GET_DIR_DELEGATION
    {47, all<word, opaque, words>},                                      // GETDEVICEINFO
    {48, all<hyper, hyper, array<fixed<device_id_size>>, word>},         // GETDEVICELIST
    {49, maybe<hyper>},                                                  // LAYOUTCOMMIT
    {50, all<word, state_id, array<hyper, hyper, word, word, opaque>>},  // LAYOUTGET
    {51, maybe<state_id>},                                               // LAYOUTRETURN
    {52, array<security_flavour>},                                       // SECINFO_NO_NAME
    {53, fixed<session_id_size + 5 * word_size>},                        // SEQUENCE
    {54, opaque},                                                        // SET_SSV
    {55, words},                                                         // TEST_STATEID
    {56, delegation},                                                    // WANT_DELEGATION
    {57, nothing},                                                       // DESTROY_CLIENTID
    {58, nothing},                                                       // RECLAIM_COMPLETE
    {59, nothing},                                                       // ALLOCATE
    {60, all<write_response, word, word>},                               // COPY
    {61, all<fixed<time_size>, state_id, array<location>>},              // COPY_NOTIFY
    {62, nothing},                                                       // DEALLOCATE
    {63, words},                                                         // IO_ADVISE
    {64, nothing},                                                       // LAYOUTERROR
    {65, nothing},                                                       // LAYOUTSTATS
    {66, nothing},                                                       // OFFLOAD_CANCEL
    {67, all<hyper, words>},                                             // OFFLOAD_STATUS
    {68, all<word, array<read_plus_content>>},                           // READ_PLUS
    {69, all<word, hyper>},                                              // SEEK
    {70, write_response},                                                // WRITE_SAME
    {71, nothing},                                                       // CLONE
    {72, opaque},                                                        // GETXATTR
    {73, change_info},                                                   // SETXATTR
    {74, all<hyper, array<opaque>, word>},                               // LISTXATTRS
    {75, change_info},                                                   // REMOVEXATTR
});

}  // namespace

std::vector<Range> find_in_compound(XdrReader& in, size_t most) {
  std::vector<Range> found;
  all<word, opaque>(in);  // The last status, and the tag.
  for (uint32_t left = in.word(); left != 0 && found.size() < most; --left) {
    const uint32_t operation = in.word();
    const auto* result = std::ranges::find(results, operation, &Result::operation);
    if (result == results.end() || in.word() != 0) break;
    result->step(in);
    if (operation != read_operation && operation != readlink_operation) continue;
    const Range data = in.opaque();
    if (in.is_good()) found.push_back(data);
  }
  return found;
}

}  // namespace farwire::nfs
