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

/// Of one bulk link of an all-reduce.
std::uint64_t bytes_of_link(tutti_machine_description_t machine, const char* algorithm) {
  machine.struct_size = sizeof machine;
  tutti_model_t* model = nullptr;
  REQUIRE(tutti_model_create(&machine, nullptr, &model) == TUTTI_OK);
  const tutti_call_facts_t call = plain_call("all_reduce", kGibibyte);
  char* text = nullptr;
  const tutti_status_t status = tutti_describe_plan(model, &call, algorithm, &text);
  tutti_model_destroy(model);
  REQUIRE(status == TUTTI_OK);
  const nlohmann::json queue = nlohmann::json::parse(text).at("queues").at("bulk");
  tutti_text_free(text);
  const auto figure = [&](const char* key) { return queue.at(key).get<std::uint64_t>(); };
  return figure("channels") * figure("depth") * figure("slot_bytes");
}

TEST_CASE("a link grows with its bandwidth-delay product, up to its budget") {
  const auto ring_at = [](double speed) {
    return bytes_of_link({.rank_count = 8, .gpus_per_machine = 8, .nvlink_speed = speed}, "ring/pipelined");
  };
  CHECK(ring_at(300) == 4 * kMebibyte);
  CHECK(ring_at(450) == 8 * kMebibyte);
  CHECK(ring_at(900) == 16 * kMebibyte);
  CHECK(ring_at(9000) == 16 * kMebibyte);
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
  CHECK(link * 2 * 71 < 200 * kMebibyte);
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
