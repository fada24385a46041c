#include "core/consensus.hpp"

#include <algorithm>
#include <bit>
#include <variant>

namespace tutti::core {
namespace {

// Shares of the time for which a silent rank is awaited.
constexpr int kPollsPerSilence = 16;
constexpr int kDoubtsPerSilence = 4;     // A rank that is silent for this share relays no more.
constexpr int kTakeoversPerSilence = 3;  // A leader that is silent for this share is replaced.

constexpr std::chrono::milliseconds kLongestPollPeriod{250};
constexpr int kLongestBackoff = 3;
/// A death may fail a child before it is known as one. The same ranks failing this often have another problem.
constexpr int kMostChildFailures = 3;

}  // namespace

bool is_majority(const RankSet& quorum, const RankSet& electorate) {
  const std::int32_t twice = 2 * (quorum & electorate).count();
  const std::int32_t all = electorate.count();
  return twice > all || (twice == all && all != 0 && quorum.contains(electorate.ranks().front()));
}

void Consensus::enter(const Patience& patience) {
  has_entered_ = true;
  patience_ = patience;
  entered_at_ = host_.now();
  closed_ = dead_;  // The others may only have been behind a firewall.
  takeovers_ = 0;
  error_.reset();
  note_news();
  run(false);
}

void Consensus::leave() {
  has_entered_ = false;
  joined_ = made_ = {};
  lead_.reset();
  note_news();
  run(false);
}

void Consensus::receive(std::int32_t from, std::span<const std::byte> message) {
  const BallotMessage decoded = decode_ballot_message(message, size_);
  const auto* decision = std::get_if<Proposal>(&decoded);
  if (decision_) {
    if (decision == nullptr) host_.send(from, encode_ballot_message(*decision_));
    return;
  }
  if (decision != nullptr) {
    partners_.erase(from);
    return learn(*decision);
  }
  partners_.insert(from);
  doubted_.erase(from);
  if (const auto* poll = std::get_if<Poll>(&decoded)) {
    take_poll(from, *poll);
  } else {
    take_tally(from, std::get<Tally>(decoded));
  }
  run(false);
}

void Consensus::note_closed(std::int32_t peer, bool is_proven) {
  closed_.insert(peer);
  if (is_proven) dead_.insert(peer);
  if (relay_) relay_->awaited.erase(peer);
  note_news();
  run(false);
}

void Consensus::doubt(const RankSet& peers) {
  doubted_ |= peers - hinted_;
  hinted_ |= peers;
}

void Consensus::tick() {
  if (relay_ && relay_->poll.step == BallotStep::kForm && !relay_->has_renounced && has_entered_) note_news();
  run(true);
}

const Poll* Consensus::child_to_make() const {
  if (!relay_ || decision_) return nullptr;
  const Poll& poll = relay_->poll;
  const bool is_asked = poll.step == BallotStep::kForm && poll.proposal.origin == poll.ballot;
  return is_asked && poll.ballot == promised_ && poll.ballot == joined_ && poll.ballot != made_ ? &poll : nullptr;
}

void Consensus::report_child(const Ballot& origin, const std::optional<Error>& error) {
  made_ = origin;
  child_error_ = error;
  note_news();
  run(false);
}

void Consensus::learn(const Proposal& decision) {
  if (decision_) return;
  decision_ = decision;
  const Bytes message = encode_ballot_message(decision);
  for (const std::int32_t partner : (partners_ - closed_).ranks()) host_.send(partner, message);
}

void Consensus::take_poll(std::int32_t from, const Poll& poll) {
  if (poll.ballot < promised_) {
    return host_.send(from, encode_ballot_message(Tally{poll.ballot, poll.step, false, promised_}));
  }
  const bool is_same_ballot = relay_ && relay_->poll.ballot == poll.ballot;
  if (is_same_ballot && poll.serial <= relay_->poll.serial) return;
  promised_ = poll.ballot;
  polled_at_ = host_.now();
  doubted_.erase(poll.ballot.leader);

  Relay& relay = is_same_ballot && relay_->poll.step == poll.step
                     ? *relay_
                     : relay_.emplace(Relay{.unsent = {poll.ballot, poll.step}});
  relay.poll = poll;
  relay.parent = from;
  relay.awaited = {};
  relay.has_news = true;
  const Bytes message = encode_ballot_message(poll);
  for (const std::int32_t child : poll.children_of(rank_, fan_out_)) {
    if (closed_.contains(child)) continue;
    relay.awaited.insert(child);
    partners_.insert(child);
    host_.send(child, message);
  }
  if (poll.step != BallotStep::kPrepare) return;
  // The rank that found another closed may be too far from it to prove anything.
  for (const std::int32_t unasked : (RankSet::all(size_) - poll.relays - poll.doubtful - dead_ - probed_).ranks()) {
    probed_.insert(unasked);
    host_.probe(unasked);
  }
}

void Consensus::take_tally(std::int32_t from, const Tally& tally) {
  if (!relay_ || tally.ballot != relay_->poll.ballot || tally.step != relay_->poll.step) return;
  relay_->unsent.add(tally);
  relay_->has_news = true;
  if (tally.is_complete) relay_->awaited.erase(from);
}

void Consensus::note_news() {
  if (relay_) relay_->has_news = true;
}

/// Does this rank's part in the step, if it can, and adds that to the tally. Returns whether it has no more to say.
bool Consensus::answer(Relay& relay) {
  const Poll& poll = relay.poll;
  Tally own{.promised = promised_, .closed = closed_, .provable = dead_};
  own.heard.insert(rank_);
  bool is_done = false;
  if (poll.ballot != promised_) {
    // The leader learns from `promised` that its ballot is over.
  } else if (poll.step == BallotStep::kPrepare) {
    is_done = has_entered_ && !error_;
    if (is_done) {
      joined_ = poll.ballot;
      own.accepted = accepted_;
      own.proposal = accepted_proposal_;
      own.dead = dead_;
    }
  } else if (poll.step == BallotStep::kForm) {
    if (joined_ != poll.ballot) {
      own.error.emplace(TUTTI_ERROR_PEER_LOST, fmt::format("rank {} has given up the recovery; see its error", rank_));
    } else if (made_ == poll.ballot) {
      own.error = child_error_;
    }
    if (!own.error && !relay.has_renounced)
      relay.has_renounced = host_.renounce((RankSet::all(size_) - poll.relays - poll.doubtful - dead_).ranks());
    is_done = !own.error && relay.has_renounced && (poll.proposal.origin != poll.ballot || made_ == poll.ballot);
  } else if (poll.step == BallotStep::kAccept) {
    accepted_proposal_ = Proposal{poll.proposal};  // If memory runs out, both stay as they were.
    accepted_ = poll.ballot;
    is_done = true;
  } else if (joined_ == poll.ballot) {
    error_ = poll.error;
  }
  if (is_done) own.done.insert(rank_);
  relay.unsent.add(own);
  return is_done;
}

/// A tally goes up at once if it is complete or spoils the ballot, and otherwise with the next tick.
void Consensus::pass_up(Relay& relay, bool even_if_partial) {
  if (!relay.has_news) return;
  Tally& tally = relay.unsent;
  tally.is_complete = answer(relay) && relay.awaited.empty();
  const bool is_urgent = tally.is_complete || tally.error || tally.promised != tally.ballot;
  if (relay.parent == rank_) {
    if (lead_) count(*lead_, tally);
  } else if (is_urgent || even_if_partial) {
    host_.send(relay.parent, encode_ballot_message(tally));
  } else {
    return;
  }
  tally = {tally.ballot, tally.step};
  relay.has_news = false;
}

void Consensus::run(bool is_tick) {
  for (bool has_polled = true; has_polled && !decision_;) {
    if (relay_) pass_up(*relay_, is_tick);
    if (lead_ && (lead_->poll.ballot != promised_ || error_)) lead_.reset();
    if (lead_) {
      has_polled = advance(*lead_);
    } else if (has_polled = should_lead(); has_polled) {
      start_leading();
    }
  }
}

Clock::duration Consensus::poll_period() const {
  return std::min<Clock::duration>(patience_.silence / kPollsPerSilence, kLongestPollPeriod);
}

/// The lowest rank that seems to be there leads at once. The others follow in ever larger waves, if no poll comes.
bool Consensus::should_lead() {
  if (!has_entered_ || error_) return false;
  const RankSet absent = closed_ | doubted_;
  const auto before = static_cast<std::uint32_t>((RankSet::all(rank_) - absent).count());
  const bool has_leader = promised_.round != 0 && promised_.leader != rank_ && !absent.contains(promised_.leader);
  const Clock::duration takeover =
      patience_.silence / kTakeoversPerSilence * (1 + std::min(takeovers_, kLongestBackoff));
  const Clock::time_point vacant = std::max(entered_at_, has_leader ? polled_at_ + takeover : polled_at_);
  return host_.now() >= vacant + (poll_period() * static_cast<int>(std::bit_width(before)));
}

void Consensus::start_leading() {
  if (promised_.round != 0) ++takeovers_;
  Lead& lead = lead_.emplace(Lead{.closed = closed_, .passed_over = RankSet::all(rank_)});
  lead.heard_at.assign(static_cast<std::size_t>(size_), host_.now());
  start_ballot(lead);
}

void Consensus::start_ballot(Lead& lead) {
  lead.poll = {.ballot = {promised_.round + 1, rank_}};
  lead.quorum = RankSet::all(size_);
  start_step(lead, BallotStep::kPrepare);
}

void Consensus::start_step(Lead& lead, BallotStep step) {
  lead.poll.step = step;
  lead.tally = {};
  send_poll(lead);
}

RankSet Consensus::silent_for(const Lead& lead, Clock::duration time) {
  const Clock::time_point since = host_.now() - time;
  RankSet silent;
  for (std::int32_t rank = 0; rank < size_; ++rank) {
    if (rank != rank_ && lead.heard_at[static_cast<std::size_t>(rank)] <= since) silent.insert(rank);
  }
  return silent;
}

/// After the first step a poll names exactly the quorum, which is how its members know whom to renounce.
void Consensus::send_poll(Lead& lead) {
  Poll& poll = lead.poll;
  const RankSet asked =
      poll.step == BallotStep::kPrepare ? lead.quorum - lead.closed - silent_for(lead, patience_.silence) : lead.quorum;
  doubted_.erase(rank_);
  poll.doubtful =
      asked & (doubted_ | lead.closed | lead.passed_over | silent_for(lead, patience_.silence / kDoubtsPerSilence));
  poll.relays = asked - poll.doubtful;
  ++poll.serial;
  lead.next_poll = host_.now() + poll_period();
  take_poll(rank_, poll);
}

void Consensus::count(Lead& lead, const Tally& tally) {
  const Clock::time_point now = host_.now();
  if (tally.promised > promised_) {
    promised_ = tally.promised;
    polled_at_ = now;
  }
  lead.tally.add(tally);
  for (const std::int32_t rank : tally.heard.ranks()) lead.heard_at[static_cast<std::size_t>(rank)] = now;
  doubted_ = doubted_ - tally.heard;
  lead.passed_over = lead.passed_over - tally.heard;
  RankSet newly_closed = tally.closed - lead.closed;
  newly_closed.erase(rank_);
  lead.closed |= newly_closed;
  if (!(newly_closed & lead.poll.relays).empty()) lead.next_poll = now;  // The ranks below those were not asked.
}

bool Consensus::advance(Lead& lead) {
  const BallotStep step = lead.poll.step;
  const RankSet absent = lead.closed | silent_for(lead, patience_.silence);
  const RankSet awaited = lead.quorum - lead.tally.done - absent;
  // A rank that has promised cannot simply be left out, since its testimony would go with it.
  if (!(absent & (step == BallotStep::kPrepare ? lead.tally.done : lead.quorum - lead.tally.done)).empty() ||
      (step == BallotStep::kForm && !(absent & lead.quorum).empty())) {
    start_ballot(lead);
    return true;
  }
  if (const std::optional<Error> error = lead.tally.error) {
    lead.failures = lead.failed_quorum == lead.quorum ? lead.failures + 1 : 1;
    lead.failed_quorum = lead.quorum;
    lead.failures < kMostChildFailures ? start_ballot(lead) : give_up(lead, *error);
    return true;
  }
  if (step == BallotStep::kPrepare && end_preparation(lead, awaited)) return true;
  if (step == BallotStep::kForm && awaited.empty()) {
    start_step(lead, BallotStep::kAccept);
    return true;
  }
  if (step == BallotStep::kAccept && awaited.empty()) {
    learn(lead.poll.proposal);
    return false;
  }
  if (host_.now() < lead.next_poll) return false;
  send_poll(lead);
  return true;
}

bool Consensus::end_preparation(Lead& lead, const RankSet& awaited) {
  const Clock::time_point now = host_.now();
  const Tally& tally = lead.tally;
  if (!(awaited - tally.heard).empty()) return false;  // They get their full time, however late it is.
  const bool has_hope = is_majority(tally.done | awaited, RankSet::all(size_) - tally.provable);
  if (!awaited.empty() && has_hope && now < patience_.latest_entry) return false;
  const RankSet electorate = RankSet::all(size_) - tally.dead;
  if (!is_majority(tally.done, electorate)) {
    if (now < entered_at_ + patience_.silence) return false;  // Proof of more deaths may come, or a decision.
    lead.quorum = tally.done;
    give_up(lead,
            {TUTTI_ERROR_PEER_LOST,
             fmt::format("only the ranks {} came to recover, which is no majority of the {} that are not proven dead. "
                         "The ranks {} may be going on by themselves; end this process, or try again",
                         describe_ranks(tally.done.ranks()), electorate.count(),
                         describe_ranks((electorate - tally.done).ranks()))});
    return true;
  }
  lead.quorum = tally.done;
  const bool is_new = tally.accepted.round == 0;
  lead.poll.proposal = is_new ? Proposal{lead.poll.ballot, lead.quorum} : tally.proposal;
  try {
    if (is_new) lead.poll.rendezvous = host_.open_rendezvous();
  } catch (const Error& error) {
    give_up(lead, {error.status(), fmt::format("rank {}: {}", rank_, error.what())});
    return true;
  }
  start_step(lead, BallotStep::kForm);
  return true;
}

void Consensus::give_up(Lead& lead, const Error& error) {
  error_ = lead.poll.error = error;
  start_step(lead, BallotStep::kGiveUp);
}

}  // namespace tutti::core
