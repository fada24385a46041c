#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/deadline.hpp"
#include "transport/control/socket.hpp"
#include "transport/control/wire.hpp"

namespace tutti::transport {

/// Never reused; 0 is none.
using ConnectionId = std::uint64_t;

/// Many framed connections under one epoll. Its owner hears nothing of a caller that lacks the secret.
/// Only wait() and wake() may run beside another call.
class Connections {
 public:
  /// A frame, or else the end of the connection.
  struct Event {
    ConnectionId connection = 0;
    std::optional<Frame> frame;
    int error = 0;  ///< Why it ended: 0 if the other side closed it, EPROTO if it sent junk.
  };

  /// `timeout_ms` is for tune_connection().
  Connections(int timeout_ms, std::size_t largest_body);
  ~Connections();

  /// Admits callers that know `secret`.
  ConnectionId listen(FileDescriptor listener, const Secret& secret);
  /// The body of the answer to callers that lack the secret.
  void set_refusal(Bytes body) { refusal_ = std::move(body); }
  /// Takes over a connection and presents `secret` on it. A failed dial becomes an event.
  ConnectionId open(Dialled dialled, const Secret& secret);
  /// Queues what the socket cannot take now. Does nothing on a connection that has ended.
  void send(ConnectionId id, Frame frame);
  /// A connection or a listener.
  void close(ConnectionId id);
  /// Ends a connection so that the other side sees an error, and no orderly end. That becomes an event here too.
  void reset(ConnectionId id);
  /// Whether all that was sent has reached the other kernels.
  [[nodiscard]] bool delivered() const;
  /// Whether a connection counts for delivered(), as a new one does.
  void set_awaited(ConnectionId id, bool is_awaited);
  /// Whether a connection is open, and this kernel has taken all that was sent on it.
  [[nodiscard]] bool has_written(ConnectionId id) const;
  /// Whether everything that this kernel has received, new calls included, has come out of next_event().
  [[nodiscard]] bool is_drained() const;

  /// Sleeps until there is work for poll(), wake() is called or the time is up.
  void wait(int milliseconds) const;
  void wake() const;
  /// Accepts, reads and writes what is ready. It first waits as wait() does, for an owner that holds no lock.
  void poll(int wait_ms = 0);
  [[nodiscard]] std::optional<Event> next_event();

 private:
  struct Outgoing {
    Bytes bytes;
    std::size_t sent = 0;
    FileDescriptor file;
  };
  struct Connection {
    FileDescriptor socket;
    FrameParser parser;
    Secret expected;
    Secret shown;
    std::size_t shown_bytes = 0;
    Clock::time_point opened = Clock::now();
    std::deque<Outgoing> outbox;
    bool is_listener = false;
    bool is_tcp = false;
    bool awaits_room = false;
    bool is_awaited = true;
    int write_error = 0;
  };

  ConnectionId add(FileDescriptor socket);
  void accept_callers(const Connection& listener);
  void check_secret(ConnectionId id, Connection& connection);
  void read_frames(ConnectionId id, Connection& connection);
  void write_outbox(ConnectionId id, Connection& connection);
  void end(ConnectionId id, int error);

  int timeout_ms_;
  std::size_t largest_body_;
  Bytes refusal_;
  FileDescriptor epoll_;
  FileDescriptor wakeup_;
  ConnectionId last_id_ = 0;
  std::unordered_map<ConnectionId, Connection> connections_;
  std::set<ConnectionId> unverified_;  // Callers that have not shown the secret yet, oldest first.
  std::set<ConnectionId> throttled_;   // Refused by the kernel for lack of resources, and retried on each poll.
  std::deque<Event> events_;
};

}  // namespace tutti::transport
