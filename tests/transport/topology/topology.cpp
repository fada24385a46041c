#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/transport/memory/fixture.hpp"
#include "tests/transport/topology/hwloc_xml.hpp"

namespace tutti::test {
namespace {

using transport::Place;
using transport::Topology;

std::vector<std::int32_t> shuffled(int count, unsigned seed) {
  std::vector<std::int32_t> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::shuffle(ranks.begin(), ranks.end(), std::mt19937{seed});
  return ranks;
}

int ring_steps_where(const Topology& topology, const std::function<bool(int, int)>& holds) {
  const std::int32_t* order = topology.view().order;
  int count = 0;
  for (int index = 0; index < topology.size(); ++index) {
    count += holds(order[index], order[(index + 1) % topology.size()]) ? 1 : 0;
  }
  return count;
}

template <typename Field>
int crossings(const Topology& topology, Field field) {
  return ring_steps_where(topology, [&](int a, int b) { return topology.place(a).*field != topology.place(b).*field; });
}

int steps_over(const Topology& topology, tutti_link_class carrier) {
  return ring_steps_where(topology, [&](int a, int b) { return topology.link_class(a, b) == carrier; });
}

std::vector<int> island_sizes(const Topology& topology) {
  const tutti_topology_t& view = topology.view();
  std::vector<int> sizes(view.island_count);
  for (int rank = 0; rank < view.rank_count; ++rank) ++sizes[view.island_of[rank]];
  return sizes;
}

/// Calls `inspect` for several orders of the ranks.
void for_shuffles(const std::string& xml, tutti_machine_description_t machine,
                  const std::function<void(const Topology&)>& inspect) {
  const ScratchFile file{xml};
  const std::string path = file.path();
  machine.hwloc_xml = path.c_str();
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    const auto placement = shuffled(machine.rank_count, seed);
    machine.placement = placement.data();
    inspect(*Topology::describe(machine, {}));
  }
}

}  // namespace

TEST_CASE("on two sockets, a ring crosses between them twice and enters each PCIe switch once, in any rank order") {
  for_shuffles(two_socket_xml(), {.rank_count = 8}, [](const Topology& topology) {
    CHECK(crossings(topology, &Place::package) == 2);
    CHECK(crossings(topology, &Place::pci_switch) == 4);
    CHECK(steps_over(topology, TUTTI_LINK_THROUGH_HOST) == 2);
    CHECK(island_sizes(topology) == std::vector{4, 4});
    CHECK(crossings(topology, &Place::nic) == 4);  // Each GPU has the NIC on its own switch.
  });
}

TEST_CASE("a ring takes every NVLink pair, even where pairs do not follow the PCIe tree") {
  for_shuffles(two_socket_xml([](int a, int b) { return (a ^ b) == 2; }), {.rank_count = 8},
               [](const Topology& topology) {
                 CHECK(steps_over(topology, TUTTI_LINK_NVLINK) == 4);
                 CHECK(steps_over(topology, TUTTI_LINK_PCIE) == 2);
                 CHECK(crossings(topology, &Place::package) == 2);
               });
}

TEST_CASE("on a cube mesh, a ring runs on NVLink alone") {
  const auto cube_mesh = [](int a, int b) { return a / 4 == b / 4 || (a ^ b) == 4; };
  for_shuffles(two_socket_xml(cube_mesh), {.rank_count = 8}, [](const Topology& topology) {
    CHECK(ring_steps_where(topology, [&](int a, int b) { return topology.peer_link(a, b) == TUTTI_LINK_NVLINK; }) == 8);
    CHECK(steps_over(topology, TUTTI_LINK_NVLINK) == 8);
    CHECK(island_sizes(topology) == std::vector{4, 4});
  });
}

TEST_CASE("a ring enters each machine, socket and shared GPU once") {
  for_shuffles(two_socket_xml(), {.rank_count = 48, .ranks_per_machine = 16}, [](const Topology& topology) {
    CHECK(steps_over(topology, TUTTI_LINK_RDMA) == 3);
    CHECK(steps_over(topology, TUTTI_LINK_THROUGH_HOST) == 3);
    CHECK(steps_over(topology, TUTTI_LINK_SAME_GPU) == 24);
  });
}

