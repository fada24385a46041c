#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/select/model.hpp"
#include "exec/kernel_image.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// The modules' kernels, loaded on one GPU.
class ModuleKernels {
 public:
  /// Returns why the module cannot run on this GPU, or nothing.
  [[nodiscard]] std::string load(const std::shared_ptr<device::Gpu>& gpu, const std::shared_ptr<const Module>& module);
  [[nodiscard]] const exec::Kernel& at(const tutti_kernel_t& kernel) const { return kernels_.at(&kernel); }

 private:
  Modules modules_;
  std::vector<std::shared_ptr<exec::KernelImage>> images_;
  std::map<const tutti_kernel_t*, exec::Kernel> kernels_;
};

/// The facts that all ranks of a new communicator have agreed on.
struct Agreement {
  std::shared_ptr<const Model> model;
  std::shared_ptr<ModuleKernels> kernels;
  std::map<std::string, std::string> refusals;  ///< Modules that some rank's GPU cannot run, and why.
};

/// Collective. Throws MISMATCH, on every rank, if ranks differ in a setting, a module or the tuning table.
[[nodiscard]] Agreement agree(transport::ControlPlane& control, const Settings& settings, const Modules& modules,
                              const std::shared_ptr<device::Gpu>& gpu, const std::string& tuning);

}  // namespace tutti::core
