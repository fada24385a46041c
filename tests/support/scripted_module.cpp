#include "tests/support/scripted_module.hpp"

#include <span>

namespace tutti::test {

void write_star(const algos::PlanWriter& plan, int rank, int ranks, int left_out) {
  constexpr algos::Route kRoute{};
  if (rank != 0) {
    if (rank != left_out) plan.add_lone_step({}, {algos::input()}, {kRoute.to(0)});
    plan.add_lone_step({}, {kRoute.from(0)}, {algos::output()});
    return;
  }
  algos::Operands sources{algos::input()};
  algos::Operands destinations{algos::output()};
  for (int peer = 1; peer < ranks; ++peer) {
    if (peer != left_out) sources.push_back(kRoute.from(peer));
    destinations.push_back(kRoute.to(peer));
  }
  plan.add_lone_step({}, sources, destinations);
}

ScriptedModule::ScriptedModule(const char* name, const char* collective) {
  variant = {.struct_size = sizeof variant, .name = "only", .collective = collective};
  write_plan = [](const algos::PlanWriter& plan, int rank, int ranks) { write_star(plan, rank, ranks); };
  table.struct_size = sizeof table;
  table.abi_version = TUTTI_MODULE_ABI;
  table.name = name;
  table.user_data = this;
  table.variants = &variant;
  table.variant_count = 1;
  table.estimate = [](void* user_data, uint32_t, const tutti_topology_t* topology, const tutti_call_facts_t* call,
                      tutti_estimate_t* answer) {
    const auto& self = *static_cast<const ScriptedModule*>(user_data);
    *answer = self.estimate;
    if (self.adjust) self.adjust(*topology, *call, *answer);
    answer->struct_size = sizeof *answer;
    std::span{answer->bytes}[static_cast<size_t>(topology->outer_class)] +=
        self.bytes_per_block_byte * static_cast<double>(call->count * call->element_bytes);
  };
  table.plan = [](void* user_data, uint32_t, const tutti_topology_t* topology, const tutti_shape_t* shape, int32_t root,
                  int32_t rank, tutti_plan_builder_t* builder) -> const char* {
    const auto& self = *static_cast<const ScriptedModule*>(user_data);
    if (self.plan_in_full) return self.plan_in_full(algos::PlanWriter{*builder}, {*topology, *shape, root, rank});
    if (!self.write_plan) return "the test gave no plan";
    self.write_plan(algos::PlanWriter{*builder}, rank, topology->rank_count);
    return nullptr;
  };
}

Outcome outcome_of(tutti_status_t status) { return {status, status == TUTTI_OK ? "" : tutti_last_error()}; }

void expect_error(const Outcome& outcome, tutti_status_t status, const std::vector<std::string>& phrases) {
  CAPTURE(outcome.text);
  CHECK(outcome.status == status);
  for (const std::string& phrase : phrases) {
    CAPTURE(phrase);
    CHECK(outcome.text.find(phrase) != std::string::npos);
  }
}

RegistryHandle make_registry(uint32_t flags) {
  tutti_registry_t* registry = nullptr;
  REQUIRE(tutti_registry_create(flags, &registry) == TUTTI_OK);
  return {registry, tutti_registry_destroy};
}

std::string describe_system(const std::vector<tutti_param_t>& settings) {
  const tutti_comm_config_t config{
      .struct_size = sizeof config, .settings = settings.data(), .setting_count = settings.size()};
  char* json = nullptr;
  REQUIRE(outcome_of(tutti_describe_system(&config, &json)).text == "");
  std::string text{json};
  tutti_text_free(json);
  return text;
}

tutti_call_facts_t float_call(const char* collective, uint64_t count, uint32_t flags) {
  return {.struct_size = sizeof(tutti_call_facts_t),
          .flags = flags,
          .collective = collective,
          .count = count,
          .dtype = TUTTI_F32,
          .op = TUTTI_SUM};
}

ScriptedMachine::ScriptedMachine(tutti_machine_description_t machine, const std::vector<const ScriptedModule*>& modules,
                                 const std::vector<tutti_param_t>& settings) {
  const RegistryHandle registry = make_registry();
  for (const ScriptedModule* module : modules) {
    REQUIRE(outcome_of(tutti_registry_add_module(registry.get(), &module->table)).text == "");
  }
  machine.struct_size = sizeof machine;
  const tutti_comm_config_t config{.struct_size = sizeof config,
                                   .registry = modules.empty() ? nullptr : registry.get(),
                                   .settings = settings.data(),
                                   .setting_count = settings.size()};
  tutti_model_t* model = nullptr;
  creation_ = outcome_of(tutti_model_create(&machine, &config, &model));
  model_.reset(model);
}

std::vector<tutti_candidate_t> ScriptedMachine::candidates(const tutti_call_facts_t& call, const char* algorithm,
                                                           uint32_t flags) const {
  REQUIRE(creation_.text == "");
  std::vector<tutti_candidate_t> rows(32, {.struct_size = sizeof(tutti_candidate_t)});
  const tutti_options_t options{.struct_size = sizeof options, .flags = flags, .algorithm = algorithm};
  uint32_t count = 0;
  REQUIRE(outcome_of(tutti_model_candidates(get(), &call, &options, rows.data(), 32, &count)).text == "");
  rows.resize(count);
  return rows;
}

std::string ScriptedMachine::choice(const tutti_call_facts_t& call, const char* algorithm, uint32_t flags) const {
  for (const tutti_candidate_t& candidate : candidates(call, algorithm, flags)) {
    if (candidate.chosen != 0) return candidate.algorithm;
  }
  return "none";
}

Outcome ScriptedMachine::verify(const tutti_call_facts_t& call, const char* algorithm) const {
  REQUIRE(creation_.text == "");
  return outcome_of(tutti_model_verify(get(), &call, algorithm));
}

}  // namespace tutti::test
