#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>
#include <span>

#include "common/problem.hpp"
#include "inspect/plan_view.hpp"
#include "verify/subject.hpp"

namespace tutti::tools {
namespace {

struct Place {
  const char* name;
  tutti_machine_description_t machine;
  bool scattered;
};

constexpr std::array<Place, 5> kPlaces{{
    {"one machine", {}, false},
    {"machines of 3", {.ranks_per_machine = 3}, false},
    {"machines of 8 GPUs", {.ranks_per_machine = 8, .gpus_per_machine = 8}, false},
    {"machines of 4 GPUs, in scattered order", {.ranks_per_machine = 4, .gpus_per_machine = 4}, true},
    {"4 GPUs in two PCIe groups", {.gpus_per_machine = 4, .gpu_link = TUTTI_LINK_PCIE, .gpus_per_group = 2}, false},
}};

/// Largest first: traffic is compared once for each shape, and rounding matters least there.
constexpr std::array<std::uint64_t, 4> kCounts{1 << 24, 65539, 1000, 1};
constexpr int kMostRanksPriced = 64;

Model model_for(const Place& place, int ranks, tutti_registry_t* registry) {
  tutti_machine_description_t machine = place.machine;
  machine.struct_size = sizeof machine;
  machine.rank_count = ranks;
  std::vector<std::int32_t> placement(ranks);
  std::iota(placement.begin(), placement.end(), 0);
  std::stable_sort(placement.begin(), placement.end(), [](int a, int b) { return a % 4 < b % 4; });
  if (place.scattered) machine.placement = placement.data();
  const tutti_comm_config_t config{.struct_size = sizeof config, .registry = registry};
  tutti_model_t* model = nullptr;
  require(tutti_model_create(&machine, &config, &model));
  return Model{model};
}

tutti_candidate_t bid_of(const tutti_model_t* model, const tutti_call_facts_t& call, const std::string& algorithm) {
  const tutti_options_t options{.struct_size = sizeof options, .algorithm = algorithm.c_str()};
  for (const tutti_candidate_t& candidate : candidates_for(model, call, &options)) {
    if (algorithm == candidate.algorithm) return candidate;
  }
  return {.declined = "it is not a candidate"};
}

double part_bytes(const tutti_call_facts_t& call, const tutti_shape_t& shape, const tutti_step_t& step, int wire) {
  const std::uint64_t granules = (call.count + shape.granule - 1) / shape.granule;
  const std::uint64_t each = (granules + shape.parts - 1) / shape.parts;
  const std::uint64_t own = std::min(each, granules - std::min(granules, each * step.part));
  const bool packed = wire == TUTTI_WIRE_BULK && shape.wire_bytes != 0;
  return static_cast<double>(own) *
         (packed ? shape.wire_bytes : static_cast<double>(shape.granule) * call.element_bytes);
}

struct Traffic {
  double busiest_rank = 0;
  std::array<double, TUTTI_LINK_CLASS_SLOTS> by_class{};
};

void add_traffic(Traffic& traffic, const tutti_topology_t& topology, const tutti_call_facts_t& call,
                 const tutti_plan_t* plan, int rank) {
  for (const bool sending : {true, false}) {
    std::array<double, TUTTI_LINK_CLASS_SLOTS> own{};
    for (std::uint32_t channel = 0; channel < tutti_plan_channel_count(plan); ++channel) {
      for (std::uint32_t index = 0; const tutti_step_t* step = tutti_plan_step(plan, channel, index); ++index) {
        for (const tutti_operand_t& link : sending ? std::span{step->destinations, step->destination_count}
                                                   : std::span{step->sources, step->source_count}) {
          if (link.kind != TUTTI_OPERAND_LINK || link.index == rank) continue;
          own.at(topology.link_class(&topology, rank, link.index)) +=
              step->run * part_bytes(call, *tutti_plan_shape(plan), *step, link.wire);
        }
      }
    }
    traffic.busiest_rank = std::max(traffic.busiest_rank, std::accumulate(own.begin(), own.end(), 0.0));
    for (std::size_t i = 0; i < own.size(); ++i) traffic.by_class[i] = std::max(traffic.by_class[i], own[i]);
  }
}

/// Empty if the estimate is repeatable and near what the plans move.
std::string estimate_fault(const tutti_model_t* model, const tutti_call_facts_t& call, const tutti_candidate_t& bid,
                           bool has_plans) {
  const tutti_candidate_t again = bid_of(model, call, bid.algorithm);
  if (again.declined != nullptr || again.microseconds != bid.microseconds ||
      std::memcmp(&again.estimate.shape, &bid.estimate.shape, sizeof(tutti_shape_t)) != 0) {
    return "two estimates of one call differ, so ranks may choose differently";
  }
  const tutti_topology_t& topology = *tutti_model_topology(model);
  if (topology.rank_count == 1) return "";
  if (std::accumulate(std::begin(bid.estimate.hops), std::end(bid.estimate.hops), 0.0) <= 0) return "it claims no hops";
  if (!has_plans || call.count < kCounts[2] || topology.rank_count > kMostRanksPriced) return "";
  Traffic traffic;
  for (int rank = 0; rank < topology.rank_count; ++rank) {
    add_traffic(traffic, topology, call, plan_for(model, call, bid.algorithm, rank).get(), rank);
  }
  const double claimed = std::accumulate(std::begin(bid.estimate.bytes), std::end(bid.estimate.bytes), 0.0);
  const double most = std::accumulate(traffic.by_class.begin(), traffic.by_class.end(), 0.0);
  if (claimed >= traffic.busiest_rank / 2 && claimed <= 2 * most) return "";
  return fmt::format("it claims {:.0f} bytes, but the busiest rank's plan sends or receives {:.0f}", claimed,
                     traffic.busiest_rank);
}

std::vector<tutti_call_facts_t> calls_for(const Subject& subject, int ranks, const Params& params) {
  std::vector<tutti_call_facts_t> calls;
  for (const int root : subject.pattern->rooted ? std::set{0, ranks / 2, ranks - 1} : std::set{0}) {
    for (const std::uint64_t count : kCounts) {
      // The later types matter only to a variant that declines the first, or plans otherwise for them.
      for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_BF16, TUTTI_I32}) {
        tutti_call_facts_t call = subject.pattern->facts(count, dtype, TUTTI_SUM, root);
        call.collective = subject.variant.collective;
        call.flags = TUTTI_FACT_ZERO_COPY;
        call.params = params.data();
        call.param_count = params.size();
        calls.push_back(call);
        call.flags = 0;
        calls.push_back(call);
      }
    }
  }
  return calls;
}

