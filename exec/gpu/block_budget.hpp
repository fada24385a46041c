#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/deadline.hpp"
#include "exec/gpu/pools.hpp"
#include "transport/topology/gpu_census.hpp"

namespace tutti::exec {

/// The blocks that may wait on a GPU at once. `setting` is TUTTI_GPU_BLOCKS.
[[nodiscard]] std::uint32_t block_budget(std::int32_t multiprocessors, std::uint32_t setting);

/// Shares a GPU's blocks among the launches of all communicators in one context.
///
/// A block that waits for a peer keeps its multiprocessor from any kernel that needs a whole one, as matrix products
/// do. If such blocks stand on all of them, the peer never gets to its call. So the contexts under MPS split the GPU's
/// budget evenly, and a launch gets what the context's other unfinished launches leave of its part. No launch ever
/// waits for blocks, which could deadlock; it gets fewer. Thread-safe; the context must be current.
class BlockBudget {
 public:
  struct Demand {
    const void* owner = nullptr;  ///< Stands for a rank, until forget().
    bool transfers = false;
    StreamState stream;
    std::uint32_t blocks = 0;
    bool divisible = false;  ///< The launch can do with fewer.
    std::uint32_t gpu_budget = 0;
  };

  [[nodiscard]] static std::shared_ptr<BlockBudget> of(const std::shared_ptr<device::Gpu>& gpu);
  explicit BlockBudget(std::shared_ptr<device::Gpu> gpu);

  /// Counts the GPU's contexts again, and returns their number.
  std::uint32_t recount();
  /// The blocks that the launch may have: at least one, and all if it is not divisible. launched() must follow.
  [[nodiscard]] std::uint32_t take(const Demand& demand);
  void launched(const Demand& demand, const EventRef& end);
  /// The rank launches no more, and its launches have ended.
  void forget(const void* owner);

 private:
  /// Launches that run one after another, and so hold only as many blocks as the widest that has not ended.
  struct Account {
    const void* owner = nullptr;
    std::uint64_t transfer_stream = 0;  ///< 0 for the rank's collectives.
    bool captured = false;

    std::uint64_t capture = 0;
    std::uint32_t held = 0;
    EventRef held_until;           ///< Null while that launch is being made.
    std::uint32_t held_after = 0;  ///< By the launches after it,
    EventRef last;                 ///< the last of which ends here.
    std::uint32_t wanted = 0;      ///< The most that a recent launch asked for.
    Clock::time_point wanted_at;
    bool divisible = false;

    void release_ended();
  };

  /// What the other accounts ask of the context's blocks.
  struct Others {
    std::uint32_t held = 0;
    std::uint32_t wanted = 0;
    std::uint32_t wanted_whole = 0;  ///< By launches that are not divisible.
    std::uint32_t divisible = 0;     ///< Accounts that want some, and can do with fewer.
  };

  [[nodiscard]] Account& account_of(const Demand& demand);
  [[nodiscard]] Others others_of(const Account& own, const StreamState& stream, Clock::time_point now, bool asks_gpu);

  std::shared_ptr<device::Gpu> gpu_;
  transport::GpuCensus census_;
  std::atomic<std::uint32_t> contexts_ = 1;
  std::mutex mutex_;
  std::vector<Account> accounts_;
  bool warned_ = false;
};

}  // namespace tutti::exec
