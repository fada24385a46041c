#include "core/commit.hpp"

#include <algorithm>
#include <chrono>

namespace tutti::core {
namespace {

constexpr std::chrono::milliseconds kCommitNap{20};
/// A leader may itself wait for a silent rank, and be late to hear of the failure.
constexpr std::int64_t kSilencesForLeader = 3;

}  // namespace

void Commit::start() {
  control_.handle(transport::Topic::kCommit, [this](const transport::Message& message) { receive(message); });
}

void Commit::begin() {
  const Lock lock{mutex_};
  if (serial_ != 0 && !commits_) return;  // The communicator has failed, and peers may still ask how the last ended.
  ++serial_;
  commits_ = is_settled_ = false;
}

void Commit::refuse() {
  const Lock lock{mutex_};
  is_settled_ = true;
}

void Commit::send(std::int32_t peer, Kind kind, std::uint64_t serial, bool commits) {
  control_.send(peer, transport::Topic::kCommit,
                Writer{}.put(kind).put(serial).put<std::uint8_t>(commits ? 1 : 0).take());
}

void Commit::receive(const transport::Message& message) {
  Reader reader{message.body};
  const auto kind = reader.get<Kind>();
  const auto serial = reader.get<std::uint64_t>();
  const bool commits = reader.get<std::uint8_t>() != 0;
  const Lock lock{mutex_};
  changed_.notify_all();
  if (serial < serial_ || is_settled_) {
    if (kind == Kind::kQuestion || kind == Kind::kMove)
      send(message.from, Kind::kOutcome, serial, serial < serial_ || commits_);
  } else if (kind == Kind::kMove && message.from >= leader_) {
    leader_ = message.from;
    commits_ = commits;
    send(message.from, Kind::kMoved, serial, commits);
  } else if (kind == Kind::kMoved) {
    moved_.insert(message.from);
  } else if (kind == Kind::kOutcome) {
    commits_ = commits;
    is_settled_ = true;
  }
}

Commit::Outcome Commit::vote(const transport::GatherLabel& label, std::int64_t silence_ms) {
  const auto advance = [&](bool& step) {
    static_cast<void>(control_.all_gather({}, label));
    const Lock lock{mutex_};
    if (leader_ >= 0 || is_settled_) return false;  // The gather's result has come after the news of a failure.
    return step = true;
  };
  try {
    if (advance(commits_) && advance(is_settled_)) return Outcome::kCertain;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the communicator's failure now.
  }
  Lock lock{mutex_};
  for (std::int32_t leader = 0; leader < control_.rank() && !is_settled_; ++leader)
    follow(lock, leader, Deadline{kSilencesForLeader * silence_ms});
  if (!is_settled_) lead(lock, Deadline{silence_ms});
  return commits_ ? Outcome::kCommitted : Outcome::kAborted;
}

bool Commit::is_absent(std::int32_t peer, const Deadline& deadline) const {
  return control_.state_of(peer) != transport::PeerState::kPresent || control_.is_silent(peer) || deadline.passed();
}

void Commit::follow(Lock& lock, std::int32_t leader, const Deadline& deadline) {
  // Again and again, since a rank that never gets to vote leads nobody, and only answers.
  while (!is_settled_ && !is_absent(leader, deadline)) {
    send(leader, Kind::kQuestion, serial_, false);
    changed_.wait_for(lock, kCommitNap, [&] { return is_settled_; });
  }
}

void Commit::lead(Lock& lock, const Deadline& deadline) {
  const auto tell_others = [&](Kind kind) {
    for (std::int32_t peer = 0; peer < control_.size(); ++peer) {
      if (peer != control_.rank()) send(peer, kind, serial_, commits_);
    }
  };
  leader_ = std::max(leader_, control_.rank());
  tell_others(Kind::kMove);
  for (std::int32_t peer = 0; peer < control_.size(); ++peer) {
    while (peer != control_.rank() && !is_settled_ && !moved_.contains(peer) && !is_absent(peer, deadline))
      changed_.wait_for(lock, kCommitNap);
  }
  is_settled_ = true;
  tell_others(Kind::kOutcome);
}

}  // namespace tutti::core
