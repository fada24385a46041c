/// @file
/// Times a piece of work with Tutti and without, in turns.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "bench/team.hpp"

namespace tutti::tools {

/// What a rank runs workloads on.
struct Stage {
  Team& team;
  Home& home;
  tutti_comm_t* tutti;
  void* nccl = nullptr;
};

/// Puts work on the home's stream.
using Enqueue = std::function<void()>;

struct Workload {
  std::string name;
  std::size_t bytes;
  Enqueue tutti;
  std::vector<Enqueue> peers;  ///< Ways without Tutti.
  Enqueue baseline;            ///< If there is one, only the time beyond it counts.
  /// Sets the inputs and spoils the outputs, runs the work once, and tells whether its results are right.
  std::function<bool(const Enqueue&)> check;
};

struct Figure {
  double time_us;  ///< The median of the timings, each that of the slowest rank.
  bool correct;
};
struct Race {
  Figure tutti;
  std::vector<Figure> peers;
  double baseline_us;
  std::string algorithm;
};
/// With no runs in a graph, the work is eager.
[[nodiscard]] Race race(const Stage& stage, const Workload& workload, int runs_in_graph);

/// The GPU that this rank takes; a machine's ranks take its GPUs in turn.
[[nodiscard]] int choose_gpu(const Team& team);
/// A communicator of the team, with the bundled modules and those in these files.
[[nodiscard]] Comm create_comm(Team& team, const Home& home, std::initializer_list<const char*> modules);

}  // namespace tutti::tools
