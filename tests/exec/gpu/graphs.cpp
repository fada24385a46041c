#include <doctest/doctest.h>

#include <deque>

#include "tests/exec/gpu/dynamic_trial.hpp"
#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

constexpr int kGraphRanks = 4;

/// The ranks that one thread captures: its own in a process, else all, since ranks captured apart launch apart.
struct LocalRanks {
  explicit LocalRanks(const Rank& rank) {
    if (rank.world.processes) {
      comms.emplace_back(rank);
    } else {
      comms = Comm::create_all(rank.world, kGraphRanks);
    }
  }

  /// Calls `record(member, options)` for each, in one group if there are several.
  template <class Record>
  void enqueue(const Record& record, bool grouped = false) const {
    tutti_options_t options = grouped || comms.size() > 1 ? group_options() : default_options();
    options.stream = stream.get();
    for (std::size_t member = 0; member < comms.size(); ++member) record(member, options);
    if (options.group != nullptr) expect_ok(tutti_group_submit(options.group, nullptr));
  }

  void finish() const {
    stream.synchronize();
    for (const Comm& comm : comms) {
      if (tutti_comm_status(comm, nullptr, 0) != TUTTI_OK) fail(comm.failure_text());
    }
  }

  std::vector<Comm> comms;
  Stream stream;
};

/// One call on each of the local ranks.
struct LocalCall {
  LocalCall(const Rank& rank, const LocalRanks& members, const Call& call) : local{members} {
    for (const Comm& comm : local.comms) {
      trials.push_back(checkers.emplace_back(rank, comm, 8 * call.count * kGraphRanks).prepare(call));
    }
  }
  void enqueue() const {
    local.enqueue([&](std::size_t i, const tutti_options_t& options) {
      expect_ok(trials[i].start(local.comms[i], options, nullptr));
    });
  }
  void refill(std::uint64_t seed) {
    for (Trial& trial : trials) trial.refill(seed);
  }
  void verify(Where where = Where::current()) const {
    for (const Trial& trial : trials) trial.verify(where);
  }

  const LocalRanks& local;
  std::deque<Checker> checkers;
  std::vector<Trial> trials;
};

template <class Body>
void run_local_ranks(const Body& body) {
  if (!processes_by_default() && machines_by_default() > 1) return skip("pretend machines launch apart");
  run_ranks({.ranks = processes_by_default() ? kGraphRanks : 1, .gpu = true},
            [body](const Rank& rank) { body(rank, LocalRanks{rank}); });
}

}  // namespace

TEST_SUITE_BEGIN("graphs");

TEST_CASE("a captured first call replays 100 times with new input and with eager calls between") {
  run_local_ranks([](const Rank& rank, const LocalRanks& local) {
    LocalCall small{rank, local, {.count = 100}};
    LocalCall large{
        rank, local, {.count = scaled(3001U, 70001U, 70001U), .algorithm = "ring/pipelined", .in_place = true}};
    LocalCall eager{rank, local, {.count = 333, .dtype = TUTTI_I32}};
    const Graph graph{local.stream, false, [&] {
                        small.enqueue();
                        large.enqueue();
                      }};
    for (int replay = 0; replay < scaled(10, 100, 100); ++replay) {
      for (LocalCall* call : {&small, &large, &eager}) call->refill(replay);
      graph.launch(local.stream);
      if (replay % 3 == 0) eager.enqueue();
      local.finish();
      small.verify();
      large.verify();
      if (replay % 3 == 0) eager.verify();
    }
  });
}

TEST_CASE("a graph that outlives its communicator replays without harm") {
  if (!processes_by_default() && machines_by_default() > 1) return skip("pretend machines launch apart");
  run_ranks({.ranks = processes_by_default() ? kGraphRanks : 1, .gpu = true}, [](const Rank& rank) {
    LocalRanks local{rank};
    LocalCall call{rank, local, {.count = 1500}};
    const Graph graph{local.stream, false, [&] { call.enqueue(); }};
    graph.launch(local.stream);
    local.finish();
    call.verify();
    rank.barrier();
    for (Comm& comm : local.comms) comm.destroy();
    graph.launch(local.stream);
    local.stream.synchronize();
    rank.barrier();
  });
}

TEST_CASE("every collective replays from a graph") {
  run_local_ranks([](const Rank& rank, const LocalRanks& local) {
    std::deque<LocalCall> calls;
    for (int i = 0; i < kCollectiveCount; ++i) {
      const auto collective = static_cast<Collective>(i);
      calls.emplace_back(rank, local,
                         Call{.collective = collective,
                              .count = 1500,
                              .root = has_root(collective) ? 1 : 0,
                              .misaligned = true,
                              .seed = 7U + i});
    }
    const Graph graph{local.stream, false, [&] {
                        for (const LocalCall& call : calls) call.enqueue();
                      }};
    for (int replay = 0; replay < scaled(2, 5, 5); ++replay) {
      for (LocalCall& call : calls) call.refill(replay);
      graph.launch(local.stream);
      local.finish();
      for (const LocalCall& call : calls) call.verify();
    }
  });
}

TEST_CASE("a group of transfers replays from a graph") {
  run_local_ranks([](const Rank& rank, const LocalRanks& local) {
    const Transfers transfers{{0, 1, 200'000}, {1, 0, 3}, {2, 2, 100}, {3, 0, 0}, {0, 1, 17}, {2, 3, 50'000}};
    std::deque<Checker> checkers;
    for (const Comm& comm : local.comms) checkers.emplace_back(rank, comm, 300'000);
    std::optional<Graph> graph;
    for (int replay = 0; replay < scaled(3, 20, 20); ++replay) {
      std::vector<Exchange> exchanges;
      exchanges.reserve(checkers.size());
      for (std::size_t i = 0; i < checkers.size(); ++i) {
        exchanges.emplace_back(transfers, local.comms[i].info().rank, replay, checkers[i].send(), checkers[i].recv());
      }
      const auto post = [&](std::size_t i, const tutti_options_t& options) {
        exchanges[i].post(local.comms[i], options);
      };
      if (!graph) graph.emplace(local.stream, false, [&] { local.enqueue(post, true); });
      graph->launch(local.stream);
      local.finish();
      for (const Exchange& exchange : exchanges) exchange.verify();
    }
  });
}

TEST_CASE("a captured dynamic all-to-all-v replays 100 times with new counts") {
  run_local_ranks([](const Rank& /*rank*/, const LocalRanks& local) {
    std::deque<DynamicTrial> trials;
    for (const Comm& comm : local.comms) {
      trials.emplace_back(Memory::kDevice, comm.info().rank, kGraphRanks, scaled(3000, 20'000, 20'000));
    }
    const auto start = [&](std::size_t i, const tutti_options_t& options) {
      expect_ok(trials[i].start(local.comms[i], options));
    };
    const Graph graph{local.stream, false, [&] { local.enqueue(start); }};
    for (int replay = 0; replay < scaled(10, 100, 100); ++replay) {
      for (DynamicTrial& dynamic : trials) dynamic.refill(replay);
      graph.launch(local.stream);
      local.finish();
      for (DynamicTrial& dynamic : trials) dynamic.verify();
    }
  });
}

TEST_SUITE_END();
