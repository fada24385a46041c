#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/settings.hpp"
#include "transport/control/rendezvous.hpp"

namespace tutti::transport {

/// Listens at an id's address. Each communicator that is created there is one round, a Rendezvous. Thread-safe.
class RendezvousServer {
 public:
  /// `advice` goes to each Rendezvous.
  RendezvousServer(std::vector<FileDescriptor> listeners, const RendezvousInfo& info, const Settings& settings,
                   std::string advice = {});

  /// Serves on the calling thread: an id's until its one round is over, a launcher's until stop().
  void serve() noexcept;
  void stop();
  /// Once `attempt` has expired, an id's server waits for its first rank only a moment longer. Call it before serve().
  void tie_to(std::weak_ptr<const void> attempt) { attempt_ = std::move(attempt); }
  /// Lets the next hellos in.
  void begin_round();
  /// Fails the latest round for rank 0.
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
  /// Turns the caller away unless the latest round is open to this rank.
  bool lets_in(ConnectionId connection, std::int32_t rank);
  void answer_question(ConnectionId connection);
  [[nodiscard]] bool finished() const;

  std::mutex mutex_;
  Connections connections_;
  RendezvousInfo info_;
  std::future<std::vector<Address>> lookup_;
  std::vector<Address> host_addresses_;  // Of info_'s host, as this machine resolves it.
  std::string advice_;
  std::map<ConnectionId, std::int32_t> welcomed_;  // Ranks that have probed, and not yet said hello.
  Deadline unused_until_;
  std::optional<std::weak_ptr<const void>> attempt_;
  std::optional<Deadline> stop_by_;
  std::list<Rendezvous> rounds_;
  std::list<std::pair<const void*, Bytes>> directories_;
};

/// How long a rank that has failed stays for ranks that are not up yet, so that they hear why.
inline constexpr std::int64_t kFailureLingerMs = 3000;

}  // namespace tutti::transport
