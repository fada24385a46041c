#include "transport/topology/gpu_layout.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

namespace tutti::transport {

GpuLayout::GpuLayout(std::vector<std::vector<const Place*>> gpus) : gpus_{std::move(gpus)} {
  match_peers();
  GpuList ring(gpus_.size());
  std::iota(ring.begin(), ring.end(), 0);
  const auto locality = [this](std::size_t gpu) {
    const Place& at = place(gpu);
    return std::tie(at.group, at.package, at.numa_node, at.pci_switch, at.pci_address, at.gpu);
  };
  std::ranges::sort(ring, {}, locality);
  if (!links_.empty()) shorten(ring);

  GpuList clique;
  for (const std::size_t gpu : ring) {
    // Without lists, peer access is transitive, so one member speaks for all.
    const auto end = links_.empty() && !clique.empty() ? clique.begin() + 1 : clique.end();
    if (std::any_of(clique.begin(), end, [&](std::size_t m) { return link(m, gpu) == TUTTI_LINK_THROUGH_HOST; })) {
      split_by_budget(clique);
      clique.clear();
    }
    clique.push_back(gpu);
  }
  split_by_budget(clique);
}

// Processes number GPUs differently and may see only some, so a pair counts only if every rank on both lists the other.
void GpuLayout::match_peers() {
  const std::size_t count = gpus_.size();
  if (std::ranges::all_of(gpus_, [](const auto& ranks) { return ranks.front()->peers.empty(); })) return;
  std::map<device::Uuid, std::size_t> by_uuid;
  for (std::size_t gpu = 0; gpu < count; ++gpu) by_uuid[place(gpu).gpu] = gpu;
  links_.assign(count * count, TUTTI_LINK_NVLINK);
  std::vector<std::uint8_t> seen;
  for (std::size_t a = 0; a < count; ++a) {
    for (const Place* rank : gpus_[a]) {
      seen.assign(count, TUTTI_LINK_THROUGH_HOST);
      for (const PeerGpu& peer : rank->peers) {
        const auto found = by_uuid.find(peer.gpu);
        if (found != by_uuid.end()) seen[found->second] = static_cast<std::uint8_t>(peer.link);
      }
      for (std::size_t b = 0; b < count; ++b) {
        links_[(a * count) + b] = links_[(b * count) + a] = std::max(links_[(a * count) + b], seen[b]);
      }
    }
  }
  for (std::size_t a = 0; a < count; ++a) {
    std::size_t peers = 0;
    for (std::size_t b = 0; b < count; ++b) peers += a != b && link(a, b) != TUTTI_LINK_THROUGH_HOST ? 1 : 0;
    affords_.push_back(peers < slots(a));
  }
}

tutti_link_class GpuLayout::link(std::size_t a, std::size_t b) const {
  if (slots(a) == 0 || slots(b) == 0) return TUTTI_LINK_THROUGH_HOST;
  if (!links_.empty()) return static_cast<tutti_link_class>(links_[(a * gpus_.size()) + b]);
  const bool grouped = place(a).group >= 0 && place(a).group == place(b).group;
  return grouped ? static_cast<tutti_link_class>(place(a).group_link) : TUTTI_LINK_THROUGH_HOST;
}

bool GpuLayout::has_pcie_peers() const {
  if (links_.empty())
    return std::ranges::any_of(groups_, [this](const GpuList& group) { return slowest(group) == TUTTI_LINK_PCIE; });
  for (std::size_t a = 0; a < gpus_.size(); ++a) {
    for (std::size_t b = a + 1; b < gpus_.size(); ++b) {
      if (link(a, b) == TUTTI_LINK_PCIE) return true;
    }
  }
  return false;
}

tutti_link_class GpuLayout::slowest(const GpuList& group) const {
  tutti_link_class slowest = TUTTI_LINK_SAME_GPU;
  for (std::size_t i = 1; i < group.size(); ++i) {
    for (std::size_t j = links_.empty() ? i - 1 : 0; j < i; ++j) slowest = std::max(slowest, link(group[i], group[j]));
  }
  return slowest;
}

std::uint32_t GpuLayout::slots(std::size_t gpu) const {
  if (!place(gpu).peer_access) return 0;
  return place(gpu).nvswitch ? std::numeric_limits<std::uint32_t>::max() : place(gpu).peer_slots;
}

// Each kind of crossing outweighs any number of the next.
std::int64_t GpuLayout::cost(std::size_t a, std::size_t b) const {
  const Place& from = place(a);
  const Place& to = place(b);
  const tutti_link_class carrier = link(a, b);
  std::int64_t total = 0;
  for (const bool crosses :
       {carrier == TUTTI_LINK_THROUGH_HOST, carrier != TUTTI_LINK_NVLINK, from.package != to.package,
        from.numa_node != to.numa_node, from.pci_switch != to.pci_switch}) {
    total = (total * 1024) + (crosses ? 1 : 0);
  }
  return total;
}

// Nearest neighbour, then reversals while one helps. The ring is opened at its costliest link.
void GpuLayout::shorten(GpuList& ring) const {
  const std::size_t count = ring.size();
  const auto at = [&](std::size_t index) { return ring.begin() + static_cast<std::ptrdiff_t>(index); };
  for (std::size_t i = 1; i < count; ++i) {
    const auto nearest =
        std::ranges::min_element(at(i), ring.end(), {}, [&](auto gpu) { return cost(ring[i - 1], gpu); });
    std::rotate(at(i), nearest, nearest + 1);
  }
  for (bool improved = true; improved;) {
    improved = false;
    for (std::size_t first = 1; first < count; ++first) {
      for (std::size_t last = first + 1; last < count; ++last) {
        const std::size_t before = ring[first - 1];
        const std::size_t after = ring[(last + 1) % count];
        if (cost(before, ring[last]) + cost(ring[first], after) < cost(before, ring[first]) + cost(ring[last], after)) {
          std::reverse(at(first), at(last + 1));
          improved = true;
        }
      }
    }
  }
  const auto entry = [&](std::size_t index) { return cost(ring[(index + count - 1) % count], ring[index]); };
  std::size_t start = 0;
  for (std::size_t i = 1; i < count; ++i) {
    if (entry(i) > entry(start)) start = i;
  }
  std::rotate(ring.begin(), at(start), ring.end());
}

// Makes as few groups as the budget allows. It cuts at costly links, and otherwise evenly.
void GpuLayout::split_by_budget(const GpuList& clique) {
  std::size_t limit = clique.size();
  for (const std::size_t gpu : clique) limit = std::min<std::size_t>(limit, std::max(slots(gpu), 1U));
  for (std::size_t start = 0; start < clique.size();) {
    const std::size_t left = clique.size() - start;
    const std::size_t pieces = (left + limit - 1) / limit;
    std::size_t length = left;
    if (pieces > 1) {
      const auto merit = [&](std::size_t n) {
        const auto unevenness = std::abs(static_cast<std::int64_t>(n * pieces) - static_cast<std::int64_t>(left));
        return std::pair{cost(clique[start + n - 1], clique[start + n]), -unevenness};
      };
      length = limit;
      for (std::size_t n = left - ((pieces - 1) * limit); n < limit; ++n) {
        if (merit(n) > merit(length)) length = n;
      }
    }
    const auto first = clique.begin() + static_cast<std::ptrdiff_t>(start);
    groups_.emplace_back(first, first + static_cast<std::ptrdiff_t>(length));
    start += length;
  }
}

}  // namespace tutti::transport
