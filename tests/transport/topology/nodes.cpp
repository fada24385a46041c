// Nodes as they are built: several cards, NVSwitch, and memory that is not the CPUs'.
#include <algorithm>
#include <fstream>
#include <utility>

#include "tests/support/paths.hpp"
#include "tests/transport/memory/fixture.hpp"
#include "tests/transport/topology/hwloc_xml.hpp"
#include "transport/topology/port_choice.hpp"

namespace tutti::test {
namespace {

using transport::Hardware;
using transport::LinkSpeeds;
using transport::RdmaPort;
using Names = std::vector<std::string>;
using Variables = std::vector<std::pair<std::string, std::string>>;

std::string node_file(const char* name) { return executable_folder() + "/" + name + ".xml"; }

std::vector<RdmaPort> equal_ports(int count) {
  std::vector<RdmaPort> ports;
  ports.reserve(count);
  for (int card = 0; card < count; ++card) ports.push_back({fmt::format("mlx5_{}", card), 1, 400});
  return ports;
}

/// The last digit of each GPU's card.
std::string cards_of_gpus(const char* file, const std::vector<RdmaPort>& ports, std::string_view wanted = "") {
  const auto hardware = Hardware::from_xml(node_file(file), "the test's file");
  std::string cards;
  for (const Hardware::Gpu& gpu : hardware->gpus) {
    const auto choice = transport::choose_port(*hardware, ports, gpu.location, wanted, 0);
    cards += choice ? choice->port->device.back() : '-';
  }
  return cards;
}

Names names_of(const std::vector<transport::FallbackText>& fallbacks) {
  Names names;
  for (const transport::FallbackText& fallback : fallbacks) names.emplace_back(fallback.name);
  return names;
}

/// Runs a rank on each of `gpus` fake GPUs, all in one process.
void on_fake_node(int gpus, const char* link, const Variables& variables, const std::function<void(TestRank&)>& body) {
  auto setups = rank_per_gpu(gpus, link, false);
  setups.front().environment.insert(setups.front().environment.end(), variables.begin(), variables.end());
  run_test_ranks(setups, body);
}

}  // namespace

TEST_SUITE_BEGIN("nodes");

TEST_CASE("each GPU of a described node has the card beside it, and its socket's NUMA node") {
  for (const char* file : {"two_gpus_a_switch", "flat_pci", "gpu_numa_nodes"}) {
    const std::string path = node_file(file);
    CAPTURE(path);
    const auto topology =
        transport::Topology::describe({.rank_count = 16, .ranks_per_machine = 8, .hwloc_xml = path.c_str()}, {});
    for (int rank = 0; rank < 16; ++rank) {
      CHECK(topology->place(rank).nic == fmt::format("mlx5_{}:1", rank % 8));
      CHECK(topology->place(rank).numa_node == rank % 8 / 4);
    }
  }
}

TEST_CASE("GPU memory is no NUMA node for ranks, whether hwloc marks it or not") {
  std::ifstream file{node_file("gpu_numa_nodes")};
  std::string xml;
  std::getline(file, xml, '\0');
  for (const bool marked : {true, false}) {
    constexpr std::string_view kMark = R"(subtype="GPUMemory")";
    while (!marked && xml.find(kMark) != std::string::npos) xml.erase(xml.find(kMark), kMark.size());
    const auto hardware = Hardware::from_xml(ScratchFile{xml}.path(), "the test's file");
    REQUIRE(hardware->nodes.size() == 2);
    CHECK(hardware->nodes.back().number == 1);
    CHECK(hardware->gpus.back().location.numa_node == 1);
  }
}

TEST_CASE("a rank whose cgroup allows one socket sees the same machine as all others") {
  std::ifstream file{node_file("flat_pci")};
  std::string xml;
  std::getline(file, xml, '\0');
  constexpr std::string_view kBoth = R"(allowed_cpuset="0x3" allowed_nodeset="0x3")";
  xml.replace(xml.find(kBoth), kBoth.size(), R"(allowed_cpuset="0x2" allowed_nodeset="0x2")");
  const auto hardware = Hardware::from_xml(ScratchFile{xml}.path(), "the test's file");
  CHECK(hardware->nodes.size() == 2);
  CHECK(hardware->gpus.front().location.numa_node == 0);
  CHECK(hardware->gpus.back().location.package == 1);
}

TEST_CASE("GPUs take distinct cards in any order of the ports, and share the nearest when one is down") {
  auto ports = equal_ports(8);
  std::ranges::reverse(ports);
  CHECK(cards_of_gpus("two_gpus_a_switch", ports) == "01234567");
  CHECK(cards_of_gpus("flat_pci", ports) == "01234567");
  std::erase_if(ports, [](const RdmaPort& port) { return port.device == "mlx5_2"; });
  CHECK(cards_of_gpus("two_gpus_a_switch", ports) == "01334567");
  CHECK(cards_of_gpus("two_gpus_a_switch", {}) == "--------");
}

TEST_CASE("a card for storage or management is taken only if it is named") {
  auto ports = equal_ports(8);
  ports.at(0).ethernet = true;
  ports.at(4).gigabits = ports.at(5).gigabits = 100;
  CHECK(cards_of_gpus("two_gpus_a_switch", ports) == "11236767");
  CHECK(cards_of_gpus("two_gpus_a_switch", ports, "mlx5_0") == "00000000");
  CHECK(cards_of_gpus("two_gpus_a_switch", ports, "mlx5_4:1") == "44444444");
}

TEST_CASE("processes that each see one GPU take distinct cards, and say that their peers are hidden") {
  // The file knows the GPUs, but not where these two cards are.
  const ScratchFile file{two_socket_xml()};
  auto setups = rank_per_gpu(2, "nvswitch", true);
  for (RankSetup& setup : setups) {
    setup.environment.emplace_back("CUDA_VISIBLE_DEVICES", std::to_string(std::exchange(setup.gpu, 0)));
    setup.environment.emplace_back("TUTTI_TOPOLOGY_FILE", file.path());
  }
  run_test_ranks(setups, [](TestRank& self) {
    const auto place = transport::Place::discover(self.gpu.get(), self.settings, {{{"ib0", 1, 200}, {"ib1", 1, 200}}});
    CHECK(place.nic == fmt::format("ib{}:1", self.rank));
    CHECK(place.speeds.network == 25);
    const TransportStack stack{self};
    CHECK(names_of(stack.context.topology->fallbacks(self.rank)) == Names{"hidden_gpus"});
    CHECK(FAKE(fake_nvml_starts)() == 0);
  });
}

TEST_CASE("NVML tells NVSwitch from direct links, however many peers there are, and gives the speeds") {
  struct Node {
    int gpus;
    const char* link;
    const char* model;
    LinkSpeeds speeds;
    int islands;
  };
  for (const Node& node :
       {Node{2, "nvswitch", "ampere", {300, 32, 50}, 1}, Node{2, "nvswitch", "blackwell", {900, 64, 50}, 1},
        Node{10, "direct", "hopper", {450, 64, 50}, 2}}) {
    on_fake_node(node.gpus, node.link, {{"FAKE_NVML", node.model}}, [&](TestRank& self) {
      const TransportStack stack{self};
      const transport::Topology& topology = *stack.context.topology;
      CHECK(topology.place(self.rank).nvswitch == (node.link == std::string{"nvswitch"}));
      CHECK(topology.speeds() == node.speeds);
      CHECK(topology.view().island_count == node.islands);
      CHECK(topology.fallbacks(self.rank).empty());
      CHECK(FAKE(fake_nvml_starts)() == 1);
    });
  }
}

TEST_CASE("links that are down slow their own GPU, under any CUDA_VISIBLE_DEVICES, and all ranks price that") {
  auto setups = rank_per_gpu(2, "nvswitch", false);
  setups.back().environment.insert(setups.back().environment.end(),
                                   {{"CUDA_VISIBLE_DEVICES", "1,0"}, {"FAKE_NVLINKS_DOWN", "6"}});
  run_test_ranks(setups, [](TestRank& self) {
    const TransportStack stack{self};
    CHECK(stack.context.topology->place(0).speeds.nvlink == 450);
    CHECK(stack.context.topology->place(1).speeds.nvlink == 300);
    CHECK(stack.context.topology->speeds().nvlink == 300);
  });
}

TEST_CASE("without NVML, NVLink still carries links within the budget, and the fallback is named") {
  on_fake_node(10, "nvswitch", {{"FAKE_NVML", "none"}}, [](TestRank& self) {
    const TransportStack stack{self};
    const transport::Topology& topology = *stack.context.topology;
    CHECK(topology.view().island_count == 2);
    CHECK(topology.view().inner_class == TUTTI_LINK_NVLINK);
    CHECK(topology.speeds() == transport::kDefaultSpeeds);
    CHECK(names_of(topology.fallbacks(self.rank)) == Names{"no_nvml"});
  });
}

TEST_CASE("GPUs without peer access are named, unless the user turned it off") {
  for (const bool wanted : {true, false}) {
    on_fake_node(2, "none", {{"TUTTI_PEER_ACCESS", wanted ? "on" : "off"}}, [&](TestRank& self) {
      const TransportStack stack{self};
      CHECK(names_of(stack.context.topology->fallbacks(self.rank)) == (wanted ? Names{"no_peer_access"} : Names{}));
    });
  }
}

TEST_CASE("each obstacle to GPU-direct is named") {
  const ScratchFile file{two_socket_xml()};
  const auto expect_obstacle = [&](Variables variables, const char* card, const Names& expected) {
    variables.emplace_back("TUTTI_TOPOLOGY_FILE", file.path());
    on_fake_node(1, "pcie", variables, [&](TestRank& self) {
      const auto place = transport::Place::discover(self.gpu.get(), self.settings, {{{card, 1, 400}}});
      CHECK(names_of(place.fallbacks.list(true)) == expected);
      CHECK(place.gpu_direct == expected.empty());
      CHECK(place.fallbacks.list(false).empty());
    });
  };
  expect_obstacle({}, "mlx5_0", {});
  expect_obstacle({}, "mlx5_3", {"far_card"});
  expect_obstacle({{"TUTTI_GPU_DIRECT", "on"}}, "mlx5_3", {});
  expect_obstacle({{"FAKE_RDMA_ORDERING", "0"}}, "mlx5_0", {"unordered_writes"});
  expect_obstacle({{"FAKE_COHERENT_HOST", "1"}, {"TUTTI_GPU_DIRECT", "on"}}, "mlx5_0", {"unordered_writes"});
  expect_obstacle({{"FAKE_COHERENT_HOST", "1"}}, "mlx5_1", {});
  expect_obstacle({{"FAKE_GPU_RDMA", "0"}}, "mlx5_0", {"no_peer_memory"});
}

TEST_CASE("a card with no usable port is named, as is a TUTTI_NIC that fits none, but only between machines") {
  Settings settings;
  const transport::Place first = transport::Place::discover(nullptr, settings, {.has_cards = true});
  CHECK(transport::Place::discover(nullptr, settings, {}).fallbacks.list(true).empty());
  settings.nic = "mlx5_9";
  transport::Place second = transport::Place::discover(nullptr, settings, {equal_ports(1)});
  CHECK(second.nic == "mlx5_0:1");
  CHECK(transport::Topology{{first, second}, settings}.fallbacks(0).empty());
  second.machine = 1;
  const transport::Topology apart{{first, second}, settings};
  CHECK(names_of(apart.fallbacks(0)) == Names{"no_rdma_port"});
  CHECK(names_of(apart.fallbacks(1)) == Names{"unknown_nic"});
}

TEST_SUITE_END();

}  // namespace tutti::test
