#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/settings.hpp"
#include "transport/control/rendezvous.hpp"

namespace tutti::transport {

/// A rendezvous server: the listener at an id's address, and its rendezvous.
class RendezvousServer {
 public:
  /// `advice` goes to each Rendezvous.
  RendezvousServer(std::vector<FileDescriptor> listeners, const RendezvousInfo& info, const Settings& settings,
                   std::string advice = {});

  /// Serves on the calling thread: an id's until its rendezvous is over, a launcher's until stop().
  void serve() noexcept;
  void stop();
  /// Lets the next hellos in.
  void begin_round();
  /// Fails the present rendezvous for rank 0.
  void give_up(std::int32_t size, const Error& error);
  /// Tells ask_job() where the ranks of a communicator are, until withdrawn. The latest hides earlier ones.
  void publish(const void* owner, Bytes directory);
  void withdraw(const void* owner);

 private:
  void poll_once();
  /// Passes the exception in flight on to all who wait here.
  void fail_rounds() noexcept;
  void take(const Connections::Event& event);
  void answer_probe(ConnectionId connection, const Probe& probe);
  /// Whether a caller that spells the rendezvous server differently means this one, and not another job's at another of
  /// this machine's addresses. Nothing while that is not known.
  [[nodiscard]] std::optional<bool> is_meant_by(const Address& address);
  /// Turns the caller away unless the latest rendezvous is open to this rank.
  bool lets_in(ConnectionId connection, std::int32_t rank);
  void answer_question(ConnectionId connection);
  [[nodiscard]] bool finished() const;

  std::mutex mutex_;
  Connections connections_;
  RendezvousInfo info_;
  std::future<std::vector<Address>> lookup_;
  std::vector<Address> host_addresses_;  // Of the invitation's host, on this machine.
  std::string advice_;
  std::map<ConnectionId, std::int32_t> welcomed_;  // Ranks that have probed, and not yet said hello.
  Deadline unused_until_;
  std::optional<Deadline> stop_by_;
  std::list<Rendezvous> rounds_;
  std::list<std::pair<const void*, Bytes>> directories_;
};

/// How long a rank that has failed stays for ranks that are not up yet, so that they hear why.
inline constexpr std::int64_t kFailureLingerMs = 3000;

/// Rank 0's hold on the rendezvous server at a launcher's address. A process's communicators share it.
class RendezvousHost {
 public:
  /// Begins a rendezvous there. If that fails, it tries to tell the other ranks.
  RendezvousHost(const RendezvousInfo& info, const Settings& settings);
  RendezvousHost(const RendezvousHost&) = delete;
  RendezvousHost& operator=(const RendezvousHost&) = delete;
  ~RendezvousHost();

  void publish(Bytes directory) { server_->publish(this, std::move(directory)); }
  /// Opens the rendezvous server if need be, only to tell the other ranks of rank 0's error. `size` is 0 if unknown.
  static void announce_failure(const RendezvousInfo& info, const Settings& settings, std::int32_t size,
                               const Error& error) noexcept;

 private:
  RendezvousHost() = default;
  void hold(const RendezvousInfo& info, const Settings& settings);

  std::string key_;
  RendezvousServer* server_ = nullptr;
};

}  // namespace tutti::transport
