#include "transport/control/connections.hpp"

#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace tutti::transport {
namespace {

constexpr ConnectionId kWakeupId = 0;
constexpr auto kUnverifiedLifetime = std::chrono::seconds{30};
constexpr int kBurst = 64;  // Accepts or reads on one socket before the others get their turn.

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

ssize_t send_with_file(int socket, std::span<std::byte> bytes, const FileDescriptor& file) {
  iovec vector{bytes.data(), bytes.size()};
  msghdr message{.msg_iov = &vector, .msg_iovlen = 1};
  DescriptorSpace space;
  if (file) {
    message.msg_control = &space;
    message.msg_controllen = sizeof space;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int descriptor = file.get();
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t receive_into(int socket, FrameParser& parser) {
  std::array<std::byte, 16384> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init): the kernel fills it.
  iovec vector{buffer.data(), buffer.size()};
  DescriptorSpace space;
  msghdr message{.msg_iov = &vector, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
  const ssize_t received = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (received <= 0) return received;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    parser.add(FileDescriptor{descriptor});
  } else if ((message.msg_flags & MSG_CTRUNC) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot take a descriptor from a peer; raise the limit on open files (ulimit -n)");
  }
  parser.add(std::span{buffer}.first(static_cast<std::size_t>(received)));
  return received;
}

/// Whether a read that failed says nothing about the connection.
bool may_retry(int error) { return error == EAGAIN || error == EINTR || error == ENOMEM; }

void watch_descriptor(const FileDescriptor& epoll, int operation, const FileDescriptor& file, ConnectionId id,
                      std::uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = id}};
  if (::epoll_ctl(epoll.get(), operation, file.get(), &event) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot watch a socket ({}); raise fs.epoll.max_user_watches", describe_errno(errno));
  }
}

}  // namespace

Connections::Connections(int timeout_ms, std::size_t largest_body)
    : timeout_ms_{timeout_ms},
      largest_body_{largest_body},
      epoll_{::epoll_create1(EPOLL_CLOEXEC)},
      wakeup_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
  if (!epoll_ || !wakeup_) {
    fail(TUTTI_ERROR_SYSTEM, "cannot set up the control plane ({}); raise the limit on open files (ulimit -n)",
         describe_errno(errno));
  }
  watch_descriptor(epoll_, EPOLL_CTL_ADD, wakeup_, kWakeupId, EPOLLIN);
}

Connections::~Connections() {
  while (!connections_.empty()) close(connections_.begin()->first);
}

ConnectionId Connections::add(FileDescriptor socket) {
  const ConnectionId id = ++last_id_;
  socket.keep_from_children();
  watch_descriptor(epoll_, EPOLL_CTL_ADD, socket, id, EPOLLIN);
  const bool is_tcp = local_address(socket).family != AF_UNIX;
  if (is_tcp) tune_connection(socket, timeout_ms_);
  connections_.emplace(id,
                       Connection{.socket = std::move(socket), .parser = FrameParser{largest_body_}, .is_tcp = is_tcp});
  return id;
}

ConnectionId Connections::listen(FileDescriptor listener, const Secret& secret) {
  const ConnectionId id = add(std::move(listener));
  connections_.at(id).is_listener = true;
  connections_.at(id).expected = secret;
  return id;
}

ConnectionId Connections::open(Dialled dialled, const Secret& secret) {
  if (!dialled.socket) {
    events_.push_back({.connection = ++last_id_, .error = dialled.error});
    wake();
    return last_id_;
  }
  const ConnectionId id = add(std::move(dialled.socket));
  Connection& connection = connections_.at(id);
  connection.outbox.push_back({Writer{}.put(secret).take()});
  write_outbox(id, connection);
  return id;
}

void Connections::send(ConnectionId id, Frame frame) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.write_error != 0) return;
  Connection& connection = found->second;
  connection.outbox.push_back({frame.encode(), 0, std::move(frame.file)});
  if (connection.outbox.size() == 1) write_outbox(id, connection);
}

void Connections::close(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  // A forked child may hold a copy of the descriptor, so closing it is not enough.
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, found->second.socket.get(), nullptr);
  ::shutdown(found->second.socket.get(), SHUT_RDWR);
  connections_.erase(found);
  unverified_.erase(id);
  throttled_.erase(id);
}

void Connections::end(ConnectionId id, int error) {
  events_.push_back({.connection = id, .error = error});
  close(id);
}

void Connections::reset(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (::connect(found->second.socket.get(), &nowhere, sizeof nowhere) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot reset a connection ({}); allow connect in this sandbox", describe_errno(errno));
  }
  end(id, ECONNABORTED);
  wake();
}

void Connections::set_awaited(ConnectionId id, bool is_awaited) {
  if (const auto found = connections_.find(id); found != connections_.end()) found->second.is_awaited = is_awaited;
}

bool Connections::has_written(ConnectionId id) const {
  const auto found = connections_.find(id);
  return found != connections_.end() && found->second.outbox.empty() && found->second.write_error == 0;
}

bool Connections::is_drained() const {
  epoll_event event{};
  return events_.empty() && ::epoll_wait(epoll_.get(), &event, 1, 0) == 0;
}

