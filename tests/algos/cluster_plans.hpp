#pragma once

#include <cstddef>

#include "tests/support/checker.hpp"

namespace tutti::test {

/// Checks each collective of `bruck` and of the rings on rails once. The islands must be of equal size.
inline void check_plans_for_clusters(Checker& checker, std::size_t count) {
  for (const Collective collective : {Collective::kAllGather, Collective::kReduceScatter, Collective::kAllToAll})
    checker.check({.collective = collective, .count = count, .algorithm = "bruck", .seed = count});
  for (const Collective collective : {Collective::kAllReduce, Collective::kAllGather, Collective::kReduceScatter})
    checker.check({.collective = collective, .count = count, .algorithm = "hierarchical/pipelined", .seed = count});
}

}  // namespace tutti::test
