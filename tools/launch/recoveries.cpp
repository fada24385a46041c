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

std::string Recoveries::add_process(std::size_t process) {
  const std::string key = random_token();
  by_key_[key] = process;
  processes_.resize(process + 1);
  return name_ + "/" + key;
}

void Recoveries::read_news() {
  constexpr int kMostAtOnce = 4096;  // More than the socket holds. A stranger must not keep signals waiting.
  for (int count = 0; count < kMostAtOnce; ++count) {
    const ssize_t length = recv(socket_, nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (length < 0) return;
    std::string text(static_cast<std::size_t>(length), ' ');
    if (recv(socket_, text.data(), text.size(), 0) == length) take_notice(text);
  }
}

/// transport/control/supervisor.hpp has the events.
void Recoveries::take_notice(const std::string& text) {
  std::istringstream words{text};
  std::string key;
  std::string event;
  std::string identity;
  words >> key >> event >> identity;
  const auto sender = by_key_.find(key);
  if (sender == by_key_.end()) return;
  Process& process = processes_[sender->second];
  std::int32_t rank = 0;
  if (event == "admitted" || event == "turned-away") {
    process.growth = event == "admitted" ? identity : "";
    if (!process.has_joined) process.ranks.clear();
  } else if (event == "joining" || event == "joined") {
    if (words >> rank) process.ranks[identity] = rank;
    if (event == "joined") process.has_joined = true;
  } else if (event == "abandoned") {
    abandoned_.insert(identity);
  } else if (event == "recovering") {
    process.recovering.insert(identity);
    process.has_joined = true;
  } else if (event == "returned") {
    process.recovering.erase(identity);
  } else if (event == "recovered") {
    process.recovering.erase(identity);
    process.recovered.insert(identity);
    for (std::set<std::int32_t>& lost = lost_[identity]; words >> rank;) lost.insert(rank);
  }
}

bool Recoveries::is_left_behind(std::size_t process) const {
  const Process& own = processes_[process];
  if (!own.has_joined && abandoned_.contains(own.growth)) return true;
  return std::ranges::any_of(own.ranks, [&](const auto& place) {
    const auto lost = lost_.find(place.first);
    // Ranks may shrink into several children, each without the others.
    return lost != lost_.end() && lost->second.contains(place.second) && !own.recovered.contains(place.first);
  });
}

}  // namespace tutti::tools
