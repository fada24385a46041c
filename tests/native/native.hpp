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

/// Registers all of a buffer for as long as it lives, if it is `wanted`.
class Registration {
 public:
  Registration(tutti_comm_t* comm, const Buffer& buffer, bool wanted = true) {
    if (wanted) expect_ok(tutti_buffer_register(comm, buffer.data(), buffer.capacity(), &handle_));
  }
  Registration(Registration&&) = delete;
  ~Registration() { tutti_buffer_deregister(handle_); }

 private:
  tutti_registration_t* handle_ = nullptr;
};

inline constexpr std::array kMeshCollectives{Collective::kAllReduce, Collective::kReduceScatter,
                                             Collective::kAllGather, Collective::kBroadcast,
                                             Collective::kAllToAll,  Collective::kAllToAllV};

[[nodiscard]] inline const char* mesh_variant(Collective collective) {
  return collective == Collective::kAllReduce || collective == Collective::kBroadcast ? "mesh/two_shot"
                                                                                      : "mesh/one_shot";
}

[[nodiscard]] inline Call random_mesh_call(std::uint64_t seed, int ranks, std::size_t most_bytes) {
  for (std::uint64_t attempt = 1000 * seed;; ++attempt) {
    Call call = random_call(attempt, ranks, most_bytes, true);
    if (std::ranges::count(kMeshCollectives, call.collective) == 0) continue;
    call.prescale = call.prescale && call.op == TUTTI_SUM;
    call.algorithm = mesh_variant(call.collective);
    return call;
  }
}

/// Of the fake driver; a real one does not tell.
[[nodiscard]] inline std::optional<int> launches_of(const char* entry) {
  const auto count = reinterpret_cast<int (*)(const char*)>(cuda_symbol("fake_launches"));
  return count != nullptr ? std::optional{count(entry)} : std::nullopt;
}

}  // namespace tutti::test
