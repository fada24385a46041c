#include "transport/memory/legacy_mapping.hpp"

#include <map>
#include <mutex>
#include <tuple>

#include "base/process.hpp"
#include "transport/memory/mapping.hpp"

namespace tutti::transport {
namespace {

struct OpenLegacyMappings {
  std::mutex mutex;
  std::map<std::tuple<const device::Gpu*, device::IpcHandle, std::uint64_t>, std::weak_ptr<const LegacyMapping>>
      mappings;
};

}  // namespace

std::shared_ptr<const LegacyMapping> LegacyMapping::open(const std::shared_ptr<device::Gpu>& gpu,
                                                         const device::IpcHandle& handle, std::uint64_t id) {
  auto& table = process_wide<OpenLegacyMappings>();
  const std::lock_guard lock{table.mutex};
  std::erase_if(table.mappings, [](const auto& entry) { return entry.second.expired(); });
  auto& known = table.mappings[{gpu.get(), handle, id}];
  std::shared_ptr<const LegacyMapping> mapping = known.lock();
  if (mapping == nullptr) known = mapping = std::make_shared<LegacyMapping>(gpu, handle);
  return mapping;
}

LegacyMapping::LegacyMapping(std::shared_ptr<device::Gpu> gpu, const device::IpcHandle& handle) : gpu_{std::move(gpu)} {
  const MemoryScope scope{*gpu_};
  device::check(device::driver().ipc_open(&address_, handle, device::kIpcEnablesPeerAccess), "open the allocation");
}

LegacyMapping::~LegacyMapping() {
  const MemoryScope scope{*gpu_};
  device::driver().ipc_close(address_);
}

}  // namespace tutti::transport
