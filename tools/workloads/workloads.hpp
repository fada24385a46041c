/// @file
/// Pieces of real programs, each written for Tutti and for NCCL.
#pragma once

#include "workloads/race.hpp"

namespace tutti::tools {

[[nodiscard]] Workload make_decoding(const Stage& stage);
[[nodiscard]] Workload make_averages(const Stage& stage);
[[nodiscard]] Workload make_exchange(const Stage& stage);
/// The communicator must have the example module fused_rmsnorm.
[[nodiscard]] Workload make_fused_norm(const Stage& stage, std::uint32_t rows);

}  // namespace tutti::tools
