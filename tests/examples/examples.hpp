#pragma once

#include <tutti/module.h>

#include <cstdlib>
#include <string>

#include "tests/support/paths.hpp"
#include "tests/support/scripted_module.hpp"
#include "tests/support/world.hpp"

namespace tutti::test {

/// The bundled modules and one example, from `folder` or, if that is null, from the build tree.
[[nodiscard]] inline RegistryHandle with_example(const std::string& name,
                                                 const char* folder = std::getenv("TEST_EXAMPLES")) {
  const std::string path = (folder != nullptr ? folder : build_folder() + "/examples") + "/" + name + ".so";
  tutti_registry_t* handle = nullptr;
  expect_ok(tutti_registry_create(0, &handle));
  RegistryHandle registry{handle, tutti_registry_destroy};
  expect_ok(tutti_registry_add_path(handle, path.c_str()));
  return registry;
}

}  // namespace tutti::test
