#include "abi/discovery/tree.hpp"

#include <fmt/format.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "abi/discovery/port_counters.hpp"
#include "host/port_identity.hpp"

namespace farwire::discovery {
namespace {

using fmt::format;
using host::PortIdentity;

constexpr blksize_t block_size = 4096;
// No file system has this number, so our inodes are never taken for real ones.
const dev_t file_system = makedev(0, 0xfffff);
// The kernel's numbers for the first verbs device, and a likely one for the connection manager.
constexpr unsigned verbs_major = 231;
constexpr unsigned first_verbs_minor = 192;
const dev_t cm_device = makedev(10, 121);

std::string guid_text(uint64_t guid) {
  return format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, guid >> 32 & 0xffff, guid >> 16 & 0xffff,
                guid & 0xffff);
}

std::string gid_text(const host::IpAddress& ip) {
  std::string text;
  for (size_t index = 0; index < ip.bytes.size(); index += 2) {
    text += format("{}{:02x}{:02x}", index == 0 ? "" : ":", ip.bytes[index], ip.bytes[index + 1]);
  }
  return text;
}

void add_port(Tree& tree, const std::string& port, const PortIdentity& identity) {
  static_assert(PortIdentity::width_code == 2 && PortIdentity::speed_code == 32);
  tree.add_file(port + "/rate", "100 Gb/sec (4X EDR)");
  tree.add_file(port + "/state", identity.is_up ? "4: ACTIVE" : "1: DOWN");
  tree.add_file(port + "/phys_state", identity.is_up ? "5: LinkUp" : "2: Polling");
  tree.add_file(port + "/link_layer", identity.is_ethernet ? "Ethernet" : "InfiniBand");
  tree.add_file(port + "/lid", format("{:#x}", identity.shown_lid()));
  tree.add_file(port + "/sm_lid", format("{:#x}", identity.shown_lid()));
  tree.add_file(port + "/sm_sl", "0");
  tree.add_file(port + "/cap_mask", format("{:#010x}", identity.capabilities()));
  add_port_counters(tree, port);
  tree.add_file(port + "/lid_mask_count", "0");
  tree.add_file(port + "/pkeys/0", format("{:#06x}", PortIdentity::pkey));
  for (size_t index = 0; index < PortIdentity::gid_table_length; ++index) {
    const auto* gid = identity.gid_at(index);
    tree.add_file(format("{}/gids/{}", port, index),
                  gid_text(gid != nullptr ? gid->ip : host::IpAddress{}));
    const auto content = gid != nullptr ? Node::Content::fixed : Node::Content::unreadable;
    tree.add_file(format("{}/gid_attrs/types/{}", port, index),
                  identity.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1", content);
    tree.add_file(format("{}/gid_attrs/ndevs/{}", port, index),
                  gid != nullptr ? gid->interface_name : "", content);
  }
}

// All of them, in the kernel's words of 32 bits.
std::string mask_of_cores(long count) {
  std::string text = format("{:x}", (uint64_t{2} << (count - 1) % 32) - 1);
  for (long word = 0; word < (count - 1) / 32; ++word) text += ",ffffffff";
  return text;
}

void add_adapter(Tree& tree, const std::string& adapter, const Settings& settings,
                 const PortIdentity& identity) {
  tree.add_file(adapter + "/vendor", format("{:#06x}", settings.vendor_id));
  tree.add_file(adapter + "/device", format("{:#06x}", settings.part_id));
  tree.add_file(adapter + "/subsystem_vendor", format("{:#06x}", settings.vendor_id));
  tree.add_file(adapter + "/subsystem_device", format("{:#06x}", settings.part_id));
  tree.add_file(adapter + "/class", identity.is_ethernet ? "0x020000" : "0x020700");
  tree.add_file(adapter + "/revision", "0x00");
  tree.add_file(adapter + "/numa_node", "-1");
  static const long cores = std::max(sysconf(_SC_NPROCESSORS_CONF), 1L);
  tree.add_file(adapter + "/local_cpulist", cores == 1 ? "0" : format("0-{}", cores - 1));
  tree.add_file(adapter + "/local_cpus", mask_of_cores(cores));
  tree.add_directory(adapter + "/net/" + identity.interface_name);
  tree.add_directory(adapter + "/infiniband/" + identity.device_name);
  tree.add_directory(format("{}/infiniband_verbs/uverbs{}", adapter, identity.device_index));
}

// The formats are those of Documentation/ABI/stable/sysfs-class-infiniband in Linux.
void add_verbs_device(Tree& tree, const Settings& settings, const PortIdentity& identity) {
  const std::string device = "/sys/class/infiniband/" + identity.device_name;
  tree.add_file(device + "/node_type", settings.wire == Wire::iwarp ? "4: RNIC" : "1: CA");
  tree.add_file(device + "/node_guid", guid_text(identity.guid));
  tree.add_file(device + "/sys_image_guid", guid_text(identity.guid));
  tree.add_file(device + "/node_desc", identity.device_name);
  tree.add_file(device + "/fw_ver", FARWIRE_VERSION);
  tree.add_file(device + "/hw_rev", "0");
  tree.add_file(device + "/board_id", "farwire");
  tree.add_file(device + "/hca_type", "farwire");
  add_port(tree, device + "/ports/1", identity);
  add_adapter(tree, device + "/device", settings, identity);

  const unsigned index = identity.device_index;
  const dev_t verbs_device = makedev(verbs_major, first_verbs_minor + index);
  const std::string verbs = format("/sys/class/infiniband_verbs/uverbs{}", index);
  tree.add_file(verbs + "/abi_version", "1");
  tree.add_file(verbs + "/ibdev", identity.device_name);
  tree.add_file(verbs + "/dev", format("{}:{}", major(verbs_device), minor(verbs_device)));
  add_adapter(tree, verbs + "/device", settings, identity);

  // Tools of subnet management then get as far as a device, which says why it is missing.
  const std::string management = format("/sys/class/infiniband_mad/umad{}", index);
  tree.add_file(management + "/ibdev", identity.device_name);
  tree.add_file(management + "/port", "1");

  tree.add_device(format("/dev/infiniband/uverbs{}", index), verbs_device);
}

}  // namespace

Inode inode_of(std::string_view path) {
  uint32_t hash = 2'166'136'261;  // FNV-1a.
  for (const char letter : path) hash = (hash ^ static_cast<uint8_t>(letter)) * 16'777'619;
  return Inode{std::max(hash, 1U)};
}

std::string_view parent_of(std::string_view path) { return path.substr(0, path.rfind('/')); }

std::string_view name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

struct stat Node::status() const {
  struct stat status {};
  status.st_dev = file_system;
  status.st_ino = static_cast<ino_t>(inode_of(path));
  status.st_mode = mode;
  status.st_nlink = 1;  // For a directory, this tells find(1) not to count on it.
  status.st_rdev = device;
  status.st_size = static_cast<off_t>(text.size());
  status.st_blksize = block_size;
  return status;
}

Result<Tree> Tree::read() {
  auto settings = Settings::from_environment();
  if (!settings) return pass_on(settings);
  auto ports = PortIdentity::read(*settings);
  if (!ports) return pass_on(ports);
  Tree tree;
  for (const PortIdentity& port : *ports) add_verbs_device(tree, *settings, port);
  tree.add_file("/sys/class/infiniband_verbs/abi_version", "6");
  tree.add_file("/sys/class/infiniband_mad/abi_version", "5");
  tree.add_device("/dev/infiniband/rdma_cm", cm_device);
  return tree;
}

const Node* Tree::find(std::string_view path) const {
  const auto found = nodes_.find(path);
  return found == nodes_.end() ? nullptr : &found->second;
}

const Node* Tree::find(Inode inode) const {
  for (const auto& [path, node] : nodes_) {
    if (inode_of(path) == inode) return &node;
  }
  return nullptr;
}

std::vector<const Node*> Tree::children_of(std::string_view path) const {
  std::vector<const Node*> children;
  for (const auto& [child, node] : nodes_) {
    if (parent_of(child) == path) children.push_back(&node);
  }
  return children;
}

void Tree::add_directory(const std::string& path) { add({path, S_IFDIR | 0555}); }

void Tree::add_file(const std::string& path, std::string_view line, Node::Content content) {
  add({path, S_IFREG | 0444, format("{}\n", line), 0, content});
}

void Tree::add_device(const std::string& path, dev_t device) {
  add({path, S_IFCHR | 0666, "", device});
}

void Tree::add(Node node) {
  const std::string path = node.path;
  const bool is_new = nodes_.try_emplace(path, std::move(node)).second;
  if (is_new && std::ranges::count(roots, path) == 0) add_directory(std::string(parent_of(path)));
}

}  // namespace farwire::discovery
