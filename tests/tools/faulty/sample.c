/* A one-step all-reduce with the fault that the variable FAULT names, or none. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <tutti/module.h>
#include <unistd.h>

enum { MOST_RANKS = 8 };

static int has_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

static int has_own_step(void) { return has_fault("step") || has_fault("crash") || has_fault("hang"); }

static void estimate(void* user_data, uint32_t variant, const tutti_topology_t* topology,
                     const tutti_call_facts_t* call, tutti_estimate_t* bid) {
  (void)user_data;
  (void)variant;
  const int others = topology->rank_count - 1;
  if (topology->rank_count > MOST_RANKS) bid->declined = "too many ranks";
  if (has_own_step() && (call->dtype != TUTTI_F32 || call->op != TUTTI_SUM)) bid->declined = "only f32 sums";
  bid->shape.max_links = (uint32_t)others;
  bid->messages = others;
  bid->hops[topology->outer_class] = 1;
  bid->bytes[topology->outer_class] = has_fault("estimate") ? 0 : (double)call->count * call->element_bytes * others;
}

static const char* plan(void* user_data, uint32_t variant, const tutti_topology_t* topology, const tutti_shape_t* shape,
                        int32_t root, int32_t rank, tutti_plan_builder_t* builder) {
  (void)user_data;
  (void)variant;
  (void)shape;
  (void)root;
  const tutti_operand_t input = {.kind = TUTTI_OPERAND_INPUT};
  const tutti_operand_t output = {.kind = TUTTI_OPERAND_OUTPUT};
  tutti_operand_t peers[MOST_RANKS];
  tutti_operand_t terms[MOST_RANKS + 1];
  uint32_t peer_count = 0;
  uint32_t term_count = 0;
  for (int32_t peer = 0; peer < topology->rank_count; ++peer) {
    const tutti_operand_t link = {.kind = TUTTI_OPERAND_LINK, .index = peer};
    if (peer != rank) peers[peer_count++] = link;
    terms[term_count++] = peer == rank ? input : link;
  }
  if (has_fault("twice") && peer_count > 0) terms[term_count++] = input;
  const tutti_step_t send = {.struct_size = sizeof send,
                             .source_count = 1,
                             .destination_count = peer_count,
                             .sources = &input,
                             .destinations = peers};
  const tutti_step_t fold = {.struct_size = sizeof fold,
                             .source_count = term_count,
                             .destination_count = 1,
                             .sources = terms,
                             .destinations = &output};
  builder->add_channel(builder);
  if (peer_count > 0 && !has_fault("deadlock")) builder->add_step(builder, &send);
  builder->add_step(builder, &fold);
  if (peer_count > 0 && has_fault("deadlock")) builder->add_step(builder, &send);
  return NULL;
}

/* Forgets all sources but the first, which no look at the plan can show. */
static void host_step(void* user_data, const tutti_host_step_t* step) {
  (void)user_data;
  if (has_fault("crash")) raise(SIGSEGV);
  while (has_fault("hang")) pause();
  for (uint32_t i = 0; i < step->destination_count && step->count > 0; ++i) {
    memmove(step->destinations[i].data, step->sources[0].data, step->count * sizeof(float));
  }
}

const tutti_module_t* tutti_module_entry(uint32_t abi_version) {
  static const tutti_variant_t variants[] = {
      {.struct_size = sizeof variants[0], .name = "all", .collective = "all_reduce"},
      {.struct_size = sizeof variants[0], .flags = TUTTI_VARIANT_OWN_STEPS, .name = "all", .collective = "all_reduce"},
      {.struct_size = sizeof variants[0], .name = "all", .collective = "total", .pattern = "all_reduce"}};
  static tutti_module_t module = {.struct_size = sizeof module,
                                  .name = "sample",
                                  .variant_count = 1,
                                  .estimate = estimate,
                                  .plan = plan,
                                  .host_step = host_step};
  module.abi_version = has_fault("abi") ? abi_version + 1 : TUTTI_MODULE_ABI;
  module.variants = &variants[has_own_step() + 2 * has_fault("none, as a new collective")];
  return &module;
}
