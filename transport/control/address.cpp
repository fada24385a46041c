#include "transport/control/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace tutti::transport {
namespace {

/// Lower is better. Bridges and the host's ends of containers seldom lead to other machines.
int interface_grade(const Interface& interface) {
  if (interface.address.is_loopback()) return 3;
  for (const char* prefix : {"docker", "veth", "virbr", "br-", "cni", "flannel", "lxc", "podman", "tun", "tap"}) {
    if (interface.name.starts_with(prefix)) return 2;
  }
  return interface.name.starts_with("ib") ? 0 : 1;
}

/// The position of the first prefix that allows `name`. A ^ excludes its prefix and all later ones.
std::optional<std::size_t> position_in_filter(std::string_view name, std::string_view filter) {
  std::optional<std::size_t> position;
  std::size_t included = 0;
  bool excluding = false;
  for (std::string_view prefix : split_at(filter, ',')) {
    if (prefix.starts_with('^')) {
      excluding = true;
      prefix = trimmed(prefix.substr(1));
    }
    const bool matches = !prefix.empty() && in_lower_case(name).starts_with(in_lower_case(prefix));
    if (excluding && matches) return std::nullopt;
    if (matches && !position) position = included;
    if (!excluding) ++included;
  }
  return included == 0 ? 0 : position;
}

/// Returns the error code of getaddrinfo().
int look_up_host(const HostAndPort& target, int flags, std::vector<Address>& addresses) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(target.host.c_str(), nullptr, &hints, &found); error != 0) return error;
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner{found, ::freeaddrinfo};
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const Address address = Address::from(entry->ai_addr).at_port(target.port);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return 0;
}

}  // namespace

Address Address::from(const sockaddr* address) {
  Address result{.family = address->sa_family};
  if (result.family == AF_INET) {
    const auto* ip = reinterpret_cast<const sockaddr_in*>(address);
    result.port = ntohs(ip->sin_port);
    std::memcpy(result.host.data(), &ip->sin_addr, sizeof ip->sin_addr);
  } else if (result.family == AF_INET6) {
    const auto* ip = reinterpret_cast<const sockaddr_in6*>(address);
    result.port = ntohs(ip->sin6_port);
    std::memcpy(result.host.data(), &ip->sin6_addr, sizeof ip->sin6_addr);
  }
  return result;
}

socklen_t Address::fill(sockaddr_storage& address) const {
  if (family == AF_INET6) {
    sockaddr_in6 ip{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&ip.sin6_addr, host.data(), sizeof ip.sin6_addr);
    std::memcpy(&address, &ip, sizeof ip);
    return sizeof ip;
  }
  sockaddr_in ip{.sin_family = AF_INET, .sin_port = htons(port)};
  std::memcpy(&ip.sin_addr, host.data(), sizeof ip.sin_addr);
  std::memcpy(&address, &ip, sizeof ip);
  return sizeof ip;
}

bool Address::is_loopback() const {
  return family == AF_INET6 ? std::memcmp(host.data(), &in6addr_loopback, host.size()) == 0 : host[0] == 127;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> name{};
  ::inet_ntop(family == AF_INET6 ? AF_INET6 : AF_INET, host.data(), name.data(), name.size());
  if (port == 0) return name.data();
  return family == AF_INET6 ? fmt::format("[{}]:{}", name.data(), port) : fmt::format("{}:{}", name.data(), port);
}

HostAndPort HostAndPort::parse(std::string_view text) {
  text = trimmed(text);
  const std::size_t colon = text.rfind(':');
  std::string_view name = text.substr(0, colon);
  const bool bracketed = name.size() >= 2 && name.front() == '[' && name.back() == ']';
  if (bracketed) name = name.substr(1, name.size() - 2);
  const std::int64_t number = colon == std::string_view::npos ? 0 : parse_integer(text.substr(colon + 1)).value_or(0);
  // A name that is not found is tried until the timeout, so one that can never be found must be refused here.
  const bool malformed = name.empty() || name.size() > 254 || printable(name) != name ||
                         name.find_first_of(" /\\,;$=@\"'(){}[]<>") != std::string_view::npos;
  if (malformed || number < 1 || number > 65535 || (!bracketed && name.find(':') != std::string_view::npos)) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "\"{}\" is not an address; give TUTTI_ROOT as host:port or [IPv6]:port, with a port from 1 to 65535", text);
  }
  return {std::string{name}, static_cast<std::uint16_t>(number)};
}

std::string HostAndPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::optional<Address> HostAndPort::numeric() const {
  std::vector<Address> addresses;
  if (look_up_host(*this, AI_NUMERICHOST, addresses) != 0) return std::nullopt;
  return addresses.front();
}

std::vector<Address> HostAndPort::resolve_all() const {
  std::vector<Address> addresses;
  if (const int error = look_up_host(*this, 0, addresses); error != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot find the host \"{}\" ({}); check TUTTI_ROOT, or give an IP address there", host,
         ::gai_strerror(error));
  }
  // Ranks should end up on one network, and machines sort the two families differently.
  std::stable_partition(addresses.begin(), addresses.end(), [](const Address& one) { return one.family == AF_INET; });
  return addresses;
}

std::future<std::vector<Address>> HostAndPort::resolve_in_background() const {
  auto task = std::make_shared<std::packaged_task<std::vector<Address>()>>([*this] { return resolve_all(); });
  auto result = task->get_future();
  start_thread("tutti-lookup", [task] { (*task)(); }).detach();
  return result;
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot list the network interfaces ({}); check the process's limits and sandbox",
         describe_errno(errno));
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner{first, ::freeifaddrs};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    const Address address = Address::from(entry->ifa_addr);
    const bool link_local = address.host[0] == 0xfe && (address.host[1] & 0xc0U) == 0x80;
    if (address.family == AF_INET || (address.family == AF_INET6 && !link_local)) {
      interfaces.push_back({entry->ifa_name, address});
    }
  }
  return interfaces;
}

bool is_own_address(const Address& address) {
  return address.is_loopback() || std::ranges::count(list_interfaces(), address.at_port(0), &Interface::address) != 0;
}

std::vector<Interface> sort_interfaces(std::span<const Interface> interfaces, std::string_view filter,
                                       const Address& proven) {
  std::multimap<std::tuple<std::size_t, bool, int, bool>, const Interface*> allowed;
  std::string present;
  for (const Interface& interface : interfaces) {
    append_item(present, interface.name + " " + interface.address.text());
    if (const auto position = position_in_filter(interface.name, filter)) {
      allowed.emplace(std::tuple{*position, interface.address != proven.at_port(0), interface_grade(interface),
                                 interface.address.family == AF_INET6},
                      &interface);
    }
  }
  if (allowed.empty()) {
    fail(TUTTI_ERROR_SYSTEM, "no running network interface fits TUTTI_INTERFACE=\"{}\"; name one of these: {}", filter,
         present.empty() ? "none is up, so bring up lo" : present);
  }
  std::vector<Interface> sorted;
  sorted.reserve(allowed.size());
  for (const auto& [order, interface] : allowed) sorted.push_back(*interface);
  return sorted;
}

}  // namespace tutti::transport
