#pragma once

#include <tutti/module.h>

#include <cstdint>

#include "exec/plan/geometry.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::core {

/// Turns estimates into times. It uses only exactly rounded arithmetic, so every machine gets the same bits.
class CostModel {
 public:
  CostModel(const transport::Topology& topology, const exec::Geometry& geometry);

  [[nodiscard]] double microseconds(const tutti_estimate_t& estimate, const exec::Cut& cut, bool rooted) const;
  /// The most ranks on any GPU; 0 without GPUs.
  [[nodiscard]] std::uint32_t ranks_per_gpu() const { return ranks_per_gpu_; }

 private:
  const exec::Geometry& geometry_;
  std::uint32_t ranks_per_gpu_ = 0;
  bool crowded_ = false;
};

}  // namespace tutti::core
