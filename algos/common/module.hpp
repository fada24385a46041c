/// @file
/// Makes a module out of a list of variants. Write a cost function and a plan function for each algorithm, list them as
/// variants, and return the table of a static Module from tutti_module_entry(). This includes the other helpers, except
/// ring_pass.hpp.
#pragma once

#include <tutti/module.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>

#include "cost.hpp"
#include "plan_writer.hpp"

namespace tutti::algos {

/// The wires of a variant's first and second phase. A schedule of one phase uses `first`.
struct Wires {
  tutti_wire first;
  tutti_wire second;
};
inline constexpr Wires kBulk{TUTTI_WIRE_BULK, TUTTI_WIRE_BULK};
inline constexpr Wires kFlagged{TUTTI_WIRE_FLAGGED, TUTTI_WIRE_FLAGGED};
inline constexpr Wires kPull{TUTTI_WIRE_PULL, TUTTI_WIRE_PULL};
inline constexpr Wires kPush{TUTTI_WIRE_PUSH, TUTTI_WIRE_PUSH};
inline constexpr Wires kPullThenPush{TUTTI_WIRE_PULL, TUTTI_WIRE_PUSH};

/// What a schedule knows about a call. The communicator has at least two ranks.
struct Setup {
  const tutti_topology_t& topology;
  Wires wires;  ///< The variant's.
  int ranks;    ///< How many there are.
  int root;     ///< 0 for a collective that has none.

  /// The links with this tag on the variant's first wire.
  [[nodiscard]] Route route(int tag = 0) const { return {wires.first, tag}; }
};

/// An algorithm for one collective, whatever the wire. Both functions must give the same answers on every rank.
struct Schedule {
  /// `block_bytes` is the size of one block of the call's buffers.
  Cost (*cost)(const Setup& setup, double block_bytes);
  /// Writes the steps of `rank`.
  void (*plan)(const Setup& setup, int rank, const PlanWriter& plan);
  bool has_runs = false;  ///< Its steps may move several blocks; see Cost::longest_run.
};

/// A schedule on given wires: one of the choices that the library has for a call.
struct Variant {
  const char* collective;  ///< A standard one, such as "all_reduce".
  const char* name;        ///< Callers ask for it as "module/name".
  Schedule schedule;
  Wires wires;
  std::uint32_t flags = 0;  ///< TUTTI_VARIANT_ bits.
};

/// Gives the reason why all of a module's variants decline a call, or null if they may bid.
using DeclineRule = const char* (*)(const tutti_topology_t& topology, const tutti_call_facts_t& call);

/// Presents a list of variants through the module ABI. A single rank only copies, so schedules never see one.
template <std::size_t kCount>
class Module {
 public:
  /// `name` and `kernels` must outlive it. With no kernels, GPU ranks run the library's generic one.
  /// Ranks whose modules have different values of `version` refuse each other.
  Module(const char* name, const std::array<Variant, kCount>& variants, std::span<const tutti_kernel_t> kernels,
         DeclineRule decline_rule = nullptr, std::uint32_t version = 1) noexcept
      : variants_{variants}, decline_rule_{decline_rule} {
    for (std::size_t i = 0; i < kCount; ++i) {
      rows_[i] = {sizeof(tutti_variant_t), variants[i].flags, variants[i].name, variants[i].collective, nullptr};
    }
    table_ = {.struct_size = sizeof(tutti_module_t),
              .abi_version = TUTTI_MODULE_ABI,
              .kernel_abi_version = TUTTI_KERNEL_ABI,
              .version = version,
              .name = name,
              .user_data = this,
              .variants = rows_.data(),
              .kernels = kernels.data(),
              .variant_count = kCount,
              .kernel_count = static_cast<std::uint32_t>(kernels.size()),
              .estimate = estimate,
              .plan = plan};
  }
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() = default;

  /// It points into this object.
  [[nodiscard]] const tutti_module_t* table() const { return &table_; }

 private:
  [[nodiscard]] Cost cost(const Variant& variant, const tutti_topology_t& topology,
                          const tutti_call_facts_t& call) const {
    if (const char* reason = decline_rule_ != nullptr ? decline_rule_(topology, call) : nullptr)
      return {.declined = reason};
    if (topology.rank_count == 1) return {.longest_run = variant.schedule.has_runs ? 1 : 0};
    if (variant.wires.first == TUTTI_WIRE_PULL && (call.flags & TUTTI_FACT_PRESCALE) != 0) {
      return {.declined = "a peer that reads this rank's input does not know its prescale factor"};
    }
    return variant.schedule.cost({topology, variant.wires, topology.rank_count, call.root},
                                 static_cast<double>(call.count) * call.element_bytes);
  }

  static void estimate(void* self, std::uint32_t index, const tutti_topology_t* topology,
                       const tutti_call_facts_t* call, tutti_estimate_t* answer) noexcept try {
    const auto& module = *static_cast<const Module*>(self);
    const Variant& variant = module.variants_[index];
    const Cost cost = module.cost(variant, *topology, *call);
    answer->declined = cost.declined;
    answer->shape.parts = static_cast<std::uint32_t>(cost.parts);
    answer->shape.wires = (1U << variant.wires.first) | (1U << variant.wires.second);
    answer->shape.max_links = static_cast<std::uint32_t>(cost.links);
    answer->shape.scratch_slots = static_cast<std::uint32_t>(cost.scratch);
    answer->shape.longest_run = static_cast<std::uint64_t>(cost.longest_run);
    answer->messages = cost.messages;
    cost.hops.copy_to(answer->hops);
    cost.bytes.copy_to(answer->bytes);
  } catch (const std::bad_alloc&) {
    answer->declined = "out of host memory";
  }

  static const char* plan(void* self, std::uint32_t index, const tutti_topology_t* topology,
                          const tutti_shape_t* /*shape*/, std::int32_t root, std::int32_t rank,
                          tutti_plan_builder_t* builder) noexcept try {
    const Variant& variant = static_cast<const Module*>(self)->variants_[index];
    const PlanWriter writer{*builder};
    if (topology->rank_count == 1) {
      writer.add_lone_step({}, {input()}, {output()});
    } else {
      variant.schedule.plan({*topology, variant.wires, topology->rank_count, root}, rank, writer);
    }
    return nullptr;
  } catch (const std::bad_alloc&) {
    return "out of host memory";
  }

  std::array<Variant, kCount> variants_;
  DeclineRule decline_rule_;
  std::array<tutti_variant_t, kCount> rows_{};
  tutti_module_t table_{};
};

}  // namespace tutti::algos
