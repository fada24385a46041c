#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <optional>

#include "tests/support/failure_checks.hpp"

namespace tutti::test {

/// Runs `body` on GPU ranks that can launch native variants, or reports the test as skipped.
template <class Body>
void run_native(int ranks, const Body& body, int mortal = -1) {
  if (!gpu_by_default() || !processes_by_default()) return skip("native variants need GPU processes under MPS");
  run_ranks({.ranks = ranks, .machines = 1, .mortal = mortal}, body);
}

[[nodiscard]] inline tutti_registry_t* registry_with_probe() {
  static tutti_registry_t* const registry = [] {
    tutti_registry_t* made = nullptr;
    expect_ok(tutti_registry_create(0, &made));
    expect_ok(tutti_registry_add_path(made, (build_folder() + "/tests/native/probe.so").c_str()));
    return made;
  }();
  return registry;
}

/// Of the fake driver; a real one does not tell.
[[nodiscard]] inline std::optional<int> launches_of(const char* entry) {
  const auto count = reinterpret_cast<int (*)(const char*)>(cuda_symbol("fake_launches"));
  return count != nullptr ? std::optional{count(entry)} : std::nullopt;
}

}  // namespace tutti::test
