#include "core/recovery.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "base/log.hpp"
#include "core/membership.hpp"
#include "core/parent_ranks.hpp"
#include "transport/control/wire.hpp"

namespace tutti::core {
namespace {

/// Beyond two timeouts, a call lasts at most this many times the wait for a silent rank. Only leaders that keep
/// replacing each other get that far.
constexpr std::int64_t kMostSilences = 20;

/// A config that is refused ends the call before anything is sent. Any other error comes again when a child is made,
/// where the other ranks hear of it.
Settings settings_of_child(const tutti_comm_config_t& config, const CommResources& parent) {
  try {
    return CommResources::of(config, &parent).settings;
  } catch (const Error& error) {
    if (is_refusal(error.status())) throw;
    return parent.settings;
  }
}

}  // namespace

/// The communicator has failed already, so what `action` throws must go to the call itself.
template <typename Action>
void Recovery::with_consensus(Action action) noexcept {
  const Lock lock{mutex_};
  try {
    action();
  } catch (...) {
    own_error_ = current_error();
  }
  if (consensus_.decision() || consensus_.error() || consensus_.child_to_make() != nullptr || own_error_)
    changed_.notify_all();
}

void Recovery::start() {
  control_.handle(transport::Topic::kRecovery, [this](const transport::Message& message) { receive(message); });
  control_.handle(transport::Topic::kClosed, [this](const transport::Message& closed) {
    with_consensus([&] {
      pass_on_doubts();
      consensus_.note_closed(closed.from, transport::proves_death(closed));
    });
  });
}

void Recovery::activate() {
  if (is_active_) return;
  control_.on_tick([this] {
    with_consensus([&] {
      if (consensus_.decision()) return;
      pass_on_doubts();
      consensus_.tick();
    });
  });
  control_.start_recovery();
  is_active_ = true;
}

void Recovery::pass_on_doubts() {
  RankSet missing;
  for (const std::int32_t rank : control_.missing_ranks()) missing.insert(rank);
  consensus_.doubt(missing);
}

/// Each message carries the failure, since its news may be stuck behind a stopped rank.
void Recovery::send(std::int32_t peer, const Bytes& message) {
  control_.send(peer, transport::Topic::kRecovery,
                Writer{}.put_bytes(transport::encode_error(failure_.error())).put_bytes(message).take());
}

void Recovery::receive(const transport::Message& message) {
  Reader reader{message.body};
  const auto cause = reader.get_bytes();
  if (!failure_.raised()) failure_.raise(transport::decode_error(cause));
  with_consensus([&] {
    activate();
    consensus_.receive(message.from, reader.get_bytes());
  });
}

bool Recovery::has_begun() const {
  const Lock lock{mutex_};
  return is_active_;
}

std::optional<std::vector<std::int32_t>> Recovery::lost_ranks() const {
  const Lock lock{mutex_};
  const std::optional<Proposal>& decision = consensus_.decision();
  if (!decision) return std::nullopt;
  return (RankSet::all(control_.size()) - decision->members).ranks();
}

void Recovery::discard(OwnedComm child) noexcept try {
  if (child == nullptr) return;
  child->abort();
  child->await_creation();
  child->membership().recovery().control_.stop_awaiting(RankSet::all(child->size()).ranks());
} catch (...) {  // NOLINT(bugprone-empty-catch): it was never made.
}

/// Makes the child that the consensus asks for, unless it stops asking.
void Recovery::make_child(Lock& lock, const tutti_comm_config_t& config, std::vector<Candidate>& candidates) {
  const Poll poll = *consensus_.child_to_make();
  const auto is_wanted = [&] {
    const Poll* latest = consensus_.child_to_make();
    return latest != nullptr && latest->ballot == poll.ballot;
  };
  OwnedComm child;
  std::optional<Error> error;
  lock.unlock();
  try {
    const std::vector<std::int32_t> members = poll.proposal.members.ranks();
    const auto place = static_cast<std::int32_t>(std::ranges::find(members, control_.rank()) - members.begin());
    const transport::Ticket ticket{Reader{poll.rendezvous}.get<tutti_id_t>(), place, poll.proposal.members.count()};
    child = std::make_unique<tutti_comm_t>(
        Entry{.ticket = ticket, .parent_ranks = members, .descent = parent_.descent("recover")},
        CommResources::of(config, &parent_.resources()));
    child->start(true);
  } catch (...) {
    error = transport::blame_rank(control_.rank(), current_error());
  }
  lock.lock();
  while (!error && is_wanted() && child->status().status() == TUTTI_IN_PROGRESS)
    changed_.wait_for(lock, std::chrono::milliseconds{1});
  if (is_wanted()) {
    lock.unlock();
    try {
      if (!error) child->require_healthy();
    } catch (...) {
      error = in_parent_ranks(current_error(), poll.proposal.members.ranks());
    }
    lock.lock();
    if (!error) candidates.push_back({poll.proposal, std::move(child)});
    consensus_.report_child(poll.ballot, error);
  }
  lock.unlock();
  discard(std::move(child));
  lock.lock();
}

Proposal Recovery::decide(const tutti_comm_config_t& config, const Settings& settings, const OpenRendezvous& open,
                          std::vector<Candidate>& candidates) {
  const std::int64_t silence_ms = settings.silence_limit_ms();
  const std::int64_t timeout_ms = settings.timeout_ms;
  // After a timeout, a rank that is stuck in its own code has had its time.
  const std::int64_t lateness_ms = failure_.status() == TUTTI_ERROR_TIMEOUT ? 0 : timeout_ms;
  const Deadline latest_entry{lateness_ms < 0 ? -1 : std::max(lateness_ms, silence_ms)};
  const Deadline deadline{timeout_ms < 0 ? -1 : (2 * timeout_ms) + (kMostSilences * silence_ms)};
  Lock lock{mutex_};
  open_ = [open, settings] { return open(settings); };
  own_error_.reset();
  activate();
  pass_on_doubts();
  consensus_.enter({std::chrono::milliseconds{silence_ms}, latest_entry.end()});
  while (true) {
    // Only a rank that has the decision can have begun to recover a child. It may have left this communicator since.
    for (const Candidate& candidate : candidates) {
      if (candidate.child->membership().recovery().has_begun()) consensus_.learn(candidate.proposal);
    }
    if (const std::optional<Proposal>& decision = consensus_.decision()) return *decision;
    if (const std::optional<Error>& error = own_error_ ? own_error_ : consensus_.error()) throw Error{*error};
    if (deadline.passed()) {
      fail(TUTTI_ERROR_TIMEOUT,
           "the ranks reached no decision in time; check that all of them reach each other, or raise TUTTI_SILENCE_MS");
    }
    if (consensus_.child_to_make() != nullptr) {
      make_child(lock, config, candidates);
    } else {
      changed_.wait_for(lock, std::chrono::milliseconds{50});
    }
  }
}

OwnedComm Recovery::run(const tutti_comm_config_t& config, const OpenRendezvous& open) {
  if (has_succeeded_) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "this communicator has been recovered; destroy it, and recover its child instead");
  }
  const Settings settings = settings_of_child(config, parent_.resources());
  parent_.abort();

  std::vector<Candidate> candidates;
  const auto end_call = [&]() noexcept {
    with_consensus([&] { consensus_.leave(); });
    for (Candidate& candidate : candidates) discard(std::move(candidate.child));
  };
  OwnedComm child;
  Proposal decision;
  try {
    decision = decide(config, settings, open, candidates);
  } catch (...) {
    end_call();
    control_.stop_awaiting(RankSet::all(control_.size()).ranks());  // Whoever can be reached has had polls.
    throw;
  }
  if (const auto found = std::ranges::find(candidates, decision, &Candidate::proposal); found != candidates.end())
    child = std::move(found->child);
  end_call();

  const RankSet all = RankSet::all(control_.size());
  const std::vector<std::int32_t> lost = (all - decision.members).ranks();
  control_.stop_awaiting(child != nullptr ? lost : all.ranks());
  if (!decision.members.contains(control_.rank())) {
    fail(TUTTI_ERROR_PEER_LOST,
         "rank {} was voted out: the others went on without the ranks {}, which did not come to recover in time. End "
         "this process, and raise TUTTI_SILENCE_MS if it was only slow",
         control_.rank(), describe_ranks(lost));
  }
  if (child == nullptr) {
    fail(TUTTI_ERROR_PEER_LOST,
         "the others went on with a communicator that rank {} gave up in an earlier call; end this process",
         control_.rank());
  }
  log(TUTTI_LOG_INFO, control_.rank(), "recovered without the ranks {}", describe_ranks(lost));
  has_succeeded_ = true;
  return child;
}

}  // namespace tutti::core
