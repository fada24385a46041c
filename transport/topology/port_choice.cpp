#include "transport/topology/port_choice.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

namespace tutti::transport {
namespace {

struct PortOffer {
  const RdmaPort* port;
  Location location;
  std::span<const std::uint64_t> bridges;
  int users = 0;
};

/// Nodes also have cards for storage and management. Those are slower, or fewer and of another link layer, and a rank
/// that took one might not reach the other ranks' ports.
void keep_main_network(std::vector<PortOffer>& offers) {
  double ethernet_lead = 0;
  for (const PortOffer& offer : offers)
    ethernet_lead += offer.port->ethernet ? offer.port->gigabits : -offer.port->gigabits;
  const auto is_other_kind = [&](const PortOffer& offer) { return offer.port->ethernet != (ethernet_lead > 0); };
  if (!std::ranges::all_of(offers, is_other_kind)) std::erase_if(offers, is_other_kind);
  double fastest = 0;
  for (const PortOffer& offer : offers) fastest = std::max(fastest, offer.port->gigabits);
  std::erase_if(offers, [&](const PortOffer& offer) { return offer.port->gigabits < fastest / 2; });
}

/// Of the nearest ports, the one with the most bandwidth to give, and then the one that shares the most PCI bridges.
PortOffer& take_port(std::vector<PortOffer>& offers, const Location& location, std::span<const std::uint64_t> bridges) {
  PortOffer& best = *std::ranges::min_element(offers, {}, [&](const PortOffer& offer) {
    const auto shared_bridges = std::ranges::mismatch(bridges, offer.bridges).in1 - bridges.begin();
    return std::tuple{distance(location, offer.location), -offer.port->gigabits / (offer.users + 1), offer.users,
                      -shared_bridges, offer.location.pci_address};
  });
  ++best.users;
  return best;
}

}  // namespace

std::optional<PortChoice> choose_port(const Hardware& hardware, std::span<const RdmaPort> ports,
                                      const Location& location, std::string_view wanted, std::size_t spread) {
  if (ports.empty()) return std::nullopt;
  const bool named = std::ranges::any_of(ports, [&](const RdmaPort& port) { return port.is_called(wanted); });
  std::vector<PortOffer> offers;
  for (const RdmaPort& port : ports) {
    if (named && !port.is_called(wanted)) continue;
    const auto nic = std::ranges::find(hardware.nics, port.device, &Hardware::Nic::name);
    offers.push_back(nic == hardware.nics.end() ? PortOffer{&port} : PortOffer{&port, nic->location, nic->bridges});
  }
  keep_main_network(offers);

  const auto choice = [&](const PortOffer& offer) {
    return PortChoice{offer.port, distance(location, offer.location)};
  };
  for (const Hardware::Gpu& gpu : hardware.gpus) {
    const PortOffer& offer = take_port(offers, gpu.location, gpu.bridges);
    if (gpu.location.pci_address == location.pci_address) return choice(offer);
  }
  for (PortOffer& offer : offers) offer.users = 0;
  for (std::size_t turn = 0; turn < spread; ++turn) take_port(offers, location, {});
  return choice(take_port(offers, location, {}));
}

}  // namespace tutti::transport
