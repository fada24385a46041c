#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "bench/results.hpp"

namespace tutti::tools {

struct CostSummary {
  Costs tutti;
  tutti_comm_info_t held;
  Costs baseline;
};

/// Prints a line for each figure as it comes, and saves the JSON file along the way, in case the run is cut short.
class Report {
 public:
  /// `json_path` is empty for none, or "-" for standard output; the table then goes to standard error.
  Report(const Setup& setup, const std::string& json_path);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  void add(const Outcome& outcome);
  void finish(const std::optional<CostSummary>& costs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti::tools
