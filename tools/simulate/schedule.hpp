#pragma once

#include <tutti/inspect.h>

#include <cstddef>
#include <vector>

namespace tutti::tools::simulation {

/// All ranks' plans for a call, with each link named by a number and with nothing about which data moves.
struct Schedule {
  struct Link {
    std::size_t writer;
    std::size_t reader;
    int link_class;
    std::size_t connection;  ///< Numbers the ordered pairs of ranks.
    std::size_t messages;    ///< For one tile.
  };
  struct Step {
    std::vector<std::size_t> reads;
    std::vector<std::size_t> writes;
    std::size_t operands;  ///< Links and memory together.
    std::size_t blocks;    ///< Whose tiles make one message.
  };
  using Channel = std::vector<Step>;

  std::vector<std::vector<Channel>> ranks;
  std::vector<Link> links;
  std::size_t connections = 0;
  bool has_runs = false;
  std::size_t messages = 0;  ///< Of all links, for one tile.
};

/// With `fold`, and if each machine does what the one before it does, the schedule has only the first machine's ranks.
/// A link to another machine then leads to the rank in the same place of the first, over the network all the same.
[[nodiscard]] Schedule read_schedule(const tutti_model_t* model, const tutti_call_facts_t& call, const char* algorithm,
                                     bool fold);

}  // namespace tutti::tools::simulation
