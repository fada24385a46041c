#pragma once

#include <array>
#include <cstring>
#include <functional>

#include "tests/support/comm.hpp"
#include "tests/support/scripted_module.hpp"

namespace tutti::test {

/// A module that declares "tally", which sums all ranks' `values` into the start of `totals`. A test may change its
/// rows before it is loaded, and its composite at any time.
class Vendor {
 public:
  static constexpr std::uint64_t kAlignment = 64;
  using Enqueue = std::function<const char*(const tutti_services_t&, const tutti_native_call_t&)>;

  explicit Vendor(const char* name = "vendor") {
    table.name = name;
    table.estimate = [](void*, std::uint32_t, const tutti_topology_t*, const tutti_call_facts_t*, tutti_estimate_t*) {};
    table.enqueue = [](void* self, void*, const tutti_services_t* services, const tutti_batch_t* batch) {
      return static_cast<Vendor*>(self)->enqueue(*services, *batch->calls[0]);
    };
  }
  Vendor(Vendor&&) = delete;

  static const char* subcall(const tutti_services_t& services, tutti_subcall_t given) {
    given.struct_size = sizeof given;
    return services.collective(&services, &given);
  }
  static const char* sum(const tutti_services_t& services, const tutti_native_call_t& call) {
    return subcall(services, {.collective = "all_reduce",
                              .send = call.buffers[0].data,
                              .recv = call.buffers[1].data,
                              .count = call.count,
                              .dtype = call.dtype});
  }

  /// A communicator that has this module and the bundled ones.
  [[nodiscard]] Comm join(const Rank& rank, bool on_host = false) const {
    tutti_registry_t* made = nullptr;
    expect_ok(tutti_registry_create(0, &made));
    const RegistryHandle registry{made, tutti_registry_destroy};
    expect_ok(tutti_registry_add_module(made, &table));
    return Comm{rank, {.on_host = on_host, .registry = made}};
  }

  std::array<tutti_buffer_declaration_t, 3> buffers{
      {{sizeof buffers[0], TUTTI_BUFFER_READ | TUTTI_BUFFER_SAME_COUNT, "values", 1U << TUTTI_I32 | 1U << TUTTI_U32,
        kAlignment},
       {sizeof buffers[0], TUTTI_BUFFER_READ | TUTTI_BUFFER_WRITTEN, "totals", 0, kAlignment},
       {sizeof buffers[0], TUTTI_BUFFER_READ | TUTTI_BUFFER_OPTIONAL, "extra"}}};
  std::array<tutti_collective_t, 2> collectives{{{sizeof collectives[0], 3, "tally", buffers.data(), prepare}}};
  std::array<tutti_variant_t, 2> variants{
      {{sizeof variants[0], TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_COMPOSITE, "parts", "tally"}}};
  tutti_module_t table{.struct_size = sizeof table,
                       .abi_version = TUTTI_MODULE_ABI,
                       .kernel_abi_version = TUTTI_KERNEL_ABI,
                       .user_data = this,
                       .variants = variants.data(),
                       .variant_count = 1,
                       .collectives = collectives.data(),
                       .collective_count = 1};
  Enqueue enqueue = sum;

 private:
  /// Refuses a call that has a parameter, with its value for a text. Otherwise it passes the rank on.
  static tutti_status_t prepare(void* /*self*/, const tutti_topology_t* /*topology*/, std::int32_t rank,
                                const tutti_call_facts_t* call, const tutti_named_buffer_t* /*buffers*/,
                                void* arguments, char* text, std::size_t capacity) {
    std::memcpy(arguments, &rank, sizeof rank);
    if (call->param_count == 0) return TUTTI_OK;
    std::string_view{call->params->value}.copy(text, capacity);
    return TUTTI_ERROR_INVALID_ARGUMENT;
  }
};

}  // namespace tutti::test
