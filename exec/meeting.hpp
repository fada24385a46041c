#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "exec/gpu_launcher.hpp"

namespace tutti::exec {

class Runner;

/// A rank's collective or transfer that waits on the host for the ranks it needs.
struct Deposit {
  Runner* runner = nullptr;
  Task task;  ///< Of a transfer, only what a wait needs to be explained.
  Transfer transfer;
  MarkerRef ready;  ///< Its buffers may be used from here on.
  MarkerRef done;   ///< Valid once `launched`.
  std::atomic<bool> launched = false;
};
using DepositRef = std::shared_ptr<Deposit>;

/// Where a communicator's ranks that share a GPU and a context meet, so that no kernel waits for one that has not been
/// launched: whoever comes last launches for all. Thread-safe; the context must be current.
class Meeting {
 public:
  [[nodiscard]] static std::shared_ptr<Meeting> of(std::uint64_t communicator, device::Context context,
                                                   std::span<const std::int32_t> members);
  explicit Meeting(std::span<const std::int32_t> members);

  [[nodiscard]] std::size_t size() const { return collectives_.size(); }
  [[nodiscard]] bool has(std::int32_t rank) const { return collectives_.contains(rank); }

  /// A launch that these complete goes on `stream`, which their `ready` is on.
  void add_collective(const DepositRef& deposit, const StreamState& stream);
  void add_transfers(std::span<const DepositRef> deposits, const StreamState& stream);

  /// Whether the deposit has been launched. If it never will be, it is withdrawn, and this throws the reason.
  [[nodiscard]] bool poll(const Deposit& deposit, std::uint64_t idle_nanoseconds);
  /// Withdraws all that the rank has left here.
  void leave(std::int32_t rank);

 private:
  using Queue = std::deque<DepositRef>;

  std::mutex mutex_;
  std::map<std::int32_t, Queue> collectives_;
  /// By sender and receiver. A queue holds sends or receives, never both.
  std::map<std::pair<std::int32_t, std::int32_t>, Queue> transfers_;
};

}  // namespace tutti::exec
