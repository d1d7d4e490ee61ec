#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace farwire::gateway {

class Subnet {
 public:
  // "192.0.2.0/24", "2001:db8::/32", "192.0.2.0/255.255.255.0", or one address.
  static std::optional<Subnet> parse(std::string_view text);

  bool contains(const Subnet& other) const;
  std::string text() const;
  bool operator==(const Subnet&) const = default;

 private:
  // An IPv4 address is kept as ::ffff:a.b.c.d.
  using Bytes = std::array<uint8_t, 16>;

  Subnet(const Bytes& address, unsigned length);
  std::optional<Subnet> with_mask(const Subnet& mask) const;
  bool is_ipv4() const;

  Bytes address_;
  unsigned length_;
};

// Whether --allow names an address.
bool admits(const std::vector<Subnet>& allowed, std::string_view host);
std::string text_of(const std::vector<Subnet>& subnets);

}  // namespace farwire::gateway
