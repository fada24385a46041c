#include "transport/control/socket.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"

namespace tutti::transport {
namespace {

constexpr int kListenBacklog = 65535;  // The kernel lowers it to its own limit.

/// Gives no socket if the kernel lacks IPv6.
FileDescriptor open_socket(int family, int type = SOCK_STREAM | SOCK_NONBLOCK) {
  FileDescriptor socket{::socket(family, type | SOCK_CLOEXEC, 0)};
  if (!socket && (family != AF_INET6 || errno != EAFNOSUPPORT)) {
    fail(TUTTI_ERROR_SYSTEM, "cannot open a socket ({}); raise the limit on open files (ulimit -n)",
         describe_errno(errno));
  }
  return socket;
}

void set_socket_option(const FileDescriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

using BindOrConnect = decltype(&::connect);

bool use_address(BindOrConnect use, const FileDescriptor& socket, const Address& address) {
  sockaddr_storage storage{};
  const socklen_t length = address.fill(storage);
  return use(socket.get(), reinterpret_cast<sockaddr*>(&storage), length) == 0;
}

bool use_local_name(BindOrConnect use, const FileDescriptor& socket, std::uint64_t name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = fmt::format("tutti-{:016x}", name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return use(socket.get(), reinterpret_cast<sockaddr*>(&address),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

Dialled try_listening(const Address& address, bool shares_port) {
  const bool everywhere = address.family == AF_UNSPEC;
  Address bound = address;
  if (everywhere) bound.family = AF_INET6;
  FileDescriptor socket = open_socket(bound.family);
  if (!socket && everywhere) {
    bound.family = AF_INET;
    socket = open_socket(AF_INET);
  }
  if (socket) {
    if (everywhere && bound.family == AF_INET6) set_socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bound.port != 0) set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (shares_port) set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    // Ranks speak first, so the kernel may keep silent clients to itself.
    set_socket_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10);
    if (use_address(::bind, socket, bound) && ::listen(socket.get(), kListenBacklog) == 0) return {std::move(socket)};
  }
  return {.error = socket ? errno : EAFNOSUPPORT};
}

}  // namespace

FileDescriptor listen_beside_others(const Address& address) {
  Dialled result = try_listening(address, true);
  if (result.socket) return std::move(result.socket);
  fail(TUTTI_ERROR_SYSTEM, "cannot listen at port {} ({}); give TUTTI_LOBBY one that is free on all machines",
       address.port, describe_errno(result.error));
}

FileDescriptor listen_at(const Address& address, bool only_if_free) {
  Dialled result = try_listening(address, false);
  if (result.socket) return std::move(result.socket);
  const int error = result.error;
  if (only_if_free && (error == EADDRINUSE || error == EADDRNOTAVAIL)) return {};
  fail(TUTTI_ERROR_SYSTEM, "cannot listen at {} ({}); {}", address.text(), describe_errno(error),
       error == EADDRINUSE ? "another program or a second rank 0 has the port, so give TUTTI_ROOT a free one"
                           : "TUTTI_ROOT must name the machine of rank 0, and TUTTI_INTERFACE one that is up");
}

FileDescriptor listen_locally(std::uint64_t name) {
  FileDescriptor socket = open_socket(AF_UNIX);
  if (!use_local_name(::bind, socket, name) || ::listen(socket.get(), kListenBacklog) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot listen on a Unix socket ({}); allow abstract sockets in this sandbox",
         describe_errno(errno));
  }
  return socket;
}

Dialled dial(const Address& address) {
  FileDescriptor socket = open_socket(address.family == AF_INET6 ? AF_INET6 : AF_INET);
  if (!socket) return {.error = EAFNOSUPPORT};
  // The port that the kernel lends this socket may be the one that rank 0 is about to listen at.
  set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!use_address(::connect, socket, address) && errno != EINPROGRESS) return {.error = errno};
  // It may even be the port dialled, which joins the socket to itself.
  if (local_address(socket) == address) return {.error = ECONNREFUSED};
  return {std::move(socket)};
}

Dialled dial_locally(std::uint64_t name) {
  // A Unix socket connects at once or not at all, so only a blocking one can wait out a full backlog.
  FileDescriptor socket = open_socket(AF_UNIX, SOCK_STREAM);
  const timeval timeout{.tv_sec = 2};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  while (!use_local_name(::connect, socket, name)) {
    if (errno != EINTR) return {.error = errno};
  }
  if (::fcntl(socket.get(), F_SETFL, O_NONBLOCK) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot make a socket non-blocking ({}); allow fcntl in this sandbox",
         describe_errno(errno));
  }
  return {std::move(socket)};
}

Address local_address(const FileDescriptor& socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  if (::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &length) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot read a socket's address ({}); check the process's limits and sandbox",
         describe_errno(errno));
  }
  return Address::from(reinterpret_cast<sockaddr*>(&storage));
}

std::optional<Address> source_towards(const Address& peer) {
  const FileDescriptor socket = open_socket(peer.family == AF_INET6 ? AF_INET6 : AF_INET, SOCK_DGRAM);
  if (!socket || !use_address(::connect, socket, peer)) return std::nullopt;
  return local_address(socket).at_port(0);
}

int partition_timeout_ms(std::int64_t timeout_ms) {
  constexpr std::int64_t kLongest = 60000;
  return static_cast<int>(timeout_ms < 0 ? kLongest : std::clamp<std::int64_t>(timeout_ms / 2, 1500, kLongest));
}

void tune_connection(const FileDescriptor& socket, int timeout_ms) {
  const int probe_seconds = std::max(1, timeout_ms / 6000);
  set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
  set_socket_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout_ms);
}

std::size_t descriptor_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 1024;
}

}  // namespace tutti::transport
