#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"
#include "transport/control/lobby_address.hpp"

namespace tutti::transport {

/// One rank's part of the place where newcomers wait for a running job. Every rank listens at the lobby's port on its
/// own machine, and the kernel gives each caller to one of them. So there is no rank whose loss closes the lobby, and
/// nothing to hand over. It has no thread, never blocks, and is thread-safe.
class Lobby {
 public:
  struct Newcomer {
    std::int64_t former_rank = 0;  ///< Its TUTTI_RANK, by which newcomers are ordered. Without one it comes last.
    std::uint64_t machine = 0;
    ConnectionId connection = 0;
  };
  /// Throws if a newcomer with this name and these terms could not join.
  using Check = std::function<void(const std::string& name, std::span<const std::byte> terms)>;

  Lobby(const Settings& settings, std::int32_t rank, Check check)
      : address_{settings}, rank_{rank}, check_{std::move(check)} {}

  [[nodiscard]] bool is_public() const { return address_.is_public; }
  /// Those who wait at this rank. It opens the lobby if that is closed.
  [[nodiscard]] std::vector<Newcomer> waiting();
  /// Sends a newcomer on to a rendezvous, and watches it until close().
  void admit(ConnectionId connection, const Ticket& ticket);
  /// Call it often. Returns an error if an admitted newcomer is gone.
  [[nodiscard]] std::optional<Error> serve();
  /// Those who wait look for another lobby. Those who were admitted hear of `cause`.
  void close(const std::optional<Error>& cause = {}) noexcept;

 private:
  struct Guest {
    Newcomer newcomer;
    std::string name;
    Deadline silence;
    std::optional<std::int32_t> new_rank;
  };

  void poll();
  void take(const Connections::Event& event);
  void take_hello(ConnectionId connection, std::span<const std::byte> body);
  void drop(ConnectionId connection, std::string_view what_happened);

  const LobbyAddress address_;
  const std::int32_t rank_;
  const Check check_;
  std::mutex mutex_;
  std::optional<Connections> connections_;  // While it is open.
  std::map<ConnectionId, Guest> guests_;
  std::optional<Error> loss_;
  bool has_warned_ = false;
};

}  // namespace tutti::transport