TEST_CASE("without NVSwitch, islands are as few and as even as the peer slots allow") {
  const auto sizes = [](int gpus, int link, std::uint32_t slots) {
    Settings settings;
    settings.peer_slots = slots;
    return island_sizes(
        *Topology::describe({.rank_count = gpus, .gpus_per_machine = gpus, .gpu_link = link}, settings));
  };
  CHECK(sizes(16, TUTTI_LINK_PCIE, 8) == std::vector{8, 8});
  CHECK(sizes(10, TUTTI_LINK_PCIE, 8) == std::vector{5, 5});
  CHECK(sizes(8, TUTTI_LINK_PCIE, 8) == std::vector{8});
  CHECK(sizes(12, TUTTI_LINK_PCIE, 4) == std::vector{4, 4, 4});
  CHECK(sizes(16, TUTTI_LINK_NVLINK, 8) == std::vector{16});
  CHECK(sizes(4, TUTTI_LINK_THROUGH_HOST, 8) == std::vector{4});
}

TEST_CASE("the budget does not cut an NVLink pair apart") {
  run_test_ranks(rank_per_gpu(10, "pairs", false), [](TestRank& self) {
    const TransportStack stack{self};
    CHECK(stack.context.topology->view().island_count == 2);
    CHECK(steps_over(*stack.context.topology, TUTTI_LINK_NVLINK) == 5);
  });
}

TEST_CASE("the view of any described machine is consistent with its links") {
  std::mt19937 random{1};
  const auto below = [&](int limit) { return static_cast<std::int32_t>(random() % limit); };
  for (unsigned round = 0; round < 300; ++round) {
    CAPTURE(round);
    const auto placement = shuffled(1 + below(30), round);
    const auto topology = Topology::describe({.rank_count = static_cast<std::int32_t>(placement.size()),
                                              .ranks_per_machine = below(20),
                                              .gpus_per_machine = below(14),
                                              .gpu_link = TUTTI_LINK_NVLINK + below(3),
                                              .gpus_per_group = below(6),
                                              .network_link = TUTTI_LINK_RDMA + below(2),
                                              .placement = placement.data()},
                                             {});
    const tutti_topology_t& view = topology->view();
    std::int32_t inner = 0;
    std::int32_t outer = 0;
    bool consistent = true;
    for (int a = 0; a < view.rank_count; ++a) {
      const std::int32_t* island = view.island_start + view.island_of[a];
      consistent = consistent && view.order[view.position[a]] == a && view.position[a] >= island[0] &&
                   view.position[a] < island[1];
      for (int b = 0; b < view.rank_count; ++b) {
        consistent = consistent && view.link_class(&view, a, b) == view.link_class(&view, b, a);
        outer = std::max(outer, view.link_class(&view, a, b));
        if (view.island_of[a] == view.island_of[b]) inner = std::max(inner, view.link_class(&view, a, b));
      }
    }
    CHECK(consistent);
    CHECK(view.inner_class == inner);
    CHECK(view.outer_class == outer);
    CHECK(crossings(*topology, &Place::machine) == (view.machine_count == 1 ? 0 : view.machine_count));
  }
}

TEST_CASE("16,384 ranks can be described, on many machines or on one") {
  const auto placement = shuffled(16384, 3);
  tutti_machine_description_t machine{.rank_count = 16384, .ranks_per_machine = 8, .gpus_per_machine = 8};
  machine.placement = placement.data();
  CHECK(steps_over(*Topology::describe(machine, {}), TUTTI_LINK_RDMA) == 2048);
  machine.ranks_per_machine = machine.gpus_per_machine = 16384;
  machine.gpu_link = TUTTI_LINK_PCIE;
  CHECK(Topology::describe(machine, {})->view().island_count == 2048);
}

