#pragma once

#include <memory>

#include "device/gpu.hpp"
#include "exec/task.hpp"

namespace tutti::exec {

/// A kernel image in one context. The process's communicators share it, since loading waits for running kernels.
class KernelImage {
 public:
  /// `image` must stay what it is for as long as `owner` lives. Throws if the image has no code for this GPU.
  [[nodiscard]] static std::shared_ptr<KernelImage> load(const std::shared_ptr<device::Gpu>& gpu, const void* image,
                                                         std::shared_ptr<const void> owner = {});

  KernelImage(std::shared_ptr<device::Gpu> gpu, const void* image, std::shared_ptr<const void> owner);
  KernelImage(const KernelImage&) = delete;
  KernelImage& operator=(const KernelImage&) = delete;
  ~KernelImage();

  /// Throws if there is no such entry, or if it is too large for its blocks to be resident.
  [[nodiscard]] Kernel kernel(const char* entry) const;

 private:
  std::shared_ptr<device::Gpu> gpu_;
  std::shared_ptr<const void> owner_;
  device::Module module_ = nullptr;
};

}  // namespace tutti::exec
