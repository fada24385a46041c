#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/select/model.hpp"
#include "exec/gpu/kernel_image.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// The facts that all ranks of a new communicator have agreed on.
struct Agreement {
  std::shared_ptr<const Model> model;
  std::shared_ptr<exec::KernelSet> kernels;     ///< The modules', on this rank's GPU.
  std::map<std::string, std::string> refusals;  ///< Modules that some rank's GPU cannot run, and why.
};

/// Collective. Throws MISMATCH, on every rank, if ranks differ in a setting, a module or the tuning table.
[[nodiscard]] Agreement agree(transport::ControlPlane& control, const Settings& settings, const Modules& modules,
                              const std::shared_ptr<device::Gpu>& gpu, const std::string& tuning);

}  // namespace tutti::core
