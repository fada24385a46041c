#pragma once

#include <array>
#include <vector>

#include "tests/support/described_machine.hpp"

namespace tutti::test {

/// What the plans of all ranks really do.
struct Traffic {
  using ByClass = std::array<int, TUTTI_LINK_CLASS_SLOTS>;

  struct Link {
    int from;
    int to;
    int messages;
  };

  Traffic(const DescribedMachine& machine, const tutti_call_facts_t& call, const char* algorithm);

  std::vector<Link> links;
  /// The tiles that each rank sends, and those that each receives. A message has one for each block of its run.
  std::vector<ByClass> loads;
  int most_messages = 0;
  int most_incoming_links = 0;
  /// Links on the longest path that data takes.
  int hops = 0;
};

}  // namespace tutti::test
