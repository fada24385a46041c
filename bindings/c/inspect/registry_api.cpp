#include <tutti/module.h>

#include "base/log.hpp"
#include "bindings/c/guard.hpp"
#include "core/select/registry.hpp"

using tutti::api::guard;
using tutti::api::require;

tutti_status_t tutti_registry_create(uint32_t flags, tutti_registry_t** registry) {
  return guard(__func__, [&] {
    require(registry, "registry") = nullptr;
    if ((flags & ~uint32_t{TUTTI_REGISTRY_EMPTY}) != 0) {
      tutti::fail(TUTTI_ERROR_INVALID_ARGUMENT, "`flags` is {}; pass 0 or TUTTI_REGISTRY_EMPTY", flags);
    }
    if (flags == TUTTI_REGISTRY_EMPTY) {
      *registry = new tutti_registry{};
    } else {
      const auto settings = tutti::Settings::load();
      tutti::configure_log(settings);
      *registry = new tutti_registry{settings};
    }
  });
}

tutti_status_t tutti_registry_add_path(tutti_registry_t* registry, const char* path) {
  return guard(__func__, [&] { require(registry, "registry").add_path(&require(path, "path")); });
}

tutti_status_t tutti_registry_add_module(tutti_registry_t* registry, const tutti_module_t* module) {
  return guard(__func__, [&] { require(registry, "registry").add_table(&require(module, "module")); });
}

const tutti_module_t* tutti_registry_module(const tutti_registry_t* registry, uint32_t index) {
  return registry != nullptr && index < registry->modules().size() ? &registry->modules()[index]->table : nullptr;
}

const char* tutti_registry_refusal(const tutti_registry_t* registry, uint32_t index) {
  return registry != nullptr && index < registry->refusals().size() ? registry->refusals()[index].c_str() : nullptr;
}

tutti_status_t tutti_registry_destroy(tutti_registry_t* registry) {
  delete registry;
  return TUTTI_OK;
}
