#pragma once

#include <doctest/doctest.h>
#include <tutti/inspect.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "algos/common/plan_writer.hpp"

namespace tutti::test {

/// An all-reduce through rank 0. It is right, unless it has a rank `left_out`.
void write_star(const algos::PlanWriter& plan, int rank, int ranks, int left_out = -1);

/// The arguments of tutti_module::plan.
struct PlanRequest {
  const tutti_topology_t& topology;
  const tutti_shape_t& shape;
  int root;
  int rank;
};

/// A module of one variant, "only", whose estimate and plan are set by the test.
class ScriptedModule {
 public:
  explicit ScriptedModule(const char* name = "scripted", const char* collective = "all_reduce");
  ScriptedModule(const ScriptedModule&) = delete;
  ScriptedModule& operator=(const ScriptedModule&) = delete;

  tutti_variant_t variant{};
  tutti_module_t table{};
  tutti_estimate_t estimate{};
  double bytes_per_block_byte = 0;  ///< Adds to the estimate's bytes on the topology's outer class.
  std::function<void(const algos::PlanWriter& plan, int rank, int ranks)> write_plan;  ///< Default: a right star.
  /// Optional: fits `estimate` to the topology and the call.
  std::function<void(const tutti_topology_t&, const tutti_call_facts_t&, tutti_estimate_t&)> adjust;
  /// Optional: takes the place of `write_plan`, and returns what tutti_module::plan does.
  std::function<const char*(const algos::PlanWriter&, const PlanRequest&)> plan_in_full;
};

struct Outcome {
  tutti_status_t status = TUTTI_OK;
  std::string text;
};

[[nodiscard]] Outcome outcome_of(tutti_status_t status);
/// Checks the status, and that the text holds each phrase.
void expect_error(const Outcome& outcome, tutti_status_t status, const std::vector<std::string>& phrases);

using RegistryHandle = std::unique_ptr<tutti_registry_t, decltype(&tutti_registry_destroy)>;
[[nodiscard]] RegistryHandle make_registry(uint32_t flags = TUTTI_REGISTRY_EMPTY);

/// The document of tutti_describe_system() under these settings.
[[nodiscard]] std::string describe_system(const std::vector<tutti_param_t>& settings);

[[nodiscard]] tutti_call_facts_t float_call(const char* collective = "all_reduce", uint64_t count = 1024,
                                            uint32_t flags = 0);

/// A described machine that knows only the given modules; or, with none, the bundled ones.
class ScriptedMachine {
 public:
  ScriptedMachine(tutti_machine_description_t machine, const std::vector<const ScriptedModule*>& modules,
                  const std::vector<tutti_param_t>& settings = {});

  [[nodiscard]] const Outcome& creation() const { return creation_; }
  [[nodiscard]] const tutti_model_t* get() const { return model_.get(); }
  [[nodiscard]] std::vector<tutti_candidate_t> candidates(const tutti_call_facts_t& call,
                                                          const char* algorithm = nullptr, uint32_t flags = 0) const;
  /// The chosen algorithm, or "none".
  [[nodiscard]] std::string choice(const tutti_call_facts_t& call, const char* algorithm = nullptr,
                                   uint32_t flags = 0) const;
  [[nodiscard]] Outcome verify(const tutti_call_facts_t& call, const char* algorithm = nullptr) const;

 private:
  std::unique_ptr<tutti_model_t, decltype(&tutti_model_destroy)> model_{nullptr, tutti_model_destroy};
  Outcome creation_;
};

}  // namespace tutti::test
