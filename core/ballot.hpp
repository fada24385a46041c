/// @file
/// What ranks say to each other in a ballot of the consensus, and the tree over which they say it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/rank_set.hpp"

namespace tutti::core {

/// One rank's attempt to reach a decision. In one round, the lower rank's is the higher ballot.
struct Ballot {
  std::uint32_t round = 0;  ///< 0: none.
  std::int32_t leader = 0;

  bool operator==(const Ballot&) const = default;
  std::strong_ordering operator<=>(const Ballot& other) const {
    return round != other.round ? round <=> other.round : other.leader <=> leader;
  }
};

/// What may be decided: the child that `members` made in the ballot `origin`.
struct Proposal {
  Ballot origin;
  RankSet members;

  bool operator==(const Proposal&) const = default;
};

enum class BallotStep : std::uint8_t {
  kPrepare,  ///< Ranks promise to ignore lower ballots. Those that are in the call become the quorum.
  kForm,     ///< The quorum renounces all other ranks, and makes the child if the proposal is new.
  kAccept,   ///< The quorum accepts the proposal.
  kGiveUp    ///< The calls of the quorum end with an error.
};

/// The leader's question. It says all that a rank needs to know, so any one may be lost.
struct Poll {
  Ballot ballot;
  BallotStep step = BallotStep::kPrepare;
  std::uint32_t serial = 0;  ///< Counts the ballot's polls.
  RankSet relays;            ///< Ranks that have answered of late.
  RankSet doubtful;          ///< The others that are asked.
  Proposal proposal;
  Bytes rendezvous;  ///< Where a new proposal's members meet.
  std::optional<Error> error;

  /// To whom `rank` passes the poll on. The leader is the root, and no relay hangs below a doubtful rank.
  [[nodiscard]] std::vector<std::int32_t> children_of(std::int32_t rank, std::int32_t fan_out) const;
};

/// The answers of some ranks to one step of a ballot.
struct Tally {
  Ballot ballot;
  BallotStep step = BallotStep::kPrepare;
  bool is_complete = false;  ///< The sender and all ranks below it are done.
  Ballot promised;           ///< The highest.
  Ballot accepted;           ///< The highest, with its proposal.
  Proposal proposal;
  RankSet heard;
  RankSet done;
  RankSet closed;              ///< Ranks whose sockets are closed, for whom nobody needs to wait.
  RankSet dead;                ///< Those whose end a rank in `done` can prove.
  RankSet provable;            ///< Those whose end any rank in `heard` can.
  std::optional<Error> error;  ///< Why a rank cannot make the child.

  void add(const Tally& other);
};

/// A Proposal is the decision.
using BallotMessage = std::variant<Poll, Tally, Proposal>;

[[nodiscard]] Bytes encode_ballot_message(const BallotMessage& message);
[[nodiscard]] BallotMessage decode_ballot_message(std::span<const std::byte> bytes, std::int32_t size);

/// As "[1, 3]", and cut short if there are many.
[[nodiscard]] std::string describe_ranks(std::span<const std::int32_t> ranks);

}  // namespace tutti::core
