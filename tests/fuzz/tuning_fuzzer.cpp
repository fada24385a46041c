// A tuning table is either refused as an invalid argument, or gives every candidate a positive, finite time.
#include <cmath>
#include <cstdlib>

#include "core/select/model.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tutti;
  static const Settings settings;
  static const core::Registry registry{settings};
  static const auto topology = transport::Topology::describe({sizeof(tutti_machine_description_t), 2}, settings);
  if (registry.modules().empty()) std::abort();
  try {
    const core::Model model{topology, registry.modules(), settings, 0, std::string(data, data + size)};
    for (const std::uint64_t count : {0U, 256U, 600U, 1U << 30U}) {
      const tutti_call_facts_t call{sizeof call, 0, "all_reduce", count, TUTTI_F32, 4, TUTTI_SUM};
      for (const core::Candidate& bid : model.bids(call, {}).candidates) {
        if (bid.declined == nullptr && (!std::isfinite(bid.microseconds) || bid.microseconds <= 0)) std::abort();
      }
    }
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_INVALID_ARGUMENT) throw;
  }
  return 0;
}
