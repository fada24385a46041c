/// @file
/// A chaos run. In each round some worker processes make a communicator, and call and recover as a program would, while
/// the test's own process kills them, stops them and cuts their network.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "tests/support/machines.hpp"
#include "tests/support/world.hpp"

namespace tutti::test::chaos {

inline constexpr int kWorkers = 16;
[[nodiscard]] constexpr int machine_of(int worker) { return worker * kNamespaces / kWorkers; }

/// A bit for each worker.
using Workers = std::uint32_t;
[[nodiscard]] constexpr Workers only(int worker) { return 1U << static_cast<unsigned>(worker); }

struct Fault {
  enum class Kind : std::uint8_t { kKill, kStop, kPartition };
  enum class Moment : std::uint8_t { kCalls, kRecovery, kGrowth };

  Kind kind = Kind::kKill;
  Moment moment = Moment::kCalls;  ///< What `victim` has begun.
  int victim = 0;
  double delay_ms = 0;  ///< From then.
  Workers cut_off = 0;  ///< By a stop or a partition.
};

using Kind = Fault::Kind;
using Moment = Fault::Moment;

/// All that is seeded in a round.
struct Plan {
  int round = 0;
  Workers founders = 0;
  Workers newcomers = 0;
  bool has_lobby = false;  ///< Else the newcomers are given an id.
  std::array<Fault, 4> faults;
  int fault_count = 0;
  int outage_ms = -1;      ///< How long stops and partitions last. Negative: until the others have gone on.
  bool has_alarm = false;  ///< The program is told of those, and aborts a call that they keep from ending.
  bool retries = false;    ///< Ranks without a majority call again after the outage.
  int timeout_ms = 0;
  int silence_ms = 0;

  [[nodiscard]] static Plan of(std::uint64_t seed, int round, bool with_partitions);
  /// Those that faults of this kind hit.
  [[nodiscard]] Workers hit_by(Fault::Kind kind) const;
  [[nodiscard]] std::string describe() const;
};

enum class Phase : std::uint8_t { kIdle, kJoining, kCalling, kRecovering, kGrowing, kSettled, kBiding, kOut };

struct Slot {
  std::atomic<int> round;  ///< That the worker shall play.
  std::atomic<Phase> phase;
  std::atomic<bool> has_recovered;  ///< Or begun to.
  std::atomic<bool> has_grown;      ///< Likewise.
  std::atomic<bool> is_held;        ///< It must begin no call.
  std::atomic<bool> is_in_call;
  std::atomic<Workers> members;             ///< Of its communicator.
  std::atomic<std::int64_t> working_since;  ///< When its first call on that one ended well.
};

/// Shared by all processes.
struct Stage {
  Plan plan;
  std::array<Slot, kWorkers> slots;
  std::array<tutti_id_t, 2> ids;  ///< For the founders, and for the newcomers.
  std::atomic<int> id_count;
  int lobby_port = 0;
  /// The members of the round's first communicator, of its child, and so on. There must be only one line of them.
  std::array<std::atomic<Workers>, 64> lineage;
  std::atomic<bool> wants_growth;
  std::atomic<Workers> stopped;
  std::atomic<Workers> cut_off;  ///< From the others, by a partition.
  std::atomic<bool> is_calm;     ///< All faults have begun.
  std::atomic<bool> is_healed;
  std::atomic<bool> is_over;
  std::atomic<std::int64_t> checked_calls;
};

[[nodiscard]] Stage& stage();
/// A worker's process. It ends when it is given a negative round.
void work(const Rank& worker);

}  // namespace tutti::test::chaos
