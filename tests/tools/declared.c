/* Composites of three declared collectives, with the fault that the variable FAULT names, or none. "sum" adds the
 * ranks' values, "spread" gathers those sums and has "sum" as its set-up, and "bare" is "sum" without a sample. */
#include <stdlib.h>
#include <string.h>
#include <tutti/module.h>

enum { SUM, SPREAD, BARE, COLLECTIVES };

static int has_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

static void estimate(void* user_data, uint32_t variant, const tutti_topology_t* topology,
                     const tutti_call_facts_t* call, tutti_estimate_t* bid) {
  (void)user_data, (void)variant, (void)call;
  bid->hops[topology->outer_class] = 1;
}

static tutti_status_t prepare(void* user_data, const tutti_topology_t* topology, int32_t rank,
                              const tutti_call_facts_t* call, const tutti_named_buffer_t* buffers, void* arguments,
                              char* text, size_t capacity) {
  (void)user_data, (void)topology, (void)rank, (void)call, (void)buffers, (void)arguments;
  if (!has_fault("refusal")) return TUTTI_OK;
  strncpy(text, "no call will do", capacity);
  return TUTTI_ERROR_INVALID_ARGUMENT;
}

/* Moves the first result within the samples' tolerance, and differently each time. */
static tutti_status_t nudge(const void* parameter, char* text, size_t capacity) {
  static int calls;
  (void)text, (void)capacity;
  **(float* const*)parameter += 1e-4F * (float)(++calls % 2);
  return TUTTI_OK;
}

static const char* enqueue(void* user_data, void* state, const tutti_services_t* services, const tutti_batch_t* batch) {
  static int calls;
  (void)user_data, (void)state;
  const tutti_native_call_t* call = batch->calls[0];
  float* const input = call->buffers[0].data;
  float* const output = call->buffers[1].data;
  tutti_subcall_t subcall = {.struct_size = sizeof subcall,
                             .collective = call->variant == SPREAD ? "all_gather" : "all_reduce",
                             .send = input,
                             .recv = output,
                             .count = call->buffers[0].count + has_fault("overrun"),
                             .dtype = TUTTI_F32,
                             .op = has_fault("result") ? TUTTI_MAX : TUTTI_SUM};
  /* A sample's third call is the one that is captured. */
  if (has_fault("replay") && ++calls == 3) subcall.count = 1;
  if (has_fault("alignment")) subcall.send = (const char*)input - ((uintptr_t)input % 16);
  const char* fault = services->collective(services, &subcall);
  if (fault != NULL) return fault;
  if (has_fault("unsteady")) return services->host_work(services, nudge, (const void*)&output, sizeof output);
  if (!has_fault("underrun") && !has_fault("input")) return NULL;
  subcall.count = 1;
  subcall.recv = has_fault("input") ? input : output - 1;
  return services->collective(services, &subcall);
}

static float value_of(const tutti_sample_t* sample, int rank, uint64_t index) {
  return (float)((index * 7 + (uint64_t)rank * 13 + sample->data_seed * 5) % 61) + 1;
}

static float sum_of(const tutti_sample_t* sample, uint64_t index) {
  float sum = 0;
  for (int rank = 0; rank < sample->rank_count; ++rank) sum += value_of(sample, rank, index);
  return sum;
}

static uint64_t count_of(const tutti_sample_t* sample) {
  return sample->bytes / sizeof(float) + (has_fault("shape") ? sample->data_seed : 0);
}

static const char* sample_sum(void* user_data, tutti_sample_t* sample) {
  (void)user_data;
  if (sample->bytes > (1 << 20)) return "it makes at most 1 MiB";
  const uint64_t count = count_of(sample);
  sample->add_param(sample, "purpose", (sample->flags & TUTTI_SAMPLE_TIMED) != 0 ? "timing" : "checking");
  float* const values = sample->add_input(sample, has_fault("name") ? "valves" : "values", TUTTI_F32, count);
  float* const sums = sample->add_output(sample, "sums", TUTTI_F32, count, count, 1e-3);
  for (uint64_t i = 0; i < count; ++i) {
    values[i] = value_of(sample, sample->rank, i);
    sums[i] = sum_of(sample, i);
  }
  return NULL;
}

static const char* sample_spread(void* user_data, tutti_sample_t* sample) {
  const char* refusal = sample_sum(user_data, sample);
  if (refusal != NULL) return refusal;
  const uint64_t count = count_of(sample);
  const uint64_t total = count * (uint64_t)sample->rank_count;
  float* const all = sample->add_output(sample, "all", TUTTI_F32, total, total, 0);
  for (uint64_t i = 0; i < total; ++i) all[i] = sum_of(sample, i % count);
  sample->add_setup(sample, "sum");
  return NULL;
}

static void keep_left(void* user_data, void* result, const void* left, const void* right, uint64_t count) {
  (void)user_data, (void)right;
  memmove(result, left, count);
}

const tutti_module_t* tutti_module_entry(uint32_t abi_version) {
  enum {
    READ = TUTTI_BUFFER_READ | TUTTI_BUFFER_SAME_COUNT,
    WRITTEN = TUTTI_BUFFER_WRITTEN | TUTTI_BUFFER_SAME_COUNT,
    COMPOSITE = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_COMPOSITE
  };
  static const tutti_buffer_declaration_t of_sum[] = {{sizeof of_sum[0], READ, "values", 1 << TUTTI_F32, 0},
                                                      {sizeof of_sum[0], WRITTEN, "sums", 1 << TUTTI_F32, 0}};
  static const tutti_buffer_declaration_t of_spread[] = {{sizeof of_sum[0], READ, "sums", 1 << TUTTI_F32, 0},
                                                         {sizeof of_sum[0], WRITTEN, "all", 0, 0}};
  static const tutti_collective_t collectives[] = {
      [SUM] = {sizeof collectives[0], 2, "sum", of_sum, prepare, sample_sum},
      [SPREAD] = {sizeof collectives[0], 2, "spread", of_spread, prepare, sample_spread},
      [BARE] = {sizeof collectives[0], 2, "bare", of_sum, prepare, NULL}};
  static const tutti_variant_t variants[] = {[SUM] = {sizeof variants[0], COMPOSITE, "calls", "sum", NULL},
                                             [SPREAD] = {sizeof variants[0], COMPOSITE, "calls", "spread", NULL},
                                             [BARE] = {sizeof variants[0], COMPOSITE, "unsampled", "bare", NULL}};
  static const tutti_reduction_t reduction = {
      .struct_size = sizeof reduction, .name = "left", .dtype = TUTTI_U8, .combine = keep_left};
  static tutti_module_t module = {.struct_size = sizeof module,
                                  .abi_version = TUTTI_MODULE_ABI,
                                  .kernel_abi_version = TUTTI_KERNEL_ABI,
                                  .name = "declared"};
  (void)abi_version;
  if (has_fault("none, with only a reduction")) {
    module.reductions = &reduction;
    module.reduction_count = 1;
    return &module;
  }
  module.variants = variants;
  module.collectives = collectives;
  /* A fault is sought in "sum" alone, which halves the time. */
  module.variant_count = module.collective_count = getenv("FAULT") != NULL ? 1 : COLLECTIVES;
  module.estimate = estimate;
  module.enqueue = enqueue;
  return &module;
}
