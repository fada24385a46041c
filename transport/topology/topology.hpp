#pragma once

#include <tutti/inspect.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "transport/topology/gpu_layout.hpp"
#include "transport/topology/place.hpp"

namespace tutti::transport {

/// The arrays behind a tutti_topology_t, which says what each means.
struct TopologyTables {
  std::vector<std::int32_t> order, island_start{0}, machine_of;
  std::vector<std::int32_t> position, island_of;  ///< These follow from the others.

  /// Ends an island after the ranks that are in `order` so far.
  void close_island() { island_start.push_back(static_cast<std::int32_t>(order.size())); }
  /// Call it after the last island. It fills in the counts of ranks, islands and machines, and the pointers.
  void complete(tutti_topology_t& view);
};

/// All ranks' places, and what follows from them. Immutable, and the same on every rank.
class Topology {
 public:
  Topology(std::vector<Place> places, const Settings& settings);
  [[nodiscard]] static std::shared_ptr<const Topology> describe(const tutti_machine_description_t& machine,
                                                                const Settings& settings);
  Topology(Topology&&) = delete;
  ~Topology() = default;

  [[nodiscard]] const tutti_topology_t& view() const { return view_; }
  [[nodiscard]] std::int32_t size() const { return view().rank_count; }
  [[nodiscard]] const Place& place(std::int32_t rank) const { return places_[rank]; }
  [[nodiscard]] const std::vector<Place>& places() const { return places_; }
  [[nodiscard]] bool same_machine(std::int32_t a, std::int32_t b) const {
    return view_.machine_of[a] == view_.machine_of[b];
  }
  /// In constant time. A link to self is SAME_GPU or SHARED_MEMORY.
  [[nodiscard]] tutti_link_class link_class(std::int32_t from, std::int32_t to) const;
  /// What the hardware offers two ranks on different GPUs of a machine, whatever the budget: NVLINK, PCIE or
  /// THROUGH_HOST. link_class() differs from it between islands that the budget cut apart.
  [[nodiscard]] tutti_link_class peer_link(std::int32_t from, std::int32_t to) const;
  /// The peer slots of the rank's GPU that its own island does not need.
  [[nodiscard]] std::uint32_t spare_slots(std::int32_t rank) const;
  /// The ranks on the GPU of `rank`, itself included, in rising order; empty for a host rank.
  [[nodiscard]] std::span<const std::int32_t> ranks_on_gpu(std::int32_t rank) const;
  /// ONE_LAUNCH where all ranks on the GPU share a context; else SEPARATE under MPS; else PHASES. TUTTI_SHARED_GPU
  /// overrides it.
  [[nodiscard]] tutti_sharing_value sharing(std::int32_t rank) const;
  /// Whether all ranks share a process and a home, and so may reach each other's plain buffers.
  [[nodiscard]] bool one_address_space() const { return one_address_space_; }
  /// Whether any two of the GPUs can write each other's memory over PCIe.
  [[nodiscard]] bool has_pcie_peers() const { return has_pcie_peers_; }
  /// Whether the machine of `rank` has more ranks than cores.
  [[nodiscard]] bool crowded(std::int32_t rank) const { return machines_[view_.machine_of[rank]].crowded; }
  /// Of each kind of link, the slowest that any rank knows of; kDefaultSpeeds' where none does.
  [[nodiscard]] const LinkSpeeds& speeds() const { return speeds_; }
  /// Why `rank` is slower in this communicator than its hardware could be.
  [[nodiscard]] std::vector<FallbackText> fallbacks(std::int32_t rank) const {
    return places_[rank].fallbacks.list(view_.machine_count > 1);
  }

 private:
  using Ranks = std::vector<std::int32_t>;
  struct GpuUse {
    Ranks ranks;
    std::size_t index = 0;  // In its machine's layout.
    std::size_t group = 0;  // Likewise.
    tutti_sharing_value sharing = TUTTI_SHARING_NONE;
    tutti_link_class among_ranks = TUTTI_LINK_SAME_GPU;
  };
  struct Machine {
    GpuLayout layout;
    bool crowded;
  };

  void add_machine(const Ranks& ranks, const Settings& settings);
  void add_islands(const GpuLayout& layout, std::size_t first_gpu, Ranks hosts);
  void close_island(tutti_link_class inner);
  [[nodiscard]] tutti_sharing_value choose_sharing(const Ranks& ranks, const Settings& settings) const;
  [[nodiscard]] tutti_multicast_mode choose_multicast(Multicast setting) const;

  std::vector<Place> places_;
  std::vector<Machine> machines_;
  std::vector<GpuUse> gpus_;
  Ranks gpu_of_;  // -1 for a host rank.
  TopologyTables tables_;
  tutti_topology_t view_{};
  bool one_address_space_ = true;
  bool has_pcie_peers_ = false;
  LinkSpeeds speeds_;
};

}  // namespace tutti::transport
