#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/deadline.hpp"
#include "base/file_descriptor.hpp"
#include "base/settings.hpp"

namespace tutti::exec {

/// All of a machine's processes share it, so their traces line up.
using TraceClock = std::chrono::steady_clock;

/// What a rank remembers of a call. Its names live as long as the communicator.
struct CallRecord {
  std::uint64_t id = 0;
  std::uint64_t sequence = 0;  ///< Among the rank's collectives, splits and windows, from 1; 0 for transfers.
  const char* collective = "";
  const char* algorithm = "";  ///< Empty for what the control plane runs.
  std::uint64_t count = 0;     ///< Elements; for transfers, how many there are.
  std::uint32_t stamp = 0;
  std::uint32_t lanes = 0;
  std::int32_t root = -1;
  std::int8_t dtype = -1;
  std::int8_t op = -1;
  bool prescaled = false;
  std::array<std::uint16_t, 2> windows{};     ///< Their numbers, if peers work in them.
  std::shared_ptr<const std::string> params;  ///< Null if there are none.

  /// Such as "all_reduce #3 (count 8, f32, sum, ring/bulk)".
  [[nodiscard]] std::string describe() const;
};

/// A rank's recent calls, for explaining failures, and its trace. Thread-safe.
class CallLog {
 public:
  CallLog(const Settings& settings, std::int32_t rank);

  /// Numbers the call and remembers it.
  void add(CallRecord& record, bool is_collective);
  /// Likewise for a program's own kernel, which is no collective and is never forgotten.
  void add_lasting(CallRecord& record);
  /// Keeps a call that a graph may replay at any time, until forget().
  void keep(const CallRecord& record);
  void forget(std::uint64_t id);
  /// Makes room for this many calls that have not ended, beyond those that CUDA queues. Only the caller's thread may.
  void make_room(std::size_t calls) {
    if (calls + kQueuedLaunches > capacity_) grow(calls + kQueuedLaunches);
  }
  void count_transfers(std::int32_t peer, bool sends, std::uint64_t count);

  [[nodiscard]] std::optional<CallRecord> by_id(std::uint64_t id) const;
  [[nodiscard]] std::optional<CallRecord> by_stamp(std::uint32_t stamp) const;
  /// Nothing once a graph was captured, since replays are not counted here.
  [[nodiscard]] std::optional<CallRecord> by_sequence(std::uint64_t sequence) const;
  [[nodiscard]] std::vector<CallRecord> recent(std::size_t most) const;
  /// Also the id of the latest.
  [[nodiscard]] std::uint64_t calls() const;
  [[nodiscard]] std::uint64_t collectives() const;
  [[nodiscard]] std::uint64_t transfers(std::int32_t peer, bool sends) const;

  [[nodiscard]] bool traces() const { return static_cast<bool>(trace_); }
  /// Writes the time from `start` until now to the trace.
  void trace(const CallRecord& record, TraceClock::time_point start) noexcept;

 private:
  void extend_trace(std::string text);
  void grow(std::size_t calls);
  [[nodiscard]] std::size_t place_of(std::uint64_t id) const { return (id - first_id_) & (capacity_ - 1); }
  template <typename Matches>
  [[nodiscard]] std::optional<CallRecord> find(Matches matches) const;

  /// The running call must be in the ring, also behind as many launches as CUDA queues.
  static constexpr std::size_t kQueuedLaunches = 1024;

  std::int32_t rank_;
  mutable std::mutex mutex_;
  std::vector<CallRecord> ring_;
  std::size_t capacity_ = 2 * kQueuedLaunches;  // A power of two.
  std::uint64_t first_id_ = 1;                  // Of the first call that had place 0.
  std::unordered_map<std::uint64_t, CallRecord> kept_;
  std::unordered_map<std::int32_t, std::array<std::uint64_t, 2>> transfers_;
  std::uint64_t calls_ = 0;
  std::uint64_t collectives_ = 0;
  bool ever_captured_ = false;
  FileDescriptor trace_;
  off_t trace_end_ = 0;  // Before the closing brackets.
};

}  // namespace tutti::exec
