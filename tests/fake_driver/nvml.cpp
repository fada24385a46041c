// NVML's view of the fake machine. Like the real one, it sees all GPUs, whatever CUDA_VISIBLE_DEVICES says.
#include <atomic>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "tests/fake_driver/fake.hpp"
#include "transport/topology/nvml_abi.hpp"

namespace tutti::fake {
namespace nvml = transport::nvml;
namespace {

constexpr nvml::Result kNvmlUninitialized = 1;
constexpr nvml::Result kNvmlInvalidArgument = 2;
constexpr nvml::Result kNvmlNotSupported = 3;
constexpr nvml::Result kNvmlNotFound = 6;
constexpr nvml::Result kNvmlDriverNotLoaded = 9;

std::string nvml_variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : fallback;
}

struct NvmlMachine {
  std::string model = nvml_variable("FAKE_NVML", "hopper");
  std::string link = nvml_variable("FAKE_LINK", "pcie");
  std::vector<char> gpus = std::vector<char>(std::stoul(nvml_variable("FAKE_GPUS", "1")));  // Handles point here.
  bool ampere = model == "ampere";
  unsigned links = ampere ? 12 : 18;
  std::atomic<int> starts{0};

  /// The first GPU has FAKE_NVLINKS_DOWN links that are down. A card without a bridge has all of them down.
  [[nodiscard]] bool is_up(nvml::Device gpu, unsigned index) const {
    const bool first = reinterpret_cast<const char*>(gpu) == gpus.data();
    if (first && index < std::stoul(nvml_variable("FAKE_NVLINKS_DOWN", "0"))) return false;
    return link == "nvswitch" || link == "pairs" || link == "direct";
  }

  /// Each generation lacks some fields, so that every way of asking is tested.
  [[nodiscard]] std::optional<unsigned> field(nvml::Device gpu, unsigned id, unsigned index) const {
    const bool blackwell = model == "blackwell";
    if (id == nvml::kLinkCount) return links;
    if (id == nvml::kCommonLinkSpeed && !blackwell) return ampere ? 25000 : 26562;
    if (ampere || index >= links) return std::nullopt;
    if (id == nvml::kSwitchLinkCount) return link == "nvswitch" ? links : 0;
    if (id == nvml::kLinkSpeed && is_up(gpu, index)) return blackwell ? 53125 : 26562;
    if (id != nvml::kLinkState) return std::nullopt;
    if (!is_up(gpu, index)) return 0;
    return blackwell ? nvml::kLinkAsleep : nvml::kLinkActive;
  }
};

}  // namespace

extern "C" {
#define TUTTI_FAKE_DECLARE(member, symbol, parameters) nvml::Result symbol parameters;
TUTTI_NVML_FUNCTIONS(TUTTI_FAKE_DECLARE)
#undef TUTTI_FAKE_DECLARE
}

int fake_nvml_starts() { return the<NvmlMachine>().starts; }

nvml::Result nvmlInit_v2() {
  if (the<NvmlMachine>().model == "none") return kNvmlDriverNotLoaded;
  ++the<NvmlMachine>().starts;
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvml::Device* gpu) {
  auto& machine = the<NvmlMachine>();
  if (machine.starts == 0) return kNvmlUninitialized;
  const std::size_t colon = std::string_view{bus_id}.find(':');
  if (colon == std::string_view::npos) return kNvmlInvalidArgument;
  const std::size_t index = (std::strtoul(bus_id + colon + 1, nullptr, 16) / 3) - 1;
  if (index >= machine.gpus.size()) return kNvmlNotFound;
  *gpu = reinterpret_cast<nvml::Device>(&machine.gpus.at(index));
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetFieldValues(nvml::Device gpu, int count, nvml::Field* fields) {
  for (nvml::Field* field = fields; field != fields + count; ++field) {
    const std::optional<unsigned> value = the<NvmlMachine>().field(gpu, field->id, field->scope);
    field->result = value ? nvml::kSuccess : kNvmlNotSupported;
    field->value = value.value_or(0xdead);  // It is undefined then, and the call still succeeds.
  }
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetNvLinkState(nvml::Device gpu, unsigned link, int* enabled) {
  if (link >= the<NvmlMachine>().links) return kNvmlInvalidArgument;
  *enabled = the<NvmlMachine>().is_up(gpu, link) ? 1 : 0;
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetNvLinkRemoteDeviceType(nvml::Device gpu, unsigned link, int* type) {
  if (link >= the<NvmlMachine>().links) return kNvmlInvalidArgument;
  if (!the<NvmlMachine>().is_up(gpu, link)) return kNvmlNotSupported;
  *type = the<NvmlMachine>().link == "nvswitch" ? nvml::kRemoteSwitch : 0;
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetMaxPcieLinkGeneration(nvml::Device /*gpu*/, unsigned* generation) {
  *generation = the<NvmlMachine>().ampere ? 4 : 5;
  return nvml::kSuccess;
}

nvml::Result nvmlDeviceGetMaxPcieLinkWidth(nvml::Device /*gpu*/, unsigned* lanes) {
  *lanes = 16;
  return nvml::kSuccess;
}

}  // namespace tutti::fake
