#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// How long a split goes on after its parent was aborted. A rank that is through with the split may well abort the
/// parent; but the abort may also have thrown a member out, for whom the others would wait.
inline constexpr std::int64_t kSplitGraceMs = 5000;

/// The ranks of a child cannot see each other until all have joined it. Their parent can, and looks out for them.
class JoinWatch {
 public:
  /// It must live until the control plane's handlers are stopped.
  JoinWatch(transport::ControlPlane& control, const Failure& failure) : control_{control}, failure_{failure} {}
  void start();

  /// The result is raised once one of `members` cannot be expected to join. The watch ends with it.
  [[nodiscard]] std::shared_ptr<Failure> watch(std::vector<std::int32_t> members, bool of_split);

 private:
  struct Child {
    std::weak_ptr<Failure> stranded;
    std::vector<std::int32_t> members;
    bool of_split = false;
    std::optional<Deadline> grace;
  };

  [[nodiscard]] std::optional<Error> obstacle_to(Child& child) const;

  transport::ControlPlane& control_;
  const Failure& failure_;
  std::mutex mutex_;
  std::vector<Child> children_;
};

}  // namespace tutti::core
