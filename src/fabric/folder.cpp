#include "fabric/folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "host/text_file.hpp"
#include "util/cancellation.hpp"

namespace farwire::fabric {
namespace {

namespace fs = std::filesystem;

// The user's folder may hold other things. The number is the version of the layout.
constexpr std::string_view any_root = "farwire-fabric-";
constexpr std::string_view our_root = "farwire-fabric-1";
constexpr std::string_view iwarp_mark = ".iwarp";
constexpr Duration patience_with_a_member = 10s;
constexpr size_t most_ended_members = 64;

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    names.push_back(it->path().filename());
  }
  return names;
}

Result<> check_version(const std::string& path) {
  for (const std::string& name : names_in(path)) {
    if (name.starts_with(any_root) && name != our_root) {
      return fail(EPROTO, "the fabric in '{}' is a {}, and this farwire needs a {}", path, name,
                  our_root);
    }
  }
  return {};
}

Descriptor create_file(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
}

// Readers see all of the old file or all of the new, which is locked for as long as it is open.
Result<Descriptor> replace_file(const std::string& path, std::string_view text) {
  const std::string draft = path + ".new";
  Descriptor file = create_file(draft);
  const struct flock whole { F_WRLCK };
  if (file && ftruncate(file.get(), 0) == 0 && fcntl(file.get(), F_OFD_SETLK, &whole) == 0 &&
      write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return file;
  }
  return fail_errno(fmt::format("cannot write '{}'", path));
}

// The member may replace its file meanwhile, and then lets go of the old one.
bool has_ended(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock probe {
    F_RDLCK
  };
  struct stat status {};
  return file && fcntl(file.get(), F_OFD_GETLK, &probe) == 0 && probe.l_type == F_UNLCK &&
         fstat(file.get(), &status) == 0 && status.st_nlink != 0;
}

bool is_stopped(pid_t pid) {
  const std::string status = host::read_text_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  const size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && (status[name_end + 2] | ' ') == 't';
}

}  // namespace

HostId this_host() {
  struct stat status {};
  stat("/proc/thread-self/ns/net", &status);
  return HostId{status.st_ino};
}

