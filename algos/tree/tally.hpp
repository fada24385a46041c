#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "algos/common/cost.hpp"
#include "algos/tree/spanning_tree.hpp"

namespace tutti::algos::tree {

/// Adds up what each rank sends and receives, link by link, to find the busiest.
class Tally {
 public:
  explicit Tally(const tutti_topology_t& topology)
      : topology_{&topology}, loads_(static_cast<std::size_t>(topology.rank_count)) {}

  void add_link(int from, int to, int messages) {
    const int kind = link_class(*topology_, from, to);
    Load& sender = loads_[static_cast<std::size_t>(from)];
    Load& receiver = loads_[static_cast<std::size_t>(to)];
    sender.sent.add(kind, messages);
    sender.sent_in_all += messages;
    receiver.received.add(kind, messages);
    receiver.received_in_all += messages;
    ++receiver.incoming_links;
  }

  [[nodiscard]] Cost cost(int parts, const PerClass& hops, double message_bytes) const {
    Cost cost{.parts = parts, .hops = hops};
    PerClass messages;
    for (const Load& load : loads_) {
      cost.links = std::max(cost.links, load.incoming_links);
      cost.messages = std::max({cost.messages, load.sent_in_all, load.received_in_all});
      messages.keep_max(load.sent);
      messages.keep_max(load.received);
    }
    cost.bytes = messages * message_bytes;
    return cost;
  }

 private:
  struct Load {
    PerClass sent;
    PerClass received;
    int sent_in_all = 0;
    int received_in_all = 0;
    int incoming_links = 0;
  };

  const tutti_topology_t* topology_;
  std::vector<Load> loads_;
};

/// The most links of each class between the root and any rank.
[[nodiscard]] inline PerClass depth(const tutti_topology_t& topology, const SpanningTree& tree) {
  std::vector<PerClass> below(static_cast<std::size_t>(topology.rank_count));
  PerClass path;
  for (const int rank : tree.bottom_up()) {
    const int parent = tree.parent(rank);
    PerClass& above = below[static_cast<std::size_t>(parent)];
    above.keep_max(below[static_cast<std::size_t>(rank)] + PerClass{link_class(topology, rank, parent), 1});
    path.keep_max(above);
  }
  return path;
}

}  // namespace tutti::algos::tree
