#include "bindings/nccl/ids.hpp"

#include <bit>
#include <set>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/process.hpp"
#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {
namespace {

struct OwnId {
  std::string address;
  unsigned generation = 0;  ///< A fork is one way to broadcast an id.
  std::set<int> used_by;
};

/// Needs process_mutex(). Never destroyed, since exit handlers may create communicators.
auto& own_ids() {
  static auto* const ids = new std::map<decltype(ncclUniqueId::bytes), OwnId>;
  return *ids;
}

}  // namespace

ncclUniqueId open_rendezvous() {
  const Settings settings{nullptr};
  std::vector<tutti_param_t> storage;
  const tutti_comm_config_t config = settings.config(storage);
  tutti_id_t made{};
  check(tutti_id_create_with(&config, &made));
  return std::bit_cast<ncclUniqueId>(made);
}

void remember_own_id(const ncclUniqueId& id, const char* address) {
  const std::lock_guard lock{process_mutex()};
  own_ids()[id.bytes] = {address, fork_generation(), {}};
}

Destination destination_of(const ncclUniqueId& id, int rank) {
  std::unique_lock lock{process_mutex()};
  const auto own = own_ids().find(id.bytes);
  if (own == own_ids().end() || own->second.generation != fork_generation()) return {id, {}};
  const bool unused = own->second.used_by.insert(rank).second;
  std::string address = own->second.address;
  lock.unlock();
  return {unused ? id : open_rendezvous(), std::move(address)};
}

}  // namespace tutti::nccl
