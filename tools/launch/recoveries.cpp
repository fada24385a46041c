#include "launch/recoveries.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <sstream>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {

std::string random_token() {
  std::array<std::uint64_t, 2> secret{};
  if (getentropy(secret.data(), sizeof secret) != 0) throw Problem{"cannot make a token: {}", describe_errno(errno)};
  return fmt::format("{:016x}{:016x}", secret[0], secret[1]);
}

Recoveries::Recoveries()
    : name_{"tutti-run-" + random_token()}, socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)} {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = offsetof(sockaddr_un, sun_path) + 1 + name_.copy(&address.sun_path[1], name_.size());
  if (socket_ >= 0 && bind(socket_, reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(length)) == 0) return;
  const int error = errno;
  if (socket_ >= 0) close(socket_);
  throw Problem{"cannot listen on a Unix socket: {}; allow abstract sockets in this sandbox", describe_errno(error)};
}

Recoveries::~Recoveries() { close(socket_); }

std::string Recoveries::add_process() {
  const std::string key = random_token();
  by_key_[key] = processes_.size();
  processes_.emplace_back();
  return name_ + "/" + key;
}

void Recoveries::read_news() {
  constexpr int kMostAtOnce = 4096;  // More than the socket holds. A stranger must not keep signals waiting.
  std::array<char, 128> datagram{};
  for (int count = 0; count < kMostAtOnce; ++count) {
    const ssize_t length = recv(socket_, datagram.data(), datagram.size(), 0);
    if (length < 0) return;
    std::string key;
    std::string event;
    std::string communicator;
    std::istringstream{std::string(datagram.data(), static_cast<std::size_t>(length))} >> key >> event >> communicator;
    const auto sender = by_key_.find(key);
    if (sender == by_key_.end()) continue;
    Process& process = processes_[sender->second];
    if (event == "joined") process.joined.insert(communicator);
    if (event == "recovering") process.recovers = true;
    if (event == "recovered") {
      process.recovered.insert(communicator);
      recovered_.insert(communicator);
    }
  }
}

bool Recoveries::is_left_behind(std::size_t process) const {
  const Process& own = processes_[process];
  return std::ranges::any_of(recovered_, [&](const std::string& communicator) {
    return own.joined.contains(communicator) && !own.recovered.contains(communicator);
  });
}

}  // namespace tutti::tools
