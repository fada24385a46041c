#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <future>
#include <optional>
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
  [[nodiscard]] Address at_port(std::uint16_t other) const { return {family, other, host}; }
  bool operator==(const Address&) const = default;
};

inline constexpr Address kLoopbackAddress{AF_INET, 0, {127, 0, 0, 1}};

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;

  /// Reads "host:port" or "[IPv6]:port".
  [[nodiscard]] static HostAndPort parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  /// Nothing if the host is a name.
  [[nodiscard]] std::optional<Address> numeric() const;
  /// All of the host's addresses, IPv4 first. It may block for as long as the name servers take.
  [[nodiscard]] std::vector<Address> resolve_all() const;
  /// Likewise, on a thread that nobody has to wait for.
  [[nodiscard]] std::future<std::vector<Address>> resolve_in_background() const;
};

struct Interface {
  std::string name;
  Address address;
};

/// This machine's running interfaces, once for each address that another machine could name.
[[nodiscard]] std::vector<Interface> list_interfaces();
/// Whether a running interface has this address, at whatever port.
[[nodiscard]] bool is_own_address(const Address& address);
/// Those that `filter`, in the form of TUTTI_INTERFACE, allows, best first. Where the filter leaves a choice, `proven`
/// comes first: an address that is known to work. Throws if there is none.
[[nodiscard]] std::vector<Interface> sort_interfaces(std::span<const Interface> interfaces, std::string_view filter,
                                                     const Address& proven = {});
[[nodiscard]] inline Interface choose_interface(std::span<const Interface> interfaces, std::string_view filter,
                                                const Address& proven = {}) {
  return sort_interfaces(interfaces, filter, proven).front();
}

}  // namespace tutti::transport
