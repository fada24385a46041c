#include "exec/kernel_image.hpp"

#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "base/process.hpp"

namespace tutti::exec {

std::shared_ptr<KernelImage> KernelImage::load(const std::shared_ptr<device::Gpu>& gpu, const void* image,
                                               std::shared_ptr<const void> owner) {
  // An image keeps its GPU and its owner alive, so no other can have their addresses while it is found here.
  struct Loaded {
    std::mutex mutex;
    std::map<std::tuple<const device::Gpu*, const void*, const void*>, std::weak_ptr<KernelImage>> images;
  };
  auto& [mutex, loaded] = process_wide<Loaded>();
  const std::lock_guard lock{mutex};
  std::erase_if(loaded, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<KernelImage>& entry = loaded[{gpu.get(), owner.get(), image}];
  std::shared_ptr<KernelImage> found = entry.lock();
  if (found == nullptr) entry = found = std::make_shared<KernelImage>(gpu, image, std::move(owner));
  return found;
}

KernelImage::KernelImage(std::shared_ptr<device::Gpu> gpu, const void* image, std::shared_ptr<const void> owner)
    : gpu_{std::move(gpu)}, owner_{std::move(owner)} {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  if (const device::Result result = device::driver().module_load(&module_, image); result != device::kSuccess) {
    if (*static_cast<const char*>(image) == '\0') {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "this libtutti was built without CUDA; use TUTTI_HOME_HOST, or build with -Dcuda=enabled");
    }
    fail(TUTTI_ERROR_DEVICE, "no usable kernel image for this GPU ({}); build for compute capability {}{}",
         device::describe(result), gpu_->attribute(kMajor), gpu_->attribute(kMinor));
  }
}

KernelImage::~KernelImage() {
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  device::driver().module_unload(module_);
}

Kernel KernelImage::kernel(const char* entry) const {
  constexpr int kPtxVersion = 5;
  const device::Driver& driver = device::driver();
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  Kernel found{.entry = entry};
  if (const device::Result result = driver.module_get_function(&found.function, module_, entry);
      result != device::kSuccess) {
    fail(TUTTI_ERROR_DEVICE, "the kernel image has no entry {} for this GPU ({}); correct the name or the image", entry,
         device::describe(result));
  }
  int blocks = 0;
  device::check(driver.max_active_blocks(&blocks, found.function, kit::kBlockThreads, 0), "size a kernel");
  if (std::cmp_less(blocks, kit::kBlocksPerMultiprocessor)) {
    fail(TUTTI_ERROR_DEVICE, "only {} blocks of kernel {} fit a multiprocessor; define it with TUTTI_KERNEL", blocks,
         entry);
  }
  int version = 0;
  device::check(driver.function_get_attribute(&version, kPtxVersion, found.function), "examine a kernel");
  found.starts_early = version >= 90;
  return found;
}

}  // namespace tutti::exec
