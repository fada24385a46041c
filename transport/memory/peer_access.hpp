#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>

#include "base/error.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

/// Decides whether a rank may share GPU memory with another, by topology, settings and budget. Not thread-safe.
class PeerAccess {
 public:
  /// `context` must outlive every call.
  explicit PeerAccess(const RankContext& context) : context_{context} {}

  /// Null if it may not. Otherwise this holds the peer slot, where one is needed.
  [[nodiscard]] std::shared_ptr<void> claim(std::int32_t peer);
  /// Notes that the driver would not share memory with `peer`.
  void refused(std::int32_t peer, const Error& reason);
  /// What carries a link to `peer` whose queues are on a GPU, or are not.
  [[nodiscard]] tutti_link_class carrier(std::int32_t peer, bool on_gpu) const;

 private:
  const RankContext& context_;
  std::set<std::int32_t> refused_;
  std::map<device::Uuid, std::weak_ptr<void>> outside_island_;
};

}  // namespace tutti::transport