bool Connections::delivered() const {
  return std::ranges::all_of(connections_, [](const auto& entry) {
    const Connection& connection = entry.second;
    int unacknowledged = 0;
    if (connection.is_tcp && !connection.is_listener) ::ioctl(connection.socket.get(), SIOCOUTQ, &unacknowledged);
    return !connection.is_awaited || (connection.outbox.empty() && unacknowledged == 0);
  });
}

void Connections::wait(int milliseconds) const {
  epoll_event event{};
  ::epoll_wait(epoll_.get(), &event, 1, milliseconds);
}

void Connections::wake() const { ::eventfd_write(wakeup_.get(), 1); }

void Connections::poll(int wait_ms) {
  std::array<epoll_event, 256> ready{};
  const int count = ::epoll_wait(epoll_.get(), ready.data(), ready.size(), wait_ms);
  for (const epoll_event& event : std::span{ready}.first(static_cast<std::size_t>(std::max(count, 0)))) {
    const ConnectionId id = event.data.u64;
    const auto found = connections_.find(id);
    if (id == kWakeupId) {
      eventfd_t wakeups = 0;
      ::eventfd_read(wakeup_.get(), &wakeups);
    } else if (found == connections_.end()) {
      continue;
    } else if (found->second.is_listener) {
      accept_callers(found->second);
    } else if (unverified_.contains(id)) {
      check_secret(id, found->second);
    } else {
      if ((event.events & EPOLLOUT) != 0) write_outbox(id, found->second);
      if (event.events != EPOLLOUT) read_frames(id, found->second);
    }
  }
  for (const ConnectionId id : std::exchange(throttled_, {})) write_outbox(id, connections_.at(id));
  while (!unverified_.empty() && Clock::now() - connections_.at(*unverified_.begin()).opened > kUnverifiedLifetime) {
    close(*unverified_.begin());
  }
}

std::optional<Connections::Event> Connections::next_event() {
  std::optional<Event> event;  // Plainer forms make GCC 12 warn of an uninitialised frame.
  if (!events_.empty()) {
    event.emplace(std::move(events_.front()));
    events_.pop_front();
  }
  return event;
}

void Connections::accept_callers(const Connection& listener) {
  const std::size_t most_unverified = std::clamp<std::size_t>(descriptor_limit() / 8, 16, 1024);
  for (int turn = 0; turn < kBurst; ++turn) {
    FileDescriptor socket{::accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE) return;
      if (unverified_.empty()) {
        fail(TUTTI_ERROR_SYSTEM, "cannot accept a connection ({}); raise the limit on open files (ulimit -n)",
             describe_errno(errno));
      }
      close(*unverified_.begin());
      continue;
    }
    if (unverified_.size() >= most_unverified) close(*unverified_.begin());
    const ConnectionId id = add(std::move(socket));
    unverified_.insert(id);
    connections_.at(id).expected = listener.expected;
    check_secret(id, connections_.at(id));
  }
}

void Connections::check_secret(ConnectionId id, Connection& connection) {
  const auto rest = std::as_writable_bytes(std::span{connection.shown.words}).subspan(connection.shown_bytes);
  const ssize_t received = ::recv(connection.socket.get(), rest.data(), rest.size(), 0);
  if (received <= 0) {
    if (received == 0 || !may_retry(errno)) close(id);
    return;
  }
  connection.shown_bytes += static_cast<std::size_t>(received);
  if (connection.shown_bytes < sizeof(Secret)) return;
  if (connection.shown.matches(connection.expected)) {
    unverified_.erase(id);
    read_frames(id, connection);
  } else {
    send(id, {.kind = FrameKind::kRefused, .body = refusal_});
    close(id);
  }
}

void Connections::read_frames(ConnectionId id, Connection& connection) {
  for (int turn = 0; turn < kBurst; ++turn) {
    const ssize_t received = receive_into(connection.socket.get(), connection.parser);
    if (received < 0 && may_retry(errno)) return;
    if (received <= 0) return end(id, received == 0 ? connection.write_error : errno);
    while (auto frame = connection.parser.next()) events_.push_back({id, std::move(frame)});
    if (connection.parser.broken()) return end(id, EPROTO);
  }
}

void Connections::write_outbox(ConnectionId id, Connection& connection) {
  while (!connection.outbox.empty()) {
    Outgoing& first = connection.outbox.front();
    const ssize_t sent =
        send_with_file(connection.socket.get(), std::span{first.bytes}.subspan(first.sent), first.file);
    if (sent >= 0) {
      first.file = FileDescriptor{};
      first.sent += static_cast<std::size_t>(sent);
      if (first.sent == first.bytes.size()) connection.outbox.pop_front();
    } else if (errno == EAGAIN) {
      break;
    } else if (errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM) {
      throttled_.insert(id);
      break;
    } else if (errno != EINTR) {
      // The connection ends on the reading side, once what the peer had sent has been read.
      connection.write_error = errno;
      connection.outbox.clear();
      ::shutdown(connection.socket.get(), SHUT_RD);
    }
  }
  const bool awaits_room = !connection.outbox.empty() && !throttled_.contains(id);
  if (awaits_room != std::exchange(connection.awaits_room, awaits_room)) {
    watch_descriptor(epoll_, EPOLL_CTL_MOD, connection.socket, id, awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

}  // namespace tutti::transport
