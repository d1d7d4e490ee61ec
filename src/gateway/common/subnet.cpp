#include "gateway/common/subnet.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>

namespace farwire::gateway {
namespace {

constexpr unsigned address_bits = 128, ipv4_prefix_bits = 96;
constexpr size_t ipv4_offset = ipv4_prefix_bits / 8;
constexpr std::array<uint8_t, 16> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

Subnet::Subnet(const Bytes& address, unsigned length) : address_(address), length_(length) {
  for (unsigned bit = length; bit < address_bits; ++bit) {
    address_[bit / 8] &= static_cast<uint8_t>(~(0x80U >> bit % 8));
  }
}

bool Subnet::is_ipv4() const {
  return std::equal(address_.begin(), address_.begin() + ipv4_offset, ipv4_prefix.begin());
}

std::optional<Subnet> Subnet::with_mask(const Subnet& mask) const {
  Bytes bits = mask.address_;
  if (is_ipv4()) std::fill_n(bits.begin(), ipv4_offset, 0xff);
  unsigned length = 0;
  for (const uint8_t byte : bits) length += static_cast<unsigned>(std::popcount(byte));
  if (mask.is_ipv4() != is_ipv4() || Subnet(bits, length).address_ != bits) return std::nullopt;
  return Subnet(address_, length);
}

std::optional<Subnet> Subnet::parse(std::string_view text) {
  const size_t slash = text.find('/');
  std::string host(text.substr(0, slash));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Bytes bytes = ipv4_prefix;
  const bool is_dotted = inet_pton(AF_INET, host.c_str(), &bytes[ipv4_offset]) == 1;
  if (!is_dotted && inet_pton(AF_INET6, host.c_str(), bytes.data()) != 1) return std::nullopt;
  const Subnet one(bytes, address_bits);
  if (slash == std::string_view::npos) return one;

  const std::string_view suffix = text.substr(slash + 1);
  if (suffix.find('.') != std::string_view::npos && suffix.find('/') == std::string_view::npos) {
    const auto mask = parse(suffix);
    return mask ? one.with_mask(*mask) : std::nullopt;
  }
  unsigned length = 0;
  const unsigned implied = is_dotted ? ipv4_prefix_bits : 0;
  const auto [stop, error] = std::from_chars(suffix.begin(), suffix.end(), length);
  if (error != std::errc{} || stop != suffix.end() || length > address_bits - implied) {
    return std::nullopt;
  }
  return Subnet(bytes, implied + length);
}

bool Subnet::contains(const Subnet& other) const {
  return is_ipv4() == other.is_ipv4() && length_ <= other.length_ &&
         Subnet(other.address_, length_) == *this;
}

std::string Subnet::text() const {
  std::array<char, INET6_ADDRSTRLEN> host{};
  inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &address_[is_ipv4() ? ipv4_offset : 0], host.data(),
            host.size());
  return fmt::format("{}/{}", host.data(), length_ - (is_ipv4() ? ipv4_prefix_bits : 0));
}

bool admits(const std::vector<Subnet>& allowed, std::string_view host) {
  const auto one = Subnet::parse(host);
  return one &&
         std::ranges::any_of(allowed, [&](const Subnet& subnet) { return subnet.contains(*one); });
}

std::string text_of(const std::vector<Subnet>& subnets) {
  std::string text;
  for (const Subnet& subnet : subnets) text += (text.empty() ? "" : ", ") + subnet.text();
  return text;
}

}  // namespace farwire::gateway
