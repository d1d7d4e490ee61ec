#include "harness/device.hpp"

#include <cstdlib>
#include <span>

#include "harness/check.hpp"
#include "harness/hosts.hpp"

namespace behaviour {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::chrono::milliseconds stop_time(std::chrono::milliseconds usual) {
  const std::string seconds = variable("BEHAVIOUR_STOP_SECONDS", "");
  return seconds.empty() ? usual : std::chrono::seconds(std::stoi(seconds));
}

std::string device_name() { return variable("BEHAVIOUR_DEVICE", "farwire0"); }

int device_count() { return std::stoi(variable("FARWIRE_DEVICES", "1")); }

bool on_farwire() { return device_name().starts_with("farwire"); }

// BEHAVIOUR_NO_EXCUSES holds rxe to the specification, which shows where it still departs.
bool on_rxe() {
  return device_name().starts_with("rxe") && variable("BEHAVIOUR_NO_EXCUSES", "").empty();
}

bool on_iwarp() { return on_farwire() && variable("FARWIRE_WIRE", "") == "iwarp"; }

bool on_roce() {
  return on_farwire() && !on_iwarp() && (has_two_hosts() || variable("FARWIRE_WIRE", "") == "roce");
}

bool on_shared_memory() { return on_farwire() && !on_roce() && !on_iwarp(); }

std::string shm_tier() { return variable("FARWIRE_SHM_TIER", "auto"); }

ibv_context* open_device() {
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  if (list == nullptr) return nullptr;
  ibv_context* context = nullptr;
  errno = ENODEV;
  for (ibv_device* device : std::span(list, count)) {
    if (ibv_get_device_name(device) == device_name()) context = ibv_open_device(device);
  }
  const int error = errno;
  ibv_free_device_list(list);
  errno = error;
  return context;
}

ibv_device_attr device_attributes(ibv_context* context) {
  ibv_device_attr attributes{};
  check(ibv_query_device(context, &attributes));
  return attributes;
}

ibv_port_attr port_attributes(ibv_context* context) {
  ibv_port_attr attributes{};
  check(ibv_query_port(context, port_number, &attributes));
  return attributes;
}

PortAddress address_of(ibv_context* context) {
  const auto port = port_attributes(context);
  PortAddress address{.lid = port.lid, .needs_grh = port.link_layer == IBV_LINK_LAYER_ETHERNET};
  check(ibv_query_gid(context, port_number, gid_index, &address.gid));
  return address;
}

ibv_ah_attr path_to(const PortAddress& port, bool with_grh) {
  ibv_ah_attr path{.dlid = port.lid, .port_num = port_number};
  if (with_grh || port.needs_grh) {
    path.is_global = 1;
    path.grh = {.dgid = port.gid, .sgid_index = gid_index, .hop_limit = 64};
  }
  return path;
}

}  // namespace behaviour
