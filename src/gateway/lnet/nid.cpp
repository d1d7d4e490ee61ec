#include "gateway/lnet/nid.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include "util/text.hpp"

namespace farwire::lnet {

std::optional<Nid> Nid::parse(std::string_view text) {
  // Lustre's tools print the kernel's PID before it.
  constexpr std::string_view pid = "12345-";
  if (trimmed(text).starts_with(pid)) text = trimmed(text).substr(pid.size());
  const size_t at = text.find('@');
  const std::string network =
      at == std::string_view::npos ? "tcp" : lower_case(trimmed(text.substr(at + 1)));
  const bool is_tcp = network.starts_with("tcp");
  if (!is_tcp && !network.starts_with("o2ib")) return std::nullopt;
  const std::string digits = network.substr(is_tcp ? 3 : 4);
  const uint64_t number = digits.empty() ? 0 : count_from(digits).value_or(UINT64_MAX);
  in_addr address{};
  if (number > UINT16_MAX ||
      inet_pton(AF_INET, std::string(trimmed(text.substr(0, at))).c_str(), &address) != 1) {
    return std::nullopt;
  }
  return of(is_tcp ? Driver::tcp : Driver::o2ib, static_cast<uint16_t>(number),
            ntohl(address.s_addr));
}

std::string Nid::host() const {
  const uint32_t ip = address();
  return fmt::format("{}.{}.{}.{}", ip >> 24, ip >> 16 & 0xff, ip >> 8 & 0xff, ip & 0xff);
}

std::string Nid::text() const {
  const uint32_t number = network() & UINT16_MAX;
  const std::string suffix = number == 0 ? "" : std::to_string(number);
  switch (driver()) {
    case Driver::tcp: return host() + "@tcp" + suffix;
    case Driver::o2ib: return host() + "@o2ib" + suffix;
    case Driver::lo: return fmt::format("{}@lo", address());
  }
  return fmt::format("{:#x}", bits);
}

}  // namespace farwire::lnet
