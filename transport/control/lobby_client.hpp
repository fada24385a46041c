#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"
#include "transport/control/lobby_address.hpp"

namespace tutti::transport {

/// A newcomer's side of a lobby. It waits at one rank at a time, so that the job counts it once, and moves to another
/// if that rank hangs up or falls silent.
class LobbyClient {
 public:
  /// `terms` go to the lobby's check. Raising `failure` ends the wait.
  LobbyClient(const Settings& settings, Bytes terms, const Failure& failure);
  LobbyClient(LobbyClient&&) = delete;
  ~LobbyClient();

  /// Waits until the job takes this process in.
  [[nodiscard]] Ticket await_ticket();
  /// From then on the connection shows each side that the other still means to join. If it ends, this is raised.
  [[nodiscard]] Failure& obstacle() { return obstacle_; }

 private:
  void find_lobby(const Deadline& deadline);
  void say_hello();
  /// Works for a few milliseconds, and gives the lobby's verdict if that has come. Throws its failure.
  [[nodiscard]] std::optional<Ticket> listen();
  void keep_in_touch() noexcept;

  const Settings& settings_;
  const LobbyAddress address_;
  const Bytes terms_;
  const Failure& failure_;
  std::unique_ptr<Connections> connections_;  // While it waits at a rank.
  ConnectionId lobby_ = 0;
  Deadline next_heartbeat_{0};
  Deadline silence_{0};
  Failure obstacle_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::transport
