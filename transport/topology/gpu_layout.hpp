#pragma once

#include <cstdint>
#include <vector>

#include "transport/topology/place.hpp"

namespace tutti::transport {

/// One machine's GPUs: what joins them, their order in a ring, and the peer-access groups that this order is cut into.
class GpuLayout {
 public:
  /// A GPU is given as the places of the ranks on it, which must outlive this.
  explicit GpuLayout(std::vector<std::vector<const Place*>> gpus);

  /// NVLINK, PCIE or THROUGH_HOST, between two different GPUs.
  [[nodiscard]] tutti_link_class link(std::size_t a, std::size_t b) const;
  [[nodiscard]] bool has_pcie_peers() const;
  /// In ring order. All GPUs of a group reach each other, within their budget.
  [[nodiscard]] const std::vector<std::vector<std::size_t>>& groups() const { return groups_; }
  /// The slowest link among the GPUs of `group`; SAME_GPU if it has only one.
  [[nodiscard]] tutti_link_class slowest(const std::vector<std::size_t>& group) const;
  /// Whether `gpu` is known to have a slot for each of its peers, in its group or not.
  [[nodiscard]] bool affords_all_peers(std::size_t gpu) const { return !affords_.empty() && affords_[gpu]; }
  /// Peer connections that `gpu` may have.
  [[nodiscard]] std::uint32_t slots(std::size_t gpu) const;

 private:
  using GpuList = std::vector<std::size_t>;

  [[nodiscard]] const Place& place(std::size_t gpu) const { return *gpus_[gpu].front(); }
  void match_peers();
  [[nodiscard]] std::int64_t cost(std::size_t a, std::size_t b) const;
  void shorten(GpuList& ring) const;
  void split_by_budget(const GpuList& clique);

  std::vector<std::vector<const Place*>> gpus_;
  std::vector<std::uint8_t> links_;  // A matrix; empty where no place lists peers.
  std::vector<bool> affords_;        // Likewise empty.
  std::vector<GpuList> groups_;
};

}  // namespace tutti::transport