TEST_CASE("the way of sharing a GPU follows from contexts and MPS, unless it is set") {
  const auto sharing = [](int other_process, bool mps, SharedGpu setting) {
    Settings settings;
    settings.shared_gpu = setting;
    const Place first{.on_gpu = true, .under_mps = mps};
    const Place second{.process = other_process, .on_gpu = true, .under_mps = mps};
    const Topology topology{{first, second, Place{.on_gpu = true, .gpu = {1}}, Place{}}, settings};
    CHECK(topology.sharing(2) == TUTTI_SHARING_NONE);
    CHECK(topology.ranks_on_gpu(1).size() == 2);
    CHECK(topology.ranks_on_gpu(3).empty());
    return topology.sharing(0);
  };
  CHECK(sharing(0, false, SharedGpu::kAuto) == TUTTI_SHARING_ONE_LAUNCH);
  CHECK(sharing(1, true, SharedGpu::kAuto) == TUTTI_SHARING_SEPARATE);
  CHECK(sharing(1, false, SharedGpu::kAuto) == TUTTI_SHARING_PHASES);
  CHECK(sharing(0, false, SharedGpu::kSeparate) == TUTTI_SHARING_SEPARATE);
  CHECK(sharing(1, true, SharedGpu::kPhases) == TUTTI_SHARING_PHASES);
}

TEST_CASE("a machine is crowded when its ranks have fewer CPUs among them than they are") {
  CHECK_FALSE(Topology{{Place{.cpus = 0b01}, Place{.cpus = 0b10}}, {}}.crowded(0));
  CHECK(Topology{{Place{.cpus = 0b01}, Place{.cpus = 0b01}}, {}}.crowded(0));
}

TEST_CASE("a link's speed is the slowest that any rank knows, and nominal if none does") {
  using transport::LinkSpeeds;
  CHECK(Topology{{Place{.speeds = {900, 0, 25}}, Place{.speeds = {300, 0, 0}}}, {}}.speeds() ==
        LinkSpeeds{300, 32, 25});
  CHECK(Topology::describe({.rank_count = 2}, {})->speeds() == LinkSpeeds{450, 32, 50});
  CHECK(Topology::describe({.rank_count = 2, .nvlink_speed = 900, .pcie_speed = 64, .network_speed = 100}, {})
            ->speeds() == LinkSpeeds{900, 64, 100});
}

TEST_CASE("TUTTI_TOPOLOGY_FILE stands for the machine that live ranks are on") {
  const ScratchFile file{two_socket_xml()};
  auto setups = rank_per_gpu(8, "pcie", false);
  const auto gpus = shuffled(8, 5);
  for (int rank = 0; rank < 8; ++rank) setups[rank].gpu = gpus[rank];
  setups[0].environment.emplace_back("TUTTI_TOPOLOGY_FILE", file.path());
  run_test_ranks(setups, [&](TestRank& self) {
    const TransportStack stack{self};
    const Topology& topology = *stack.context.topology;
    CHECK(topology.place(self.rank).numa_node == gpus[self.rank] / 4);
    CHECK(crossings(topology, &Place::package) == 2);
    CHECK(crossings(topology, &Place::pci_switch) == 4);
  });
}

TEST_CASE("a wrong topology file or description is refused by name") {
  const ScratchFile junk{"not XML"};
  const ScratchFile cut{two_socket_xml().substr(0, 900)};
  for (const std::string& path : {junk.path(), cut.path(), std::string{"/no/such/file.xml"}}) {
    Settings settings;
    settings.topology_file = path;
    const Error error = error_of([&] { static_cast<void>(Place::discover(nullptr, settings)); });
    CHECK(error.status() == TUTTI_ERROR_INVALID_ARGUMENT);
    CHECK(mentions(error, "TUTTI_TOPOLOGY_FILE"));
    CHECK(mentions(error, path));
  }
  const auto refuses = [](const tutti_machine_description_t& machine, std::string_view name) {
    return mentions(error_of([&] { static_cast<void>(Topology::describe(machine, {})); }), name);
  };
  const std::array<std::int32_t, 2> twice{1, 1};
  CHECK(refuses({.rank_count = 0}, "rank_count"));
  CHECK(refuses({.rank_count = 65537}, "rank_count"));
  CHECK(refuses({.rank_count = 2, .gpus_per_group = -1}, "gpus_per_group"));
  CHECK(refuses({.rank_count = 2, .gpu_link = TUTTI_LINK_TCP}, "gpu_link"));
  CHECK(refuses({.rank_count = 2, .network_link = TUTTI_LINK_PCIE}, "network_link"));
  CHECK(refuses({.rank_count = 2, .placement = twice.data()}, "placement[1]"));
  CHECK(refuses({.rank_count = 2, .nvlink_speed = -1}, "nvlink_speed"));
  CHECK(refuses({.rank_count = 2, .network_speed = std::nan("")}, "network_speed"));
}

}  // namespace tutti::test