Result<Folder> Folder::open(const std::string& path) {
  if (auto checked = check_version(path); !checked) return pass_on(checked);
  std::error_code ignored;
  const std::string root = fs::absolute(path, ignored) / our_root;
  Descriptor changes(::open((root + "/changes").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!changes && errno == ENOENT) {
    return fail(ENOENT, "there is no fabric in '{}'; 'farwire run --fabric' makes one", path);
  }
  Descriptor members(changes ? ::open((root + "/members").c_str(), O_PATH | O_CLOEXEC) : -1);
  if (!members) return fail_errno(fmt::format("cannot use the fabric in '{}'", path));
  return Folder(root, std::move(changes), std::move(members));
}

Result<Folder> Folder::join(const Settings& settings) {
  if (settings.fabric.empty() || settings.node.empty()) {
    return fail(EINVAL, "--fabric and --node need each other, as in --fabric net --node a");
  }
  if (auto checked = check_version(settings.fabric); !checked) return pass_on(checked);
  auto count = settings.device_count();
  if (!count) return pass_on(count);
  const NoCancellation no_cancellation;
  const std::string root = fs::path(settings.fabric) / our_root;
  const std::string action = fmt::format("cannot use '{}' for a fabric", settings.fabric);
  for (const char* part : {"/members", "/ports", "/nodes"}) {
    std::error_code error;
    fs::create_directories(root + part, error);
    if (error) return fail(error.value(), "{}: {}", action, error.message());
  }
  if (!create_file(root + "/changes")) return fail_errno(action);
  auto folder = open(settings.fabric);
  if (!folder) return folder;

  const bool uses_iwarp = settings.wire == Wire::iwarp;
  auto fits = folder->plan().and_then(
      [&](const Plan& plan) { return plan.check_wire(settings.node, {.uses_iwarp = uses_iwarp}); });
  if (!fits) return pass_on(fits);
  const std::string node = fmt::format("{}/nodes/{}/", root, settings.node);
  mkdir(node.c_str(), 0777);
  for (unsigned index = 0; index < *count; ++index) {
    if (!create_file(node + settings.name_of_device(index))) return fail_errno(action);
  }
  const std::string mark = node + std::string(iwarp_mark);
  const auto is_running = [&](const Member& member) {
    return !member.has_ended && member.end.node == settings.node;
  };
  if (uses_iwarp) {
    create_file(mark);
  } else if (std::ranges::none_of(folder->members(), is_running)) {
    unlink(mark.c_str());
  }
  return folder;
}

uint64_t Folder::change_count() const {
  struct stat status {};
  fstat(changes_.get(), &status);
  return status.st_size;
}

Result<> Folder::count_change() const {
  if (write(changes_.get(), ".", 1) == 1) return {};
  return fail_errno(fmt::format("cannot write in '{}'", root_));
}

Result<Plan> Folder::plan() const {
  std::ifstream file(root_ + "/plan");
  if (!file && errno != ENOENT) return fail_errno(fmt::format("cannot read '{}/plan'", root_));
  auto plan = Plan::parse(std::string(std::istreambuf_iterator<char>(file), {}));
  if (!plan) return fail(EINVAL, "'{}/plan' is damaged: {}", root_, plan.error().cause);
  return plan;
}

Nodes Folder::nodes() const {
  Nodes nodes;
  for (const std::string& name : names_in(root_ + "/nodes")) {
    const auto entries = names_in(fmt::format("{}/nodes/{}", root_, name));
    Node& node = nodes[name] = {{entries.begin(), entries.end()}};
    node.uses_iwarp = node.devices.erase(std::string(iwarp_mark)) != 0;
  }
  return nodes;
}

// Members

Result<Descriptor> Folder::publish(const Member& member) const {
  std::string text =
      fmt::format("{} {} {} {} {}", member.end.node, member.end.device, member.device_index,
                  static_cast<uint64_t>(member.host), static_cast<unsigned>(member.slot));
  for (const host::IpAddress& address : member.addresses) text += ' ' + address.text();
  auto file = replace_file(fmt::format("{}/members/{}", root_, member.entry), text);
  if (auto counted = file ? count_change() : Result<>(); !counted) return pass_on(counted);
  return file;
}

std::vector<Member> Folder::members() const {
  std::vector<Member> members;
  for (const std::string& entry : names_in(root_ + "/members")) {
    if (entry.find('.') != std::string::npos) continue;
    const std::string path = fmt::format("{}/members/{}", root_, entry);
    std::error_code ignored;
    Member member{.entry = entry,
                  .has_ended = has_ended(path),
                  .published = fs::last_write_time(path, ignored)};
    if (member.has_ended) unlink(socket_of(member).c_str());
    std::ifstream file(path);
    uint64_t host = 0;
    uint16_t slot = 0;
    if (!(file >> member.end.node >> member.end.device >> member.device_index >> host >> slot))
      continue;
    member.host = HostId{host};
    member.slot = host::SlotNumber{slot};
    for (std::string word; file >> word;) {
      if (const auto address = host::IpAddress::parse(word)) member.addresses.push_back(*address);
    }
    if (!member.addresses.empty()) members.push_back(std::move(member));
  }
  std::ranges::sort(members, [](const Member& one, const Member& other) {
    return std::tie(one.has_ended, other.published) < std::tie(other.has_ended, one.published);
  });
  for (size_t ended = std::ranges::count(members, true, &Member::has_ended);
       ended > most_ended_members; --ended, members.pop_back()) {
    unlink(fmt::format("{}/members/{}", root_, members.back().entry).c_str());
  }
  return members;
}

// A socket's path must be short, and the folder's may not be.
std::string Folder::socket_of(const Member& member) const {
  return fmt::format("/proc/self/fd/{}/{}.socket", members_.get(), member.entry);
}

Result<Descriptor> Folder::listen(const Member& member) const {
  return host::listen_locally(socket_of(member));
}

Result<> Folder::change_plan(const std::function<Result<>(Plan&)>& change) const {
  if (flock(changes_.get(), LOCK_EX) != 0) return fail_errno("cannot lock the fabric");
  auto changed = plan().and_then([&](Plan plan) {
    return change(plan)
        .and_then([&] { return replace_file(root_ + "/plan", plan.text()); })
        .and_then([&](const Descriptor& /*file*/) { return count_change(); });
  });
  flock(changes_.get(), LOCK_UN);
  if (!changed) return changed;

  const Instant deadline = Clock::now() + patience_with_a_member;
  for (const Member& member : members()) {
    if (member.has_ended) continue;
    const auto call = host::LocalSocket::connect(socket_of(member), host::Users::any);
    pollfd hung_up{call ? call->fd() : -1, POLLIN};
    while (call && poll(&hung_up, 1, 5) != 1 && !is_stopped(call->peer_pid())) {
      if (Clock::now() < deadline) continue;
      changed = fail(ETIMEDOUT,
                     "the change is made, but a process of the node '{}' has not answered in {} s",
                     member.end.node, patience_with_a_member / 1s);
      break;
    }
  }
  return changed;
}

// TCP ports

std::string Folder::link_of(HostId host, const host::SocketAddress& address) const {
  return fmt::format("{}/ports/{}-{}-{}", root_, static_cast<uint64_t>(host),
                     address.ip.is_wildcard() ? "any" : address.ip.text(), address.port);
}

void Folder::claim_tcp_port(HostId host, const host::SocketAddress& address,
                            const std::string& node) const {
  release_tcp_port(host, address);  // A killed process leaves its link.
  std::error_code ignored;
  fs::create_symlink(node, link_of(host, address), ignored);
}

void Folder::release_tcp_port(HostId host, const host::SocketAddress& address) const {
  unlink(link_of(host, address).c_str());
}

std::string Folder::owner_of_tcp_port(HostId host, host::SocketAddress address) const {
  std::error_code error;
  std::string node = fs::read_symlink(link_of(host, address), error);
  address.ip = host::IpAddress::wildcard(true);
  return error ? fs::read_symlink(link_of(host, address), error).string() : node;
}

}  // namespace farwire::fabric
