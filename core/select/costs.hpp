#pragma once

#include <tutti/module.h>

#include <array>
#include <cstdint>

#include "exec/plan/geometry.hpp"
#include "transport/topology/topology.hpp"

/// The cost model and its constants. None of those for links that span GPUs or machines was measured with Tutti;
/// docs/predictions.md says where they come from. A tuning table replaces them.
namespace tutti::core {

struct WireCost {
  double hop_microseconds;
  double message_microseconds;  ///< For each message of each tile, on top of its bytes.
  double gigabytes_per_second;  ///< Of payload, for one rank. The ranks on a GPU share SAME_GPU's and TIME_SLICED's.
};

/// Indices of the arrays below.
enum CostedWire : unsigned char { kCostOfBulk, kCostOfFlagged, kCostOfZeroCopy, kCostedWires };

inline constexpr double kBytesPerMicrosecond = 1e3;  ///< At one gigabyte a second.

/// The share of a link's nominal speed that payload gets, and the time of a hop on the bulk wire.
struct LinkFit {
  double efficiency;
  double hop_microseconds;
};
/// scripts/fit_links.py fits these two to published times of rings.
inline constexpr LinkFit kNvlinkFit{0.66, 8.5};
inline constexpr LinkFit kPcieFit{0.61, 4.5};
/// Assumed, since too few times of networks are published for a fit.
inline constexpr LinkFit kRdmaFit{0.88, 8.0};
/// Assumed too: how much more of a GPU's link zero-copy gets than those rings, which pass through queues.
inline constexpr double kZeroCopyGainOnNvlink = 1.17;
inline constexpr double kZeroCopyGainOnPcie = 1.09;

using WireCosts = std::array<std::array<WireCost, kCostedWires>, 8>;

/// By link class. A flagged hop needs no fence but carries twice the bytes; zero-copy has fewer copies.
[[nodiscard]] constexpr WireCosts wire_costs(const transport::LinkSpeeds& nominal) {
  const double nvlink = nominal.nvlink * kNvlinkFit.efficiency;
  const double pcie = nominal.pcie * kPcieFit.efficiency;
  const double rdma = nominal.network * kRdmaFit.efficiency;
  return {{
      // Bulk              Flagged             Zero-copy
      {{{0.25, 0.05, 8.0}, {0.30, 0.06, 2.00}, {0.25, 0.06, 22.0}}},  // Shared memory
      {{{2.70, 0.40, 1100}, {1.00, 0.20, 600}, {2.30, 0.25, 2400}}},  // Same GPU
      {{{kNvlinkFit.hop_microseconds, 0.40, nvlink},
        {2.00, 0.20, nvlink / 2},
        {4.00, 0.15, nvlink * kZeroCopyGainOnNvlink}}},
      {{{kPcieFit.hop_microseconds, 0.60, pcie}, {3.00, 0.30, pcie / 2}, {6.00, 0.30, pcie * kZeroCopyGainOnPcie}}},
      {{{8.00, 0.80, 12.0}, {4.50, 0.50, 4.00}, {10.0, 0.80, 12.0}}},  // Through host
      {{{75.0, 0.30, 1200}, {76.0, 0.30, 500}, {80.0, 0.10, 2500}}},   // Time-sliced: a hop for each rank on the GPU
      {{{kRdmaFit.hop_microseconds, 1.00, rdma}, {7.00, 1.00, rdma / 2}, {16.0, 1.00, rdma}}},
      {{{40.0, 8.00, 2.00}, {41.0, 8.00, 1.00}, {80.0, 8.00, 2.00}}},  // TCP
  }};
}

inline constexpr double kGpuLaunchMicroseconds = 2.0;
inline constexpr double kHostCallMicroseconds = 0.2;
/// What one GPU block moves.
inline constexpr std::array<double, kCostedWires> kBlockGigabytesPerSecond{35.0, 11.0, 55.0};
/// How much of the busiest rank's traffic on a shared GPU overlaps no other rank's.
inline constexpr double kShareOfRootsTraffic = 0.1;
/// The queues of a plan with few links stay in a shared GPU's L2.
inline constexpr double kGainOfFewLinks = 1.17;
/// With more ranks than cores, a hop between host ranks waits for the scheduler.
inline constexpr double kCrowdedHopFactor = 16.0;
/// A host rank polls each link on each pass, and holds memory and descriptors for it. Past this many links that counts.
inline constexpr double kCheapHostLinks = 64;
inline constexpr double kMicrosecondsPerExtraHostLink = 1.0;

/// A native kernel starts early, and has no plan to read.
inline constexpr double kNativeLaunchMicroseconds = 0.6;
/// Such a kernel's packets over the flagged wire: a hop's time, and a shared GPU's bandwidth.
inline constexpr double kPacketHopFactor = 0.8;
inline constexpr double kPacketGainOnOneGpu = 1.1;
/// A block moves its packets in rounds, and waits for a hop in each. A round has this much for each of up to four
/// peers.
inline constexpr double kPacketBytesInRound = 3000;
inline constexpr double kPeersInRound = 4;
/// A copy that stages a buffer for peers.
inline constexpr double kStagingMicroseconds = 2.0;

/// What a block of a long native call moves while memory is busy, as a share of kBlockGigabytesPerSecond.
inline constexpr double kPaceOfBusyBlock = 0.35;
/// Blocks are left to other kernels while a call takes at most this many times its best time.
inline constexpr double kSlowdownForFewerLanes = 1.05;

/// A native variant on the host: its call, a round, a message in one, and its copies. Then the same for reads through
/// the kernel, each of which is a message.
inline constexpr double kHostRunMicroseconds = 0.05;
inline constexpr WireCost kHostCopies{0.15, 0.03, 18.0};
inline constexpr WireCost kHostReads{0.15, 2.0, 8.0};
/// Where the probe finds those reads quick. Copies are slower there too, so these are fitted to the ratio of the two.
inline constexpr WireCost kQuickHostReads{0.15, 0.5, 36.0};

/// Turns estimates into times. It uses only exactly rounded arithmetic, so every machine gets the same bits.
class CostModel {
 public:
  CostModel(const transport::Topology& topology, const exec::Geometry& geometry);

  [[nodiscard]] double microseconds(const tutti_estimate_t& estimate, const exec::Cut& cut, bool rooted) const;
  /// Of a variant that launches its own kernels. `staged_bytes` are of its input and of its output.
  [[nodiscard]] double native_microseconds(const tutti_estimate_t& estimate, double lanes,
                                           const std::array<double, 2>& staged_bytes) const;
  /// Of a native variant that runs on the host.
  [[nodiscard]] double host_microseconds(const tutti_estimate_t& estimate) const;
  /// The fewest lanes, up to `most`, on which such a variant is about as fast as on all.
  [[nodiscard]] std::uint32_t fewest_lanes(const tutti_estimate_t& estimate, std::uint32_t most) const;
  /// The most ranks on any GPU; 0 without GPUs.
  [[nodiscard]] std::uint32_t ranks_per_gpu() const { return ranks_per_gpu_; }

 private:
  /// The least time that a plan's messages inside an island of a cluster take, however short they are.
  [[nodiscard]] double credit_microseconds(const tutti_estimate_t& estimate, const exec::Cut& cut) const;

  const exec::Geometry& geometry_;
  WireCosts wire_costs_;
  double peers_;
  std::uint32_t ranks_per_gpu_ = 0;
  bool crowded_ = false;
  WireCost host_reads_ = kHostReads;
};

}  // namespace tutti::core
