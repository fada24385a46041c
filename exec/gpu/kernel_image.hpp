#pragma once

#include <map>
#include <memory>
#include <vector>

#include "device/gpu.hpp"
#include "exec/program/task.hpp"

namespace tutti::exec {

/// A kernel image in one context. The process's communicators share it, since loading waits for running kernels.
class KernelImage {
 public:
  /// `image` must stay what it is for as long as `owner` lives. Throws if the image has no code for this GPU.
  KernelImage(std::shared_ptr<device::Gpu> gpu, const void* image, std::shared_ptr<const void> owner);
  KernelImage(KernelImage&&) = delete;
  ~KernelImage();

  /// Throws if there is no such entry, or if it `runs_plans` and is too large for its blocks to be resident.
  [[nodiscard]] Kernel kernel(const char* entry, bool runs_plans) const;

 private:
  std::shared_ptr<device::Gpu> gpu_;
  std::shared_ptr<const void> owner_;  ///< Null for the library's own.
  device::Module module_ = nullptr;
};

/// The kernels that a rank has loaded.
class KernelSet {
 public:
  [[nodiscard]] Kernel load(const std::shared_ptr<device::Gpu>& gpu, const void* image, const char* entry,
                            const std::shared_ptr<const void>& owner = {}, bool runs_plans = true);
  /// Loads a kernel of a module's table, which `table` keeps alive. `owner` does that for its image.
  void load(const std::shared_ptr<device::Gpu>& gpu, const tutti_kernel_t& row, bool runs_plans,
            std::shared_ptr<const void> table, const std::shared_ptr<const void>& owner);
  [[nodiscard]] const Kernel& at(const tutti_kernel_t& row) const { return kernels_.at(&row); }

 private:
  std::vector<std::shared_ptr<const void>> held_;
  std::map<const tutti_kernel_t*, Kernel> kernels_;
};

}  // namespace tutti::exec
