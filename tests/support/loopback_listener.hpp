#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace tutti::test {

/// Holds a TCP port on loopback, and never answers there.
class LoopbackListener {
 public:
  LoopbackListener() {
    socklen_t length = sizeof bound_;
    auto* const generic = reinterpret_cast<sockaddr*>(&bound_);
    if (::bind(socket_, generic, length) != 0 || ::listen(socket_, 8) != 0 ||
        ::getsockname(socket_, generic, &length) != 0) {
      const int error = errno;
      ::close(socket_);
      throw std::system_error{error, std::generic_category(), "cannot listen on loopback"};
    }
  }
  LoopbackListener(const LoopbackListener&) = delete;
  LoopbackListener& operator=(const LoopbackListener&) = delete;
  ~LoopbackListener() { ::close(socket_); }

  [[nodiscard]] int port() const { return ntohs(bound_.sin_port); }
  [[nodiscard]] std::string address() const { return "127.0.0.1:" + std::to_string(port()); }

 private:
  int socket_ = ::socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in bound_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace tutti::test
