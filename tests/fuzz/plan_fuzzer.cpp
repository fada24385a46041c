// Damages the bundled modules' plans on their way to the library. The verifier must pass an undamaged plan, and may
// only pass or refuse a damaged one.
#include <tutti/inspect.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

/// Changes one field of the step that is `step`-th among those of all ranks.
struct Damage {
  std::uint8_t step;
  std::uint8_t field;
  std::uint8_t operand;
  std::uint8_t value;
};

struct PlanMutator {
  const tutti_module_t* victim = nullptr;
  std::vector<Damage> damages;
  tutti_plan_builder_t* library = nullptr;
  std::uint8_t steps_seen = 0;
};

void forward_step(tutti_plan_builder_t* builder, const tutti_step_t* given) {
  auto& mutator = *static_cast<PlanMutator*>(builder->context);
  tutti_step_t step = *given;
  std::vector<tutti_operand_t> operands(step.sources, step.sources + step.source_count);
  operands.insert(operands.end(), step.destinations, step.destinations + step.destination_count);
  int copies = 1;
  for (const Damage& damage : mutator.damages) {
    if (damage.step != mutator.steps_seen) continue;
    tutti_operand_t& operand = operands[damage.operand % operands.size()];
    const auto small = static_cast<std::uint8_t>(damage.value % 6);
    // clang-format off
    switch (damage.field % 13) {
      case 0: operand.kind = small; break;
      case 1: operand.wire = small; break;
      case 2: operand.tag = small; break;
      case 3: operand.index = small - 1; break;
      case 4: operand.weight = small; break;
      case 5: step.part = small; break;
      case 6: step.block = small - 1; break;
      case 7: step.source_count = damage.value % static_cast<std::uint32_t>(operands.size()); break;
      case 8: copies = small; break;
      case 9: step.run = small; break;
      case 10: step.width = small; break;
      case 11: operand.stride = small - 2; break;
      default: builder->add_channel(builder); break;
    }
    // clang-format on
  }
  ++mutator.steps_seen;
  step.sources = operands.data();
  step.destinations = operands.data() + step.source_count;
  step.destination_count = static_cast<std::uint32_t>(operands.size()) - step.source_count;
  for (; copies > 0; --copies) mutator.library->add_step(mutator.library, &step);
}

tutti_module_t damaged_module(PlanMutator& mutator) {
  tutti_module_t table = *mutator.victim;
  table.user_data = &mutator;
  table.estimate = [](void* user_data, auto... arguments) {
    const tutti_module_t& victim = *static_cast<PlanMutator*>(user_data)->victim;
    victim.estimate(victim.user_data, arguments...);
  };
  table.plan = [](void* user_data, std::uint32_t variant, const tutti_topology_t* topology, const tutti_shape_t* shape,
                  std::int32_t root, std::int32_t rank, tutti_plan_builder_t* library) {
    auto& self = *static_cast<PlanMutator*>(user_data);
    self.library = library;
    const auto forward_channel = [](tutti_plan_builder_t* builder) {
      tutti_plan_builder_t* real = static_cast<PlanMutator*>(builder->context)->library;
      real->add_channel(real);
    };
    tutti_plan_builder_t builder{sizeof builder, 0, forward_channel, forward_step, &self};
    return self.victim->plan(self.victim->user_data, variant, topology, shape, root, rank, &builder);
  };
  return table;
}

void insist(bool holds) {
  if (holds) return;
  std::puts(tutti_last_error());
  std::fflush(stdout);
  std::abort();
}

const tutti_module_t* bundled_module(std::uint32_t index) {
  static tutti_registry_t* bundled = nullptr;
  if (bundled == nullptr) insist(tutti_registry_create(0, &bundled) == TUTTI_OK);
  std::uint32_t count = 0;
  while (tutti_registry_module(bundled, count) != nullptr) ++count;
  insist(count > 0);
  return tutti_registry_module(bundled, index % count);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 4) return 0;
  PlanMutator mutator{bundled_module(data[0])};
  for (std::size_t i = 4; i + 4 <= size; i += 4) {
    mutator.damages.push_back({static_cast<std::uint8_t>(data[i] % 32), data[i + 1], data[i + 2], data[i + 3]});
  }
  const tutti_module_t table = damaged_module(mutator);
  const tutti_variant_t& variant = table.variants[data[1] % table.variant_count];
  const tutti_machine_description_t machine{sizeof machine, 1 + (data[2] % 5), 1 + (data[3] % 4)};

  tutti_comm_config_t config{sizeof config};
  tutti_model_t* model = nullptr;
  insist(tutti_registry_create(TUTTI_REGISTRY_EMPTY, &config.registry) == TUTTI_OK);
  insist(tutti_registry_add_module(config.registry, &table) == TUTTI_OK);
  insist(tutti_model_create(&machine, &config, &model) == TUTTI_OK);
  const tutti_call_facts_t call{sizeof call, TUTTI_FACT_ZERO_COPY, variant.collective, 4096, TUTTI_F32};
  const tutti_status_t status =
      tutti_model_verify(model, &call, (table.name + ("/" + std::string{variant.name})).c_str());
  insist(status == TUTTI_OK || status == TUTTI_ERROR_UNSUPPORTED ||
         (status == TUTTI_ERROR_MODULE && !mutator.damages.empty()));
  tutti_model_destroy(model);
  tutti_registry_destroy(config.registry);
  return 0;
}
