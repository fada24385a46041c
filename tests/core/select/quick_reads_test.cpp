#include <doctest/doctest.h>

#include "core/select/model.hpp"

namespace tutti::core {
namespace {

/// How many of a collective's sizes get `shared/one_copy` unasked.
int sizes_with_one_copy(std::int32_t ranks, bool reads_quickly, const char* collective, tutti_op_t op) {
  const Settings settings = Settings::load();
  const auto described = transport::Topology::describe({.rank_count = ranks}, settings);
  std::vector<transport::Place> places;
  for (std::int32_t rank = 0; rank < ranks; ++rank)
    places.emplace_back(described->place(rank)).reads_quickly = reads_quickly;
  const Registry registry{settings};
  const Model model{std::make_shared<transport::Topology>(std::move(places), settings), registry.modules(), settings, 0,
                    ""};
  int sizes = 0;
  for (std::uint64_t count = 1; count <= std::uint64_t{1} << 30U; count *= 4) {
    const Candidate choice = model.choose({sizeof(tutti_call_facts_t), 0, collective, count, TUTTI_F32, 4, op}, {});
    sizes += choice.algorithm->name == "shared/one_copy" ? 1 : 0;
  }
  return sizes;
}

TEST_CASE("one copy is chosen only where reads are quick, and only for calls that can start again if one is refused") {
  for (const std::int32_t ranks : {2, 3, 8, 64}) {
    CAPTURE(ranks);
    CHECK(sizes_with_one_copy(ranks, true, "all_gather", TUTTI_NO_OP) != 0);
    CHECK(sizes_with_one_copy(ranks, false, "all_gather", TUTTI_NO_OP) == 0);
    CHECK(sizes_with_one_copy(ranks, true, "all_reduce", TUTTI_SUM) == 0);
    CHECK(sizes_with_one_copy(ranks, true, "reduce_scatter", TUTTI_SUM) == 0);
  }
}

}  // namespace
}  // namespace tutti::core
