#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::transport {

/// An IPv4 or IPv6 address and port, as plain bytes.
struct Address {
  std::uint16_t family = AF_UNSPEC;
  std::uint16_t port = 0;
  std::array<std::uint8_t, 16> host{};

  [[nodiscard]] static Address from(const sockaddr* address);
  /// Returns the length used.
  socklen_t fill(sockaddr_storage& address) const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string text() const;
  bool operator==(const Address&) const = default;
};

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;

  /// Reads "host:port" or "[IPv6]:port".
  [[nodiscard]] static HostAndPort parse(std::string_view text);
  [[nodiscard]] Address resolve() const;
};

struct Interface {
  std::string name;
  Address address;
};

/// This machine's running interfaces, once for each address that another machine could name.
[[nodiscard]] std::vector<Interface> list_interfaces();
/// The best of those that `filter`, in the form of TUTTI_INTERFACE, allows. Throws if there is none.
[[nodiscard]] Interface choose_interface(std::span<const Interface> interfaces, std::string_view filter);

}  // namespace tutti::transport
