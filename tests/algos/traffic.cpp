#include "tests/algos/traffic.hpp"

#include <algorithm>
#include <cstddef>
#include <map>
#include <tuple>

namespace tutti::test {
namespace {

/// The steps at a link's two ends, in the order of its messages.
struct LinkEnds {
  std::vector<std::size_t> senders;
  std::vector<std::size_t> receivers;
};

int longest_path_to(std::size_t step, const std::vector<std::vector<std::size_t>>& suppliers, std::vector<int>& known) {
  if (known[step] < 0) {
    known[step] = 0;
    for (const std::size_t supplier : suppliers[step]) {
      known[step] = std::max(known[step], 1 + longest_path_to(supplier, suppliers, known));
    }
  }
  return known[step];
}

}  // namespace

Traffic::Traffic(const DescribedMachine& machine, const tutti_call_facts_t& call, const char* algorithm) {
  std::map<std::tuple<int, int, int, int>, LinkEnds> ends;
  std::size_t steps = 0;
  for (int rank = 0; rank < machine.ranks(); ++rank) {
    for (const Step& step : machine.steps(call, algorithm, rank)) {
      for (const tutti_operand_t& from : step.sources) {
        if (from.kind == TUTTI_OPERAND_LINK) ends[{from.index, rank, from.wire, from.tag}].receivers.push_back(steps);
      }
      for (const tutti_operand_t& to : step.destinations) {
        if (to.kind == TUTTI_OPERAND_LINK) ends[{rank, to.index, to.wire, to.tag}].senders.push_back(steps);
      }
      ++steps;
    }
  }

  const auto ranks = static_cast<std::size_t>(machine.ranks());
  loads.resize(2 * ranks);
  std::vector<int> incoming(ranks);
  std::vector<std::vector<std::size_t>> suppliers(steps);
  for (const auto& [key, link] : ends) {
    const auto [from, to, wire, tag] = key;
    const auto messages = static_cast<int>(link.senders.size());
    links.push_back({from, to, messages});
    loads[from][machine.link_class(from, to)] += messages;
    loads[ranks + to][machine.link_class(from, to)] += messages;
    most_incoming_links = std::max(most_incoming_links, ++incoming[to]);
    for (int message = 0; message < messages; ++message) {
      suppliers[link.receivers.at(message)].push_back(link.senders[message]);
    }
  }
  std::vector<int> known(steps, -1);
  for (std::size_t step = 0; step < steps; ++step) hops = std::max(hops, longest_path_to(step, suppliers, known));
}

}  // namespace tutti::test
