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
  /// `advice` goes to each Meeting.
  Reception(std::vector<FileDescriptor> listeners, const Invitation& invitation, const Settings& settings,
            std::string advice = {});

  /// Serves on the calling thread: an id's until its meeting is over, a launcher's until stop().
  void serve() noexcept;
  void stop();
  /// Lets the next hellos in.
  void begin_meeting();
  /// Fails the present meeting for rank 0.
  void give_up(std::int32_t size, const Error& error);
  /// Tells ask_job() where the ranks of a communicator are, until withdrawn. The latest hides earlier ones.
  void publish(const void* owner, Bytes directory);
  void withdraw(const void* owner);

 private:
  void turn();
  /// Passes the exception in flight on to all who wait here.
  void fail_meetings() noexcept;
  void take(const Hub::Event& event);
  void answer_knock(ConnectionId connection, const Knock& knock);
  /// Whether a caller that spells the meeting point differently means this one, and not another job's at another of
  /// this machine's addresses. Nothing while that is not known.
  [[nodiscard]] std::optional<bool> is_meant_by(const Address& address);
  /// Turns the caller away unless the latest meeting is open to this rank.
  bool lets_in(ConnectionId connection, std::int32_t rank);
  void answer_question(ConnectionId connection);
  [[nodiscard]] bool finished() const;

  std::mutex mutex_;
  Hub hub_;
  Invitation invitation_;
  std::future<std::vector<Address>> lookup_;
  std::vector<Address> meanings_;  // Of the invitation's host, on this machine.
  std::string advice_;
  std::map<ConnectionId, std::int32_t> welcomed_;  // Ranks that have knocked, and not yet said hello.
  Deadline unused_until_;
  std::optional<Deadline> stop_by_;
  std::list<Meeting> meetings_;
  std::list<std::pair<const void*, Bytes>> directories_;
};

/// How long a rank that has failed stays for ranks that are not up yet, so that they hear why.
inline constexpr std::int64_t kFailureLingerMs = 3000;

/// Rank 0's hold on the meeting point at a launcher's address. A process's communicators share it.
class MeetingHost {
 public:
  /// Begins a meeting there. If that fails, it tries to tell the other ranks.
  MeetingHost(const Invitation& invitation, const Settings& settings);
  MeetingHost(const MeetingHost&) = delete;
  MeetingHost& operator=(const MeetingHost&) = delete;
  ~MeetingHost();

  void publish(Bytes directory) { reception_->publish(this, std::move(directory)); }
  /// Opens the meeting point if need be, only to tell the other ranks of rank 0's error. `size` is 0 if unknown.
  static void announce_failure(const Invitation& invitation, const Settings& settings, std::int32_t size,
                               const Error& error) noexcept;

 private:
  MeetingHost() = default;
  void hold(const Invitation& invitation, const Settings& settings);

  std::string key_;
  Reception* reception_ = nullptr;
};

}  // namespace tutti::transport
