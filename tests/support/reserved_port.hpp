#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tutti::test {

/// Keeps the kernel from giving a loopback port away, before and between the times that the library listens there.
class ReservedPort {
 public:
  ReservedPort() {
    const int on = 1;
    socklen_t length = sizeof bound_;
    auto* const generic = reinterpret_cast<sockaddr*>(&bound_);
    if (::setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 || ::bind(socket_, generic, length) != 0 ||
        ::getsockname(socket_, generic, &length) != 0) {
      const int error = errno;
      ::close(socket_);
      throw std::system_error{error, std::generic_category(), "cannot reserve a port on loopback"};
    }
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { ::close(socket_); }

  [[nodiscard]] int port() const { return ntohs(bound_.sin_port); }

 private:
  int socket_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in bound_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace tutti::test
