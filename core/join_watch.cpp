#include "core/join_watch.hpp"

namespace tutti::core {

void JoinWatch::start() {
  control_.on_tick([this] {
    const std::lock_guard lock{mutex_};
    std::erase_if(children_, [](const Child& child) { return child.stranded.expired(); });
    for (Child& child : children_) {
      const std::shared_ptr<Failure> stranded = child.stranded.lock();
      if (stranded == nullptr) continue;
      if (const std::optional<Error> error = obstacle_to(child)) stranded->raise(*error);
    }
  });
}

std::shared_ptr<Failure> JoinWatch::watch(std::vector<std::int32_t> members, bool of_split) {
  auto stranded = std::make_shared<Failure>();
  const std::lock_guard lock{mutex_};
  children_.push_back({stranded, std::move(members), of_split});
  return stranded;
}

std::optional<Error> JoinWatch::obstacle_to(Child& child) const {
  if (!failure_.raised()) return std::nullopt;
  for (const std::int32_t member : child.members) {
    if (control_.state_of(member) != transport::PeerState::kLost) continue;
    return Error{TUTTI_ERROR_PEER_LOST,
                 fmt::format("rank {} of the parent is gone, so it cannot join; shrink the parent without it", member)};
  }
  if (!child.of_split) return std::nullopt;
  if (!child.grace) child.grace.emplace(kSplitGraceMs);
  return child.grace->passed() ? std::optional{failure_.error()} : std::nullopt;
}

}  // namespace tutti::core
