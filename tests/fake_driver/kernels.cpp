// Modules and launches. Any image loads, and any entry runs the launch's plans on the stream's thread.
#include <list>
#include <map>

#include "tests/fake_driver/queue.hpp"
#include "tests/fake_driver/run_launch.hpp"

namespace tutti::fake {
namespace {

struct Kernel {
  int ordinal;
  std::string entry;
};

struct LoadedModule {
  int ordinal;
  std::list<Kernel> kernels;
};

std::atomic<int> running_blocks = 0;

struct LaunchCounts {
  std::mutex mutex;
  std::map<std::string, int> by_entry;
};

/// The kernel's one parameter, given in either of the driver's two ways.
std::shared_ptr<const kit::Launch> copy_parameter(void** parameters, void** extra) {
  constexpr Address kBufferPointer = 1;
  const void* buffer = parameters != nullptr ? parameters[0] : nullptr;
  std::size_t bytes = sizeof(kit::Launch);
  for (; extra != nullptr && extra[0] != nullptr; extra += 2) {
    if (device::address_of(extra[0]) == kBufferPointer) {
      buffer = extra[1];
    } else {
      bytes = *static_cast<const std::size_t*>(extra[1]);
    }
  }
  if (buffer == nullptr || bytes > sizeof(kit::Launch)) return nullptr;
  auto launch = std::make_shared<kit::Launch>();
  std::memcpy(launch.get(), buffer, bytes);
  return launch;
}

}  // namespace

int fake_running_blocks() { return running_blocks; }

int fake_launches(const char* entry) {
  const std::lock_guard lock{the<LaunchCounts>().mutex};
  return the<LaunchCounts>().by_entry[entry];
}

Result cuModuleLoadData(Module* module, const void* image) {
  if (current_ordinal() < 0) return kInvalidContext;
  if (image == nullptr) return kInvalidValue;
  *module = reinterpret_cast<Module>(new LoadedModule{current_ordinal()});
  return kSuccess;
}

Result cuModuleUnload(Module module) {
  delete reinterpret_cast<LoadedModule*>(module);
  return kSuccess;
}

Result cuModuleGetFunction(Function* function, Module module, const char* entry) {
  const std::lock_guard lock{the<LaunchCounts>().mutex};
  auto& loaded = *reinterpret_cast<LoadedModule*>(module);
  *function = reinterpret_cast<Function>(&loaded.kernels.emplace_back(Kernel{loaded.ordinal, entry}));
  return kSuccess;
}

Result cuFuncGetAttribute(int* value, int attribute, Function /*function*/) {
  const std::map<int, int> known{{0, 1024}, {5, 90}, {6, 90}};  // Threads in a block; PTX and binary versions.
  *value = known.contains(attribute) ? known.at(attribute) : 0;
  return kSuccess;
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function /*function*/, int /*threads*/,
                                                   std::size_t /*shared_bytes*/) {
  *blocks = kit::kBlocksPerMultiprocessor;
  return kSuccess;
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function function, void** parameters, void** extra) {
  if (function == nullptr) return kInvalidHandle;
  const Kernel& kernel = *reinterpret_cast<const Kernel*>(function);
  const auto launch = copy_parameter(parameters, extra);
  if (launch == nullptr || config->grid[0] == 0 || config->grid[1] == 0) return kInvalidValue;
  {
    const std::lock_guard lock{the<LaunchCounts>().mutex};
    ++the<LaunchCounts>().by_entry[kernel.entry];
  }
  return enqueue(
      config->stream, [launch, grid = config->grid] { test::run_launch(*launch, grid[0], grid[1], running_blocks); },
      kernel.ordinal);
}

}  // namespace tutti::fake
