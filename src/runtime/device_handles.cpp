#include "runtime/device_handles.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>

namespace farwire {
namespace {

std::array<ibv_device, Settings::most_devices> handles{};

void set_text(std::span<char> field, const std::string& text) {
  text.copy(field.data(), field.size() - 1);
}

}  // namespace

ibv_device* device_handle(const Settings& settings, unsigned index) {
  const bool is_iwarp = settings.wire == Wire::iwarp;
  const std::string name = settings.name_of_device(index);
  ibv_device wanted{.node_type = is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA,
                    .transport_type = is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB};
  set_text(wanted.name, name);
  set_text(wanted.dev_name, fmt::format("uverbs{}", index));
  set_text(wanted.dev_path, fmt::format("/sys/class/infiniband_verbs/uverbs{}", index));
  set_text(wanted.ibdev_path, "/sys/class/infiniband/" + name);
  ibv_device& handle = handles.at(index);
  // Other threads may be reading it.
  if (handle.node_type != wanted.node_type || std::strcmp(handle.name, wanted.name) != 0) {
    handle = wanted;
  }
  return &handle;
}

std::optional<unsigned> index_of_handle(const ibv_device* handle) {
  for (unsigned index = 0; index < handles.size(); ++index) {
    if (&handles[index] == handle) return index;
  }
  return std::nullopt;
}

}  // namespace farwire
