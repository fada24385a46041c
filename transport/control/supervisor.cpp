#include "transport/control/supervisor.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"
#include "base/log.hpp"

namespace tutti::transport {

std::uint64_t identity_of_growth(const tutti_id_t& id) noexcept {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&id), sizeof id});
}

void tell_supervisor(const Settings& settings, SupervisorEvent event, std::uint64_t identity,
                     const std::vector<std::int32_t>& ranks) noexcept try {
  constexpr std::array kEventNames{"admitted", "abandoned",  "turned-away", "joining",
                                   "joined",   "recovering", "recovered",   "returned"};
  const std::string_view place = settings.supervisor;
  const std::size_t slash = place.find('/');
  if (slash == std::string_view::npos) return;
  const std::string text =
      fmt::format("{} {} {:016x} {}", place.substr(slash + 1), kEventNames.at(static_cast<std::size_t>(event)),
                  identity, fmt::join(ranks, " "));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t name_bytes = place.substr(0, slash).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name_bytes);

  // The socket's queue is short, and all ranks have news at once.
  const FileDescriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  const timeval patience{.tv_sec = 1};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  while (::sendto(socket.get(), text.data(), text.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address), length) <
         0) {
    if (errno != EINTR) fail(TUTTI_ERROR_SYSTEM, "{}", describe_errno(errno));
  }
} catch (...) {
  log(TUTTI_LOG_WARN, -1, "cannot tell `tutti run` what this rank does: {}", current_error().what());
}

}  // namespace tutti::transport
