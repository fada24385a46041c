#pragma once

#include <tutti/module.h>

namespace tutti::algos {

/// What multiplies the bytes of an all-reduce in which every rank folds the whole buffer. Over TCP, a host rank does
/// that on the core that also moves them.
[[nodiscard]] inline double whole_fold_factor(const tutti_topology_t& topology) {
  return topology.gpu_rank_count == 0 && topology.outer_class == TUTTI_LINK_TCP ? 1.25 : 1;
}

}  // namespace tutti::algos