void check_on(Subject& subject, const tutti_model_t* model, const Place& place, const Params& params) {
  const int ranks = tutti_model_topology(model)->rank_count;
  std::set<std::array<std::uint64_t, 9>> seen;
  for (const tutti_call_facts_t& call : calls_for(subject, ranks, params)) {
    const tutti_candidate_t bid = bid_of(model, call, subject.algorithm);
    const std::string where = fmt::format("{} ranks on {}, {} {} elements, root {}: ", ranks, place.name, call.count,
                                          tutti_dtype_name(call.dtype), call.root);
    if (has_wrong_plan(bid)) {
      ++subject.plans.checked;
      subject.plans.failure = where + bid.declined;
      return;
    }
    if (bid.declined != nullptr) {
      subject.plans.skipped = fmt::format("it declines every call tried: {}", bid.declined);
      continue;
    }
    const tutti_shape_t& shape = bid.estimate.shape;
    if (!seen.insert({static_cast<std::uint64_t>(call.root), shape.parts, shape.wires, shape.max_links,
                      shape.scratch_slots, shape.granule, shape.wire_bytes, shape.key, shape.longest_run})
             .second) {
      continue;
    }
    subject.plans.checked += subject.has_plans() ? 1 : 0;
    if (subject.has_plans() && tutti_model_verify(model, &call, subject.algorithm.c_str()) != TUTTI_OK) {
      subject.plans.failure = where + tutti_last_error();
      return;
    }
    ++subject.estimates.checked;
    if (!subject.estimates.failure.empty()) continue;
    if (const std::string fault = estimate_fault(model, call, bid, subject.has_plans()); !fault.empty())
      subject.estimates.failure = where + fault;
  }
}

}  // namespace

void check_plans(std::vector<Subject>& subjects, tutti_registry_t* registry, const VerifyOptions& options) {
  const Params params{options.params};
  const std::vector<int> usual{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 32, 33};
  for (const int ranks : options.ranks.empty() ? usual : options.ranks) {
    for (const Place& place : kPlaces) {
      const Model model = model_for(place, ranks, registry);
      for (Subject& subject : subjects) {
        if (subject.plans.failure.empty()) check_on(subject, model.get(), place, params);
      }
    }
  }
  for (Subject& subject : subjects)
    subject.estimates.skipped = subject.has_plans() ? "no plan passed" : subject.plans.skipped;
}

}  // namespace tutti::tools
