#include "tests/support/described_machine.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/vocabulary.hpp"

namespace tutti::test {

DescribedMachine::DescribedMachine(tutti_machine_description_t machine, unsigned shuffle_seed,
                                   tutti_registry_t* registry)
    : name_{fmt::format("{} ranks, {} a machine, {} GPUs in groups of {}, seed {}", machine.rank_count,
                        machine.ranks_per_machine, machine.gpus_per_machine, machine.gpus_per_group, shuffle_seed)} {
  std::vector<std::int32_t> placement(static_cast<std::size_t>(machine.rank_count));
  std::iota(placement.begin(), placement.end(), 0);
  if (shuffle_seed != 0) std::shuffle(placement.begin(), placement.end(), std::minstd_rand{shuffle_seed});
  machine.struct_size = sizeof machine;
  machine.placement = placement.data();
  const tutti_comm_config_t config{.struct_size = sizeof config, .registry = registry};
  tutti_model_t* model = nullptr;
  const tutti_status_t status = tutti_model_create(&machine, &config, &model);
  REQUIRE_MESSAGE(status == TUTTI_OK, std::string{tutti_last_error()});
  model_.reset(model);
}

std::vector<tutti_candidate_t> DescribedMachine::candidates(const tutti_call_facts_t& call) const {
  constexpr std::uint32_t kCapacity = 32;
  std::vector<tutti_candidate_t> found(kCapacity, {.struct_size = sizeof(tutti_candidate_t)});
  std::uint32_t count = 0;
  if (tutti_model_candidates(model_.get(), &call, nullptr, found.data(), kCapacity, &count) != TUTTI_OK) return {};
  REQUIRE(count <= kCapacity);
  found.resize(count);
  for (const tutti_candidate_t& candidate : found) {
    // Such a one would drop out of every test unseen.
    const std::string reason = candidate.declined != nullptr ? candidate.declined : "";
    REQUIRE_MESSAGE(reason.find("fails verification") == std::string::npos, reason, " (", name_, ")");
  }
  std::erase_if(found, [](const tutti_candidate_t& candidate) { return candidate.declined != nullptr; });
  return found;
}

std::string DescribedMachine::fault(const tutti_call_facts_t& call, const char* algorithm) const {
  if (tutti_model_verify(model_.get(), &call, algorithm) == TUTTI_OK) return {};
  return fmt::format("{} (root {}; {})", tutti_last_error(), call.root, name_);
}

std::vector<Step> DescribedMachine::steps(const tutti_call_facts_t& call, const char* algorithm, int rank) const {
  tutti_plan_t* plan = nullptr;
  const tutti_status_t status = tutti_model_plan(model_.get(), &call, algorithm, rank, &plan);
  REQUIRE_MESSAGE(status == TUTTI_OK, std::string{tutti_last_error()});
  std::vector<Step> found;
  for (std::uint32_t channel = 0; channel < tutti_plan_channel_count(plan); ++channel) {
    for (std::uint32_t index = 0; const tutti_step_t* step = tutti_plan_step(plan, channel, index); ++index) {
      found.push_back({{step->sources, step->sources + step->source_count},
                       {step->destinations, step->destinations + step->destination_count},
                       static_cast<int>(step->run),
                       index != 0 && tutti_plan_shape(plan)->longest_run != 0});
    }
  }
  tutti_plan_destroy(plan);
  return found;
}

tutti_call_facts_t facts(const char* collective, std::uint64_t count, int root) {
  const Pattern* pattern = find_pattern(collective);
  return {.struct_size = sizeof(tutti_call_facts_t),
          .flags = TUTTI_FACT_ZERO_COPY,
          .collective = collective,
          .count = pattern == &kBarrier || pattern == &kAllToAllV ? 0 : count,
          .dtype = TUTTI_F32,
          .element_bytes = sizeof(float),
          .op = pattern->folds ? tutti_op_t{TUTTI_SUM} : tutti_op_t{TUTTI_NO_OP},
          .root = root};
}

std::vector<tutti_call_facts_t> every_call(std::uint64_t count, const std::vector<int>& roots) {
  std::vector<tutti_call_facts_t> calls;
  for (const Pattern* pattern : kPatterns) {
    for (const int root : pattern->rooted ? roots : std::vector{0}) calls.push_back(facts(pattern->name, count, root));
  }
  return calls;
}

}  // namespace tutti::test
