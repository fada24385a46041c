#include <doctest/doctest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "tests/algos/traffic.hpp"

namespace tutti::test {
namespace {

constexpr std::uint64_t kMebibyte = 1U << 20U;
constexpr std::uint64_t kGibibyte = 1U << 30U;

tutti_machine_description_t cluster_of(int gpus) {
  return {.rank_count = gpus, .ranks_per_machine = 8, .gpus_per_machine = 8};
}

tutti_call_facts_t plain_call(const char* collective, std::uint64_t block_bytes) {
  tutti_call_facts_t call = facts(collective, block_bytes / sizeof(float));
  call.flags = 0;
  return call;
}

/// Of an all-reduce.
nlohmann::json plan_on(tutti_machine_description_t machine, const char* algorithm, std::uint64_t bytes) {
  machine.struct_size = sizeof machine;
  tutti_model_t* model = nullptr;
  REQUIRE(tutti_model_create(&machine, nullptr, &model) == TUTTI_OK);
  const tutti_call_facts_t call = plain_call("all_reduce", bytes);
  char* text = nullptr;
  const tutti_status_t status = tutti_describe_plan(model, &call, algorithm, &text);
  tutti_model_destroy(model);
  REQUIRE(status == TUTTI_OK);
  nlohmann::json plan = nlohmann::json::parse(text);
  tutti_text_free(text);
  return plan;
}

std::uint64_t bytes_of_link(const tutti_machine_description_t& machine, const char* algorithm) {
  const nlohmann::json queue = plan_on(machine, algorithm, kGibibyte).at("queues").at("bulk");
  const auto figure = [&](const char* key) { return queue.at(key).get<std::uint64_t>(); };
  return figure("channels") * figure("depth") * figure("slot_bytes");
}

TEST_CASE("a link grows with its bandwidth-delay product, up to its budget") {
  const auto ring_at = [](double speed) {
    return bytes_of_link({.rank_count = 8, .gpus_per_machine = 8, .nvlink_speed = speed}, "ring/pipelined");
  };
  // Slots round up to whole kibibytes.
  CHECK(ring_at(300) / kMebibyte == 4);
  CHECK(ring_at(450) / kMebibyte == 8);
  CHECK(ring_at(900) > 2 * 8.5 * 900e3 * 0.66);
  CHECK(ring_at(9000) <= 16 * kMebibyte);
}

TEST_CASE("links within one GPU or one host keep their tuned sizes, whatever the speeds of others") {
  const tutti_machine_description_t one_gpu{.rank_count = 2, .gpus_per_machine = 1, .nvlink_speed = 9000};
  CHECK(bytes_of_link(one_gpu, "ring/pipelined") / kMebibyte == 4);
  CHECK(bytes_of_link({.rank_count = 2, .nvlink_speed = 9000}, "ring/pipelined") == kMebibyte / 2);
}

TEST_CASE("a rail's links do not shrink as machines are added, and large islands keep to the budget") {
  for (const int gpus : {16, 1024}) CHECK(bytes_of_link(cluster_of(gpus), "hierarchical/pipelined") == 8 * kMebibyte);
  const tutti_machine_description_t racks{.rank_count = 144, .ranks_per_machine = 72, .gpus_per_machine = 72};
  const std::uint64_t link = bytes_of_link(racks, "hierarchical/pipelined");
  CHECK(link > kMebibyte);
  CHECK(link * 2 * 71 < 256 * kMebibyte);
}

TEST_CASE("large collectives on 256 GPUs use every card alike, and are predicted to reach 300 GB/s") {
  constexpr int kGpus = 256;
  const DescribedMachine cluster{cluster_of(kGpus)};
  for (const std::string collective : {"all_reduce", "all_gather", "reduce_scatter"}) {
    CAPTURE(collective);
    const int laps = collective == "all_reduce" ? 2 : 1;
    const tutti_call_facts_t call = plain_call(collective.c_str(), laps == 2 ? kGibibyte : kGibibyte / kGpus);
    const tutti_candidate_t best = cluster.candidates(call).at(0);
    CHECK(std::string{best.algorithm} == "hierarchical/pipelined");
    CHECK(laps * (kGpus - 1.0) / kGpus * kGibibyte / best.microseconds >= 300e3);
    if (laps == 2) CHECK(best.microseconds <= 2 * DescribedMachine{cluster_of(16)}.candidates(call).at(0).microseconds);
    for (const Traffic::ByClass& load : Traffic{DescribedMachine{cluster_of(48), 1}, call, best.algorithm}.loads)
      CHECK(load[TUTTI_LINK_RDMA] == laps * 5);
  }
}

TEST_CASE("a long chain over RDMA takes tiles shorter than its slots, and one GPU's does not") {
  const auto fills_slot = [](const tutti_machine_description_t& machine) {
    const nlohmann::json plan = plan_on(machine, "tree/pipelined", 16 * kMebibyte);
    return plan.at("tiles") == 1 ||
           2 * plan.at("tile_bytes").get<int>() > plan.at("queues").at("bulk").at("slot_bytes");
  };
  CHECK(!fills_slot(cluster_of(1024)));
  CHECK(fills_slot({.rank_count = 8, .gpus_per_machine = 1}));
}

TEST_CASE("a long all-reduce on 16,384 GPUs runs a short plan on every card, and is predicted to reach 180 GB/s") {
  const DescribedMachine cluster{cluster_of(16384)};
  const tutti_call_facts_t call = plain_call("all_reduce", kGibibyte);
  const tutti_candidate_t best = cluster.candidates(call).at(0);
  CHECK(std::string{best.algorithm} == "hierarchical/tree");
  CHECK(cluster.steps(call, best.algorithm, 9999).size() == 16);
  CHECK(2.0 * kGibibyte / best.microseconds >= 180e3);
}

TEST_CASE("a rail's tree verifies, and has the links and hops that it states, for any number of islands") {
  for (const int islands : {4, 5, 6, 7, 8, 9, 15, 16, 17, 512}) {
    CAPTURE(islands);
    const DescribedMachine machine{{.rank_count = 2 * islands, .ranks_per_machine = 2}, 1};
    const tutti_call_facts_t call = facts("all_reduce", 1000);
    CHECK(machine.fault(call, "hierarchical/tree") == "");
    const Traffic traffic{machine, call, "hierarchical/tree"};
    for (const tutti_candidate_t& bid : machine.candidates(call)) {
      if (std::string{bid.algorithm} != "hierarchical/tree") continue;
      CHECK(bid.estimate.shape.max_links == traffic.most_incoming_links);
      CHECK(bid.estimate.hops[TUTTI_LINK_RDMA] + bid.estimate.hops[TUTTI_LINK_SHARED_MEMORY] == traffic.hops);
    }
  }
}

TEST_CASE("a rail's ring verifies, and has the links and hops that it states, for any number of islands") {
  for (int islands = 2; islands <= 14; ++islands) {
    const DescribedMachine machine{{.rank_count = 2 * islands, .ranks_per_machine = 2}, 1};
    for (const char* collective : {"all_reduce", "all_gather_v", "reduce_scatter_v"}) {
      INFO(std::string{collective}, " on ", islands);
      const tutti_call_facts_t call = facts(collective, 1000);
      CHECK(machine.fault(call, "hierarchical/pipelined") == "");
      const Traffic traffic{machine, call, "hierarchical/pipelined"};
      for (const tutti_candidate_t& bid : machine.candidates(call)) {
        if (std::string{bid.algorithm} != "hierarchical/pipelined") continue;
        CHECK(bid.estimate.shape.max_links == traffic.most_incoming_links);
        CHECK(bid.estimate.hops[TUTTI_LINK_RDMA] + bid.estimate.hops[TUTTI_LINK_SHARED_MEMORY] == traffic.hops);
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
