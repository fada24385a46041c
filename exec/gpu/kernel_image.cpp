#include "exec/gpu/kernel_image.hpp"

#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "base/process.hpp"

namespace tutti::exec {

KernelImage::KernelImage(std::shared_ptr<device::Gpu> gpu, const void* image, std::shared_ptr<const void> owner)
    : gpu_{std::move(gpu)}, owner_{std::move(owner)} {
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  if (const device::Result result = device::driver().module_load(&module_, image); result != device::kSuccess) {
    if (*static_cast<const char*>(image) == '\0') {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "this libtutti was built without CUDA; use TUTTI_HOME_HOST, or build with -Dcuda=enabled");
    }
    fail(TUTTI_ERROR_DEVICE, "no usable kernel image for this GPU ({}); build for compute capability {}{}",
         device::describe(result), gpu_->attribute(device::kCapabilityMajor),
         gpu_->attribute(device::kCapabilityMinor));
  }
}

KernelImage::~KernelImage() {
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  device::driver().module_unload(module_);
}

Kernel KernelImage::kernel(const char* entry, bool runs_plans) const {
  const device::Driver& driver = device::driver();
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  Kernel found{.entry = entry};
  if (const device::Result result = driver.module_get_function(&found.function, module_, entry);
      result != device::kSuccess) {
    fail(TUTTI_ERROR_DEVICE, "the kernel image has no entry {} for this GPU ({}); correct the name or the image", entry,
         device::describe(result));
  }
  int version = 0;
  device::check(driver.function_get_attribute(&version, device::kFunctionPtxVersion, found.function),
                "examine a kernel");
  found.starts_early = version >= 90;  // Only code for Hopper or later has griddepcontrol.wait.
  if (!runs_plans) return found;

  int blocks = 0;
  device::check(driver.max_active_blocks(&blocks, found.function, kit::kBlockThreads, 0), "size a kernel");
  if (std::cmp_less(blocks, kit::kBlocksPerMultiprocessor)) {
    fail(TUTTI_ERROR_DEVICE, "only {} blocks of kernel {} fit a multiprocessor; define it with TUTTI_KERNEL", blocks,
         entry);
  }

  // The kit puts this empty kernel in each image; release 0.1's did not.
  device::Function mark = nullptr;
  const device::Result marked =
      owner_ != nullptr ? driver.module_get_function(&mark, module_, "tutti_kernel_abi_2") : device::kSuccess;
  found.is_v1 = marked == device::kNotFound;
  if (!found.is_v1) device::check(marked, "examine a kernel image");
  return found;
}

Kernel KernelSet::load(const std::shared_ptr<device::Gpu>& gpu, const void* image, const char* entry,
                       const std::shared_ptr<const void>& owner, bool runs_plans) {
  // An image keeps its GPU and its owner alive, so no others can have their addresses meanwhile.
  const auto loaded = shared_in_process<KernelImage>(std::tuple{gpu.get(), owner.get(), image}, gpu, image, owner);
  held_.push_back(loaded);
  return loaded->kernel(entry, runs_plans);
}

void KernelSet::load(const std::shared_ptr<device::Gpu>& gpu, const tutti_kernel_t& row, bool runs_plans,
                     std::shared_ptr<const void> table, const std::shared_ptr<const void>& owner) {
  held_.push_back(std::move(table));
  kernels_[&row] = load(gpu, row.image, row.entry, owner, runs_plans);
}

}  // namespace tutti::exec
