#pragma once

#include <tutti/module.h>

#include <cstdint>

#include "device/kit/queue.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::exec {

/// Links of different families never share memory.
enum class Family : std::uint8_t { kNarrow, kWide, kFlagged, kPull, kPush, kTransfer, kCheck };

/// How one call is cut up; the same on all ranks.
struct Cut {
  std::uint32_t lanes = 1;       ///< Copies of the plan that run side by side: blocks, on a GPU.
  std::uint32_t tile_bytes = 0;  ///< Where blocks differ in length, the most.
  std::uint64_t part_bytes = 0;
  std::uint64_t tiles = 1;  ///< In a lane.
};

/// The sizes of a communicator's links and tiles: a pure function of agreed facts.
class Geometry {
 public:
  Geometry(const transport::Topology& topology, std::uint32_t max_channels);

  [[nodiscard]] std::uint32_t lanes() const { return lanes_; }
  [[nodiscard]] kit::QueueShape queue(Family family) const;
  [[nodiscard]] static Family family(const tutti_shape_t& shape, tutti_wire wire);
  /// `shape` has its defaults filled in. `tile_bytes` is 0 if a granule does not fit a slot.
  [[nodiscard]] Cut cut(const tutti_shape_t& shape, const tutti_call_facts_t& call, bool uneven) const;

 private:
  std::uint32_t ranks_;
  std::uint32_t lanes_ = 1;
  std::uint32_t quick_lanes_ = 1;  ///< So few that each has a multiprocessor to itself.
  std::uint32_t transfer_lanes_ = 1;
  bool on_gpu_;
  bool time_sliced_ = false;
  bool networked_;
};

}  // namespace tutti::exec
