/// @file
/// How communicators come to be. Create, split, shrink and grow differ only in how a rank learns its place and the
/// address of the new rendezvous. From there one function joins the others, or tells them why this rank cannot.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/communicator.hpp"
#include "core/growth.hpp"
#include "core/recovery.hpp"
#include "core/shrink.hpp"

namespace tutti::core {

/// A communicator with no parent. With no `ticket`, the launcher's variables give it. Configs have been checked.
[[nodiscard]] OwnedComm create_comm(const tutti_comm_config_t& config, const std::optional<transport::Ticket>& ticket);

/// Keeps `ranks` from taking this one for dead when it leaves, which could give them a majority of their own.
void renounce_ranks(transport::ControlPlane& control, const std::vector<std::int32_t>& ranks) noexcept;

/// What a communicator needs in order to have children. It must live until the control plane's handlers are stopped.
class Membership {
 public:
  Membership(Communicator& parent, transport::ControlPlane& control, std::shared_ptr<Failure> failure)
      : parent_{parent}, control_{control}, failure_{std::move(failure)} {}
  void start();

  /// Collective. Null if this rank joins no child.
  [[nodiscard]] OwnedComm split(const tutti_comm_config_t& config, std::int32_t color, std::int32_t key);
  [[nodiscard]] OwnedComm shrink(const tutti_comm_config_t& config, std::span<const std::int32_t> lost);
  [[nodiscard]] OwnedComm recover(const tutti_comm_config_t& config);
  [[nodiscard]] std::vector<std::int32_t> lost_ranks() const;
  /// Collective. Unless some rank has an `id`, the `count` newcomers come from the lobby.
  [[nodiscard]] OwnedComm grow(const tutti_comm_config_t& config, const std::optional<tutti_id_t>& id,
                               std::int32_t count);
  [[nodiscard]] Growth& growth() { return growth_; }
  [[nodiscard]] Recovery& recovery() { return recovery_; }

 private:
  /// The ranks of a child cannot see each other until all have joined it. Their parent can, and looks out for them.
  struct Joining {
    std::weak_ptr<Failure> obstacle;
    std::vector<std::int32_t> members;
    bool of_split = false;
    std::optional<Deadline> grace;
  };

  /// The ranks that a child leaves behind. Nothing, if it has merely dropped some from a healthy parent.
  using LeftBehind = std::optional<std::vector<std::int32_t>>;

  /// Lets `tutti run` know that this process means to outlive a failure, and what has come of that.
  [[nodiscard]] OwnedComm supervised(const std::function<OwnedComm(LeftBehind&)>& make_child) const;
  /// Starts to watch `members`, until the entry's `obstacle` is dropped.
  [[nodiscard]] Entry entry_among(const std::vector<std::int32_t>& members, bool of_split);
  [[nodiscard]] std::optional<Error> obstacle_to(Joining& child) const;
  [[nodiscard]] std::optional<Entry> entry_by_split(std::int32_t color, std::int32_t key, const Settings& settings);
  [[nodiscard]] Entry entry_by_shrink(std::span<const std::int32_t> lost, const Settings& settings,
                                      LeftBehind& left_behind);
  [[nodiscard]] tutti_id_t open_child_rendezvous(const Settings& settings, std::weak_ptr<const void> attempt) const;
  [[nodiscard]] tutti_id_t receive_child_id(std::int32_t leader, const Deadline& deadline);

  Communicator& parent_;
  transport::ControlPlane& control_;
  std::shared_ptr<Failure> failure_;
  Shrinker shrinker_{control_, *failure_};
  Growth growth_{parent_, control_, *failure_};
  Recovery recovery_{parent_, control_, *failure_};
  std::mutex mutex_;
  std::vector<Joining> joining_;
};

}  // namespace tutti::core
