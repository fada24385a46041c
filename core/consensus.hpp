/// @file
/// How the survivors of a communicator decide on one child: single-decree Paxos, in which every rank is an acceptor and
/// any may lead. It has no socket, thread or clock of its own, so that tests can simulate it.
///
/// It differs from the textbook in two ways.
///  - A proposal is a child that all its members have already made. So no decision waits for a rank that then dies, and
///    one decision is all that a communicator ever needs.
///  - A quorum is a majority of the ranks that are not proven dead, with the tie rule of dynamic linear voting. Ballots
///    may know of different deaths. But before a proposal goes out, all of its quorum *renounce* the other ranks, and a
///    rank never testifies to the death of one that has renounced it. Only a quorum's own testimony counts. So if two
///    such quorums were disjoint, neither would discount a member of the other. Both would then be majorities among the
///    ranks that neither discounts, which cannot be. That any two meet is all that Paxos needs.
///
/// Times only say when to stop waiting. No wrong guess about them can lead to two decisions.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/deadline.hpp"
#include "core/ballot.hpp"

namespace tutti::core {

/// One rank's part. Not thread-safe.
class Consensus {
 public:
  /// What it needs of the world. None of these may call back.
  class Host {
   public:
    virtual ~Host() = default;
    [[nodiscard]] virtual Clock::time_point now() = 0;
    /// The message may be lost, repeated or overtaken.
    virtual void send(std::int32_t peer, const Bytes& message) = 0;
    /// Looks for proof of that rank's death, which would come through note_closed().
    virtual void probe(std::int32_t peer) = 0;
    /// Returns true once none of `peers` can take this rank's end for proof of its death.
    [[nodiscard]] virtual bool renounce(const std::vector<std::int32_t>& peers) = 0;
    /// Gives the address at which a child's members meet.
    [[nodiscard]] virtual Bytes open_rendezvous() = 0;
  };

  struct Patience {
    Clock::duration silence;  ///< How long a rank is awaited that does not answer.
    /// Until when one is awaited that answers, but has not entered.
    Clock::time_point latest_entry;
  };

  static constexpr std::int32_t kFanOut = 8;

  Consensus(Host& host, std::int32_t rank, std::int32_t size, std::int32_t fan_out = kFanOut)
      : host_{host}, rank_{rank}, size_{size}, fan_out_{fan_out} {}

  /// The program's call begins and ends. Outside it, a rank answers and relays, but is in no quorum.
  void enter(const Patience& patience);
  void leave();

  void receive(std::int32_t from, std::span<const std::byte> message);
  /// The peer's sockets are closed. `is_proven` only if it will never vote again, and has not renounced this rank.
  void note_closed(std::int32_t peer, bool is_proven);
  /// A hint that the peers may be lost. It saves time, and excludes nobody.
  void doubt(const RankSet& peers);
  /// Call it about every 50 ms.
  void tick();

  /// The poll that asks this rank to make a child, while one does.
  [[nodiscard]] const Poll* child_to_make() const;
  /// A child that is reported without an error must be kept until there is a decision, or the rank leaves.
  void report_child(const Ballot& origin, const std::optional<Error>& error);
  /// For a decision that has become known in another way.
  void learn(const Proposal& decision);

  [[nodiscard]] const std::optional<Proposal>& decision() const { return decision_; }
  /// Why the call must end without a decision.
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

 private:
  /// This rank's place in the tree of the latest poll.
  struct Relay {
    Poll poll;
    std::int32_t parent = 0;
    RankSet awaited;  ///< Children whose tally is not complete.
    Tally unsent;
    bool has_news = false;
    bool has_renounced = false;
  };
  struct Lead {
    Poll poll;
    Tally tally;
    RankSet quorum;
    RankSet closed;
    RankSet passed_over;  ///< Lower ranks, until they are heard. If they were there, one of them would be leading.
    std::vector<Clock::time_point> heard_at;
    Clock::time_point next_poll;
    RankSet failed_quorum;  ///< The last that could not make its child, and how often in a row.
    int failures = 0;
  };

  // As an acceptor and a relay.
  void take_poll(std::int32_t from, const Poll& poll);
  void take_tally(std::int32_t from, const Tally& tally);
  void note_news();
  [[nodiscard]] bool answer(Relay& relay);
  void pass_up(Relay& relay, bool even_if_partial);
  void run(bool is_tick);

  // As a leader.
  [[nodiscard]] bool should_lead();
  void start_leading();
  void start_ballot(Lead& lead);
  void start_step(Lead& lead, BallotStep step);
  void send_poll(Lead& lead);
  void count(Lead& lead, const Tally& tally);
  /// Returns whether it has polled.
  [[nodiscard]] bool advance(Lead& lead);
  [[nodiscard]] bool end_preparation(Lead& lead, const RankSet& awaited);
  void give_up(Lead& lead, const Error& error);
  [[nodiscard]] RankSet silent_for(const Lead& lead, Clock::duration time);
  [[nodiscard]] Clock::duration poll_period() const;

  Host& host_;
  std::int32_t rank_;
  std::int32_t size_;
  std::int32_t fan_out_;

  Ballot promised_;
  Ballot accepted_;
  Proposal accepted_proposal_;
  std::optional<Proposal> decision_;
  std::optional<Relay> relay_;
  std::optional<Lead> lead_;

  RankSet closed_;
  RankSet dead_;
  RankSet hinted_;
  RankSet doubted_;  // Those of hinted_ that have not been heard since.
  RankSet probed_;
  RankSet partners_;  // All with whom this rank has talked. It owes them the decision.
  Clock::time_point polled_at_;

  // Of the current call.
  bool has_entered_ = false;
  Patience patience_{};
  Clock::time_point entered_at_;
  Ballot joined_;  // The latest ballot in which this rank has offered to be in the quorum.
  Ballot made_;
  std::optional<Error> child_error_;  // Of made_.
  std::optional<Error> error_;
  int takeovers_ = 0;
};

/// Whether `quorum` is more than half of `electorate`, or half of it with its lowest rank.
[[nodiscard]] bool is_majority(const RankSet& quorum, const RankSet& electorate);

}  // namespace tutti::core
