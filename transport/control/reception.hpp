#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/settings.hpp"
#include "transport/control/meeting.hpp"

namespace tutti::transport {

/// A meeting point: the listener at an id's address, and its meetings.
class Reception {
 public:
  Reception(FileDescriptor listener, const Invitation& invitation, const Settings& settings);

  /// Serves on the calling thread: an id's until its meeting is over, a launcher's until stop().
  void serve();
  void stop();
  /// Lets the next hellos in.
  void begin_meeting();
  /// Tells ask_job() where the ranks of a communicator are, until withdrawn. The latest hides earlier ones.
  void publish(const void* owner, Bytes directory);
  void withdraw(const void* owner);

 private:
  void take(const Hub::Event& event);
  void answer_question(ConnectionId connection);
  [[nodiscard]] bool finished() const;

  std::mutex mutex_;
  Hub hub_;
  bool from_launcher_;
  Deadline unused_until_;
  std::optional<Deadline> stop_by_;
  std::list<Meeting> meetings_;
  std::list<std::pair<const void*, Bytes>> directories_;
};

/// Rank 0's hold on the meeting point at a launcher's address. A process's communicators share it.
class MeetingHost {
 public:
  /// Begins a meeting there.
  MeetingHost(const Invitation& invitation, const Settings& settings);
  MeetingHost(const MeetingHost&) = delete;
  MeetingHost& operator=(const MeetingHost&) = delete;
  ~MeetingHost();

  void publish(Bytes directory) { reception_->publish(this, std::move(directory)); }

 private:
  std::string key_;
  Reception* reception_;
};

}  // namespace tutti::transport
