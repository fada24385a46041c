#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/checker.hpp"

namespace tutti::test {

/// The seeds of a sweep: `few` by default, 200 with TEST_LONG, or TEST_SAMPLE; from TEST_SEED on.
[[nodiscard]] inline std::vector<std::uint64_t> seeds_of_sweep(std::uint64_t few) {
  const auto number = [](const char* name, std::uint64_t otherwise) {
    const char* const value = std::getenv(name);
    return value != nullptr ? std::stoull(value) : otherwise;
  };
  std::vector<std::uint64_t> seeds(number("TEST_SAMPLE", long_run() ? 200 : few));
  for (std::size_t i = 0; i < seeds.size(); ++i) seeds[i] = number("TEST_SEED", 0) + i;
  return seeds;
}

/// A job that repeats one step, in which every rank depends on every other.
struct Scenario {
  enum class Shape : std::uint8_t {
    kCollective,
    kGrid,       ///< A collective in each row, then one in each column. Both are splits, in reverse rank order.
    kTokenRing,  ///< Each rank receives, and then sends. So only one is ever at work.
    kExchange,   ///< A group of transfers with both neighbours.
    kTwoWorlds,  ///< Transfers among pairs, on a second communicator with an id of its own; then a collective.
    kCount
  };

  explicit Scenario(std::uint64_t of_seed)
      : seed{of_seed}, shape{static_cast<Shape>(seed % static_cast<int>(Shape::kCount))} {
    Random random{seed + 1};
    const int most = world.gpu || effort() == Effort::kLight ? 4 : 8;
    world.ranks = shape == Shape::kGrid ? 2 * (2 + random.below((most / 2) - 1)) : 2 + random.below(most - 1);
    const bool processes = random.one_in(2);
    const int machines = random.one_in(4) ? 2 + random.below(2) : 1;
    if (!world.gpu) world.processes = processes;
    if (!world.gpu && TUTTI_TEST_HAS_UCX) world.machines = std::min(machines, world.ranks);
    culprit = random.below(world.ranks);
  }

  [[nodiscard]] std::string describe() const {
    return fmt::format("seed {}: shape {}, {} {} on {} machines, culprit {}", seed, static_cast<int>(shape),
                       world.ranks, world.processes ? "processes" : "threads", world.machines, culprit);
  }

  std::uint64_t seed;
  Shape shape;
  World world;
  int culprit = 0;
};

/// One rank's part in a scenario.
class Workload {
 public:
  Workload(const Scenario& scenario, const Rank& rank, std::int32_t timeout_ms)
      : shape_{scenario.shape},
        rank_{rank},
        world_{rank, {.timeout_ms = timeout_ms}},
        data_{home_memory(rank.world), 3 * kMostBytes} {
    Random random{scenario.seed + 1000};
    bytes_ = 1 + random.size(kMostBytes - 1);
    if (shape_ == Scenario::Shape::kTwoWorlds) second_.emplace(rank, CommOptions{.timeout_ms = timeout_ms});
    if (shape_ == Scenario::Shape::kCollective || shape_ == Scenario::Shape::kTwoWorlds)
      collectives_[0].emplace(rank, world_, random);
    for (int side = 0; shape_ == Scenario::Shape::kGrid && side < 2; ++side) {
      tutti_comm_t* child = nullptr;
      expect_ok(tutti_comm_split(world_, side == 0 ? rank.index / 2 : rank.index % 2, -rank.index, nullptr, &child));
      collectives_.at(side).emplace(rank, children_.at(side).emplace(child), random);
    }
  }

  [[nodiscard]] const Comm& world() const { return world_; }

  [[nodiscard]] tutti_status_t step() {
    tutti_status_t status = TUTTI_OK;
    if (shape_ == Scenario::Shape::kTokenRing) {
      for (const bool sends : {rank_.index == 0, rank_.index != 0}) {
        if (status == TUTTI_OK) status = transfer(world_, sends, sends ? rank_.next() : rank_.previous(), 0, nullptr);
      }
    } else if (shape_ == Scenario::Shape::kExchange) {
      status = exchange(world_, {rank_.previous(), rank_.next()});
    } else if (second_ && (rank_.index ^ 1) < rank_.size) {
      status = exchange(*second_, {rank_.index ^ 1});
    }
    for (const std::optional<RepeatedCall>& call : collectives_) {
      if (call && status == TUTTI_OK) status = call->checker.run(required(call->trial), call->mode);
    }
    return status;
  }

 private:
  static constexpr std::size_t kMostBytes = 16384;

  struct RepeatedCall {
    RepeatedCall(const Rank& rank, const Comm& comm, Random& random) : checker{rank, comm, 16 * kMostBytes} {
      // All ranks draw alike, whatever the size of their communicator.
      Call call{.collective = static_cast<Collective>(random.below(kCollectiveCount)),
                .count = 1 + random.size((kMostBytes / 4) - 1),
                .root = random.below(64) % comm.info().size};
      const std::vector<std::string> variants = checker.variants(call);
      call.algorithm = variants[random.bits() % variants.size()];
      mode = static_cast<Mode>(random.below(3));
      trial.emplace(checker.prepare(call));
      set_activity(describe(call));
    }
    Checker checker;
    std::optional<Trial> trial;
    Mode mode = Mode::kBlocking;
  };

  tutti_status_t transfer(const Comm& comm, bool sends, int peer, std::size_t place, const tutti_options_t* options) {
    std::byte* const data = data_.data() + (place * kMostBytes);
    return sends ? tutti_send(comm, data, bytes_, TUTTI_U8, peer, options, nullptr)
                 : tutti_recv(comm, data, bytes_, TUTTI_U8, peer, options, nullptr);
  }

  tutti_status_t exchange(const Comm& comm, const std::vector<int>& peers) {
    const tutti_options_t options = group_options();
    tutti_status_t status = TUTTI_OK;
    for (std::size_t i = 0; i < 2 * peers.size() && status == TUTTI_OK; ++i)
      status = transfer(comm, i % 2 == 0, peers[i / 2], i % 2 == 0 ? 0 : 1 + (i / 2), &options);
    if (status == TUTTI_OK) return tutti_group_submit(options.group, nullptr);
    tutti_group_discard(options.group);
    return status;
  }

  Scenario::Shape shape_;
  Rank rank_;
  Comm world_;
  Buffer data_;
  std::size_t bytes_ = 0;
  std::optional<Comm> second_;
  std::array<std::optional<Comm>, 2> children_;
  std::array<std::optional<RepeatedCall>, 2> collectives_;
};

}  // namespace tutti::test
