#pragma once

#include <string>
#include <vector>

namespace tutti::tools {

struct RankState {
  std::string activity;      ///< Completes "rank N ...".
  std::vector<int> awaited;  ///< Places in the list of ranks.
  int number = -1;           ///< By which the user knows it, if that is not its place.
  std::string place;         ///< Its process and machine, if known.
};

/// "rank 3", or "ranks 0-2, 5".
[[nodiscard]] std::string name_ranks(std::vector<int> ranks);
/// A sentence for each rank that holds others up and waits for nobody; without one, the cycle of waits.
[[nodiscard]] std::vector<std::string> diagnose_waits(const std::vector<RankState>& ranks);

}  // namespace tutti::tools
