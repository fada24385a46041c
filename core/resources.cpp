#include "core/resources.hpp"

#include "base/log.hpp"
#include "core/select/model.hpp"

namespace tutti::core {

Settings settings_of(const tutti_comm_config_t& config) {
  Settings settings = Settings::load({config.settings, config.setting_count});
  configure_log(settings);
  return settings;
}

std::shared_ptr<device::Gpu> open_home(tutti_home_t home, std::int32_t device, const Settings& settings) {
  if (home == TUTTI_HOME_DEVICE) return device::Gpu::open(device, settings);
  const int current = home == TUTTI_HOME_AUTO ? device::Gpu::current_ordinal(settings) : -1;
  return current >= 0 ? device::Gpu::open(current, settings) : nullptr;
}

CommResources CommResources::of(const tutti_comm_config_t& config, const CommResources* parent) {
  CommResources resources = parent != nullptr ? *parent : CommResources{settings_of(config)};
  Settings& settings = resources.settings;
  if (parent != nullptr) settings.apply({config.settings, config.setting_count});
  if (config.timeout_ms != 0) settings.timeout_ms = config.timeout_ms;
  if (config.max_channels != 0) settings.max_channels = config.max_channels;
  if (parent == nullptr || settings.tuning_file != parent->settings.tuning_file)
    resources.tuning = read_tuning_file(settings);
  if (parent == nullptr || config.home != TUTTI_HOME_AUTO) {
    resources.gpu = open_home(config.home, config.device, settings);
    resources.budget = resources.gpu != nullptr ? exec::BlockBudget::of(resources.gpu) : nullptr;
  }
  if (config.registry != nullptr) {
    resources.modules = config.registry->modules();
  } else if (parent == nullptr) {
    resources.modules = Registry{settings}.modules();
  }
  return resources;
}

}  // namespace tutti::core
