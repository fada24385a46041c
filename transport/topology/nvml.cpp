#include "transport/topology/nvml.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cmath>
#include <map>
#include <mutex>
#include <optional>

#include "base/process.hpp"
#include "transport/topology/nvml_abi.hpp"

namespace tutti::transport {
namespace {

/// NVML reports signalling rates, such as 26.562 GB/s for NVLink 4. Data sheets, and so nominal speeds, round them down
/// to a multiple of 25.
double nominal_nvlink_speed(unsigned megabytes) {
  constexpr double kUnit = 25;
  const double speed = megabytes / 1e3;
  return speed < kUnit ? speed : std::floor(speed / kUnit) * kUnit;
}

/// It stays loaded and initialised, since the program may use NVML too.
class Nvml {
 public:
  explicit Nvml(const Settings& settings) : error_{load(settings)} {}

  [[nodiscard]] GpuLinks query(const std::string& pci_bus_id) const {
    if (!error_.empty()) return {.error = error_};
    nvml::Device gpu = nullptr;
    if (const nvml::Result result = device_at_(pci_bus_id.c_str(), &gpu); result != nvml::kSuccess) {
      return {.error = fmt::format("NVML cannot open the GPU at {} (NVML error {})", pci_bus_id, result)};
    }
    GpuLinks links{.nvswitch = field(gpu, nvml::kSwitchLinkCount).value_or(0) > 0, .pcie_speed = pcie_speed(gpu)};
    unsigned megabytes = field(gpu, nvml::kCommonLinkSpeed).value_or(0);
    const unsigned count = field(gpu, nvml::kLinkCount).value_or(0);
    for (unsigned link = 0; link < count; ++link) {
      if (!is_up(gpu, link)) continue;
      ++links.nvlinks;
      if (megabytes == 0) megabytes = field(gpu, nvml::kLinkSpeed, link).value_or(0);
      int remote = 0;
      links.nvswitch =
          links.nvswitch || (remote_type_(gpu, link, &remote) == nvml::kSuccess && remote == nvml::kRemoteSwitch);
    }
    links.nvlink_speed = links.nvlinks * nominal_nvlink_speed(megabytes);
    return links;
  }

 private:
  /// Returns why it failed, or nothing.
  std::string load(const Settings& settings) {
    // A library that stands in for the CUDA driver may stand in for NVML too.
    void* library =
        settings.cuda_driver.empty() ? nullptr : dlopen(settings.cuda_driver.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr || dlsym(library, "nvmlInit_v2") == nullptr) {
      library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    }
    if (library == nullptr) return dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread.
    const char* missing = nullptr;
    const auto resolve = [&]<typename Pointer>(Pointer& member, const char* symbol) {
      member = reinterpret_cast<Pointer>(dlsym(library, symbol));
      if (member == nullptr) missing = symbol;
    };
#define TUTTI_NVML_RESOLVE(member, symbol, parameters) resolve(member##_, #symbol);
    TUTTI_NVML_FUNCTIONS(TUTTI_NVML_RESOLVE)
#undef TUTTI_NVML_RESOLVE
    if (missing != nullptr) return fmt::format("NVML lacks {}", missing);
    const nvml::Result result = init_();
    return result == nvml::kSuccess ? std::string{} : fmt::format("NVML did not start (NVML error {})", result);
  }

  [[nodiscard]] std::optional<unsigned> field(nvml::Device gpu, unsigned id, unsigned link = 0) const {
    nvml::Field asked{.id = id, .scope = link};
    if (fields_(gpu, 1, &asked) != nvml::kSuccess || asked.result != nvml::kSuccess) return std::nullopt;
    return asked.value;
  }

  /// GPUs before Hopper have no field for this. A link that sleeps wakes when it is used.
  [[nodiscard]] bool is_up(nvml::Device gpu, unsigned link) const {
    if (const std::optional<unsigned> state = field(gpu, nvml::kLinkState, link)) {
      return *state == nvml::kLinkActive || *state == nvml::kLinkAsleep;
    }
    int enabled = 0;
    return link_state_(gpu, link, &enabled) == nvml::kSuccess && enabled != 0;
  }

  /// The most that the GPU and its slot allow: an idle GPU slows its link down. Each generation doubles the rate.
  [[nodiscard]] double pcie_speed(nvml::Device gpu) const {
    unsigned generation = 0;
    unsigned lanes = 0;
    if (pcie_generation_(gpu, &generation) != nvml::kSuccess || pcie_width_(gpu, &lanes) != nvml::kSuccess) return 0;
    constexpr int kGenerationOfOneGigabyte = 3;
    return generation == 0 ? 0 : std::ldexp(lanes, static_cast<int>(generation) - kGenerationOfOneGigabyte);
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define TUTTI_NVML_MEMBER(member, symbol, parameters) nvml::Result(*member##_) parameters = nullptr;
  TUTTI_NVML_FUNCTIONS(TUTTI_NVML_MEMBER)
#undef TUTTI_NVML_MEMBER
  std::string error_;
};

struct NvmlAnswers {
  std::mutex mutex;
  std::optional<Nvml> library;
  std::map<std::string, GpuLinks> by_bus_id;
};

}  // namespace

GpuLinks query_nvml(const std::string& pci_bus_id, const Settings& settings) {
  auto& [mutex, library, answers] = process_wide<NvmlAnswers>();
  const std::lock_guard lock{mutex};
  if (const auto known = answers.find(pci_bus_id); known != answers.end()) return known->second;
  if (!library) library.emplace(settings);
  return answers[pci_bus_id] = library->query(pci_bus_id);
}

}  // namespace tutti::transport
