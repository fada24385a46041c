/// @file
/// What each rank brings to a communicator, and what all of them agree on when it is created.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/select/model.hpp"
#include "exec/diagnose/job_rank.hpp"
#include "exec/gpu/block_budget.hpp"
#include "exec/gpu/kernel_image.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// What a rank brings to a communicator; a child inherits it.
struct CommResources {
  /// What a checked config leaves open comes from `parent`, or else from the environment.
  [[nodiscard]] static CommResources of(const tutti_comm_config_t& config, const CommResources* parent);

  Settings settings;
  Modules modules;
  std::shared_ptr<device::Gpu> gpu;  ///< Null for a host rank.
  /// Of that GPU. Holding it from before the ranks meet makes each of them count the others' processes.
  std::shared_ptr<exec::BlockBudget> budget;
  std::string tuning;
  exec::Lineage lineage;
};

/// The environment's settings under the config's overrides. The log follows them.
[[nodiscard]] Settings settings_of(const tutti_comm_config_t& config);

/// `device` counts only with TUTTI_HOME_DEVICE. Null means the host.
[[nodiscard]] std::shared_ptr<device::Gpu> open_home(tutti_home_t home, std::int32_t device, const Settings& settings);

/// The facts that all ranks of a new communicator have agreed on.
struct Agreement {
  std::shared_ptr<const Model> model;
  std::shared_ptr<exec::KernelSet> kernels;     ///< The modules', on this rank's GPU.
  std::map<std::string, std::string> refusals;  ///< Modules that some rank's GPU cannot run, and why.
  std::int32_t newcomers = 0;                   ///< The highest ranks, if a growth has brought them.
};

/// What must be equal on all ranks: the release, some settings, the modules and the tuning table.
[[nodiscard]] Bytes terms_of(const CommResources& resources);
/// Throws MISMATCH, with both values and both holders, unless the terms are equal.
void compare_terms(std::span<const std::byte> first, std::string_view first_holder, std::span<const std::byte> other,
                   std::string_view other_holder);

/// Collective. Throws MISMATCH, on every rank, if ranks differ in their terms. Rank 0's `newcomers` counts.
[[nodiscard]] Agreement agree(transport::ControlPlane& control, const CommResources& resources, std::int32_t newcomers);

}  // namespace tutti::core
