/// @file
/// Pieces of real programs, each written for Tutti and for NCCL.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/team.hpp"

namespace tutti::tools {

/// What a rank runs workloads on.
struct Stage {
  Team& team;
  Home& home;
  tutti_comm_t* tutti;
  void* nccl;
};

/// Puts work on the home's stream.
using Enqueue = std::function<void()>;

struct Workload {
  std::string name;
  std::size_t bytes;
  Enqueue tutti;
  std::vector<Enqueue> nccl;  ///< The fastest counts.
  Enqueue baseline;           ///< If there is one, only the time beyond it counts.
  /// Sets the inputs and spoils the outputs, runs the work once, and tells whether its results are right.
  std::function<bool(const Enqueue&)> check;
};

[[nodiscard]] Workload make_decoding(const Stage& stage);
[[nodiscard]] Workload make_averages(const Stage& stage);
[[nodiscard]] Workload make_exchange(const Stage& stage);
/// The communicator must have the example module fused_rmsnorm.
[[nodiscard]] Workload make_fused_norm(const Stage& stage, std::uint32_t rows);

}  // namespace tutti::tools
