#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/commit.hpp"
#include "core/communicator.hpp"
#include "transport/control/lobby.hpp"

namespace tutti::core {

/// A member's side of taking newcomers in. The members agree on who comes and where they meet, and all create the child
/// as any other communicator. Nobody uses it until all members have it, since those that failed would recover the
/// parent while the others went on in the child.
class Growth {
 public:
  using FindEntry = std::function<Entry(const Settings&)>;
  /// Creates the child, at the entry that it finds with the child's settings.
  using Join = std::function<OwnedComm(const FindEntry&)>;

  /// It must live until the control plane's handlers are stopped.
  Growth(Communicator& parent, transport::ControlPlane& control, Failure& failure)
      : parent_{parent}, control_{control}, failure_{failure} {}
  void start() { commit_.start(); }

  /// The newcomers that wait at this rank.
  [[nodiscard]] std::int32_t count_waiting();
  /// Collective. Unless some member has an `id`, the newcomers come from the lobby.
  [[nodiscard]] OwnedComm grow(const std::optional<tutti_id_t>& id, std::int32_t count, const Join& join);

 private:
  struct Waiting {
    transport::Lobby::Newcomer newcomer;
    std::int32_t host = 0;  ///< The member at which it waits.
  };
  /// One growth, as far as it has got.
  struct Attempt {
    std::int32_t count = 0;
    std::optional<tutti_id_t> id;
    transport::GatherLabel label;
    std::vector<Waiting> waiting;
    std::shared_ptr<const void> life;  ///< For a rendezvous server that this rank opens.
  };

  [[nodiscard]] std::vector<transport::Lobby::Newcomer> waiting_here();
  void compare_calls(Attempt& attempt);
  void call_from_lobby(Attempt& attempt, const Settings& settings);
  [[nodiscard]] transport::Ticket ticket_of(const Attempt& attempt, std::int32_t rank) const;
  /// Returns if the members go on with `child`.
  void settle(const Attempt& attempt, Growth& child);
  /// On the child's side: lets its newcomers end their creation.
  void confirm(std::int32_t newcomers) noexcept;
  /// Keeps the first `members` ranks from taking this one for dead when it leaves.
  void renounce(std::int32_t members);

  Communicator& parent_;
  transport::ControlPlane& control_;
  Failure& failure_;
  Commit commit_{control_};
  std::unique_ptr<transport::Lobby> lobby_;  // From the first question on, so that other communicators pay nothing.
};

/// A newcomer's last step in the creation of a grown communicator: it waits until the members have settled on that.
void await_confirmation(transport::ControlPlane& control, const Settings& settings);

}  // namespace tutti::core
