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

int longest_path_to(std::size_t step, const std::vector<Step>& steps,
                    const std::vector<std::vector<std::size_t>>& suppliers, std::vector<int>& known) {
  if (known[step] < 0) {
    known[step] = steps[step].continues_rounds ? longest_path_to(step - 1, steps, suppliers, known) : 0;
    for (const std::size_t supplier : suppliers[step]) {
      known[step] = std::max(known[step], 1 + longest_path_to(supplier, steps, suppliers, known));
    }
  }
  return known[step];
}

}  // namespace

Traffic::Traffic(const DescribedMachine& machine, const tutti_call_facts_t& call, const char* algorithm) {
  std::map<std::tuple<int, int, int, int>, LinkEnds> ends;
  std::vector<Step> steps;
  for (int rank = 0; rank < machine.ranks(); ++rank) {
    for (const Step& step : machine.steps(call, algorithm, rank)) {
      for (const tutti_operand_t& from : step.sources) {
        if (from.kind == TUTTI_OPERAND_LINK)
          ends[{from.index, rank, from.wire, from.tag}].receivers.push_back(steps.size());
      }
      for (const tutti_operand_t& to : step.destinations) {
        if (to.kind == TUTTI_OPERAND_LINK) ends[{rank, to.index, to.wire, to.tag}].senders.push_back(steps.size());
      }
      steps.push_back(step);
    }
  }

  const auto ranks = static_cast<std::size_t>(machine.ranks());
  loads.resize(2 * ranks);
  std::vector<int> incoming(ranks);
  std::vector<std::vector<std::size_t>> suppliers(steps.size());
  std::vector<int> message_counts(2 * ranks);
  for (const auto& [key, link] : ends) {
    const auto [from, to, wire, tag] = key;
    const auto messages = static_cast<int>(link.senders.size());
    links.push_back({from, to, messages});
    for (const std::size_t sender : link.senders) {
      loads[from][machine.link_class(from, to)] += steps[sender].run;
      loads[ranks + to][machine.link_class(from, to)] += steps[sender].run;
    }
    most_messages = std::max({most_messages, message_counts[from] += messages, message_counts[ranks + to] += messages});
    most_incoming_links = std::max(most_incoming_links, ++incoming[to]);
    for (int message = 0; message < messages; ++message) {
      suppliers[link.receivers.at(message)].push_back(link.senders[message]);
    }
  }
  std::vector<int> known(steps.size(), -1);
  for (std::size_t step = 0; step < steps.size(); ++step)
    hops = std::max(hops, longest_path_to(step, steps, suppliers, known));
}

}  // namespace tutti::test
