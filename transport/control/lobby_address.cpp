#include "transport/control/lobby_address.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "transport/control/socket.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kMostLobbyHosts = 32;
constexpr int kLongestSilenceMs = 5000;

HostAndPort parse_lobby_host(std::string_view text) {
  try {
    return HostAndPort::parse(text);
  } catch (const Error&) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "TUTTI_LOBBY has \"{}\"; give host:port or [IPv6]:port, such as node0:29500,node1:29500", text);
  }
}

}  // namespace

LobbyAddress::LobbyAddress(const Settings& settings)
    : silence_ms{std::min(partition_timeout_ms(settings.timeout_ms), kLongestSilenceMs)} {
  const std::vector<std::string_view> entries = split_at(settings.lobby, ',');
  if (entries.empty() || entries.size() > kMostLobbyHosts) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "TUTTI_LOBBY names {} machines; set it to host:port for 1 to {} of the job's, or for a name that all have",
         entries.size(), kMostLobbyHosts);
  }
  // Several processes share the port, so on loopback too only the secret keeps two jobs apart.
  if (settings.token.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "TUTTI_LOBBY needs the job's secret; set TUTTI_TOKEN to the same long random text on ranks and newcomers");
  }
  for (const std::string_view entry : entries) {
    const HostAndPort host = parse_lobby_host(entry);
    const std::optional<Address> numeric = host.numeric();
    if (numeric && numeric->host == Address{}.host)
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} in TUTTI_LOBBY names no machine; give an address of a rank's", entry);
    if (!hosts.empty() && host.port != hosts.front().address.port) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "TUTTI_LOBBY has the ports {} and {}; give all its machines the same one",
           hosts.front().address.port, host.port);
    }
    const bool stays_here = numeric ? numeric->is_loopback() : in_lower_case(host.host) == "localhost";
    hosts.push_back({.address = numeric.value_or(Address{.port = host.port}),
                     .secret = Secret::from_token("lobby " + settings.token),
                     .from_launcher = true,
                     .is_public = !stays_here,
                     .host_name = numeric ? "" : host.host});
    is_public = is_public || !stays_here;
  }
}

}  // namespace tutti::transport
