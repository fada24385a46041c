// The search for RDMA ports, on made-up cards with their folders of sysfs.
#include "transport/topology/rdma_ports.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <vector>

namespace tutti::test {
namespace {

namespace fs = std::filesystem;

struct FakeCard {
  std::string name;
  std::string pci_function;
  std::string rate;
  std::uint8_t link_layer = IBV_LINK_LAYER_INFINIBAND;
  std::vector<ibv_port_state> ports{IBV_PORT_ACTIVE};
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  std::string product_data;
  bool opens = true;
};

/// Stands in for libibverbs while it lives.
class FakeVerbs {
 public:
  explicit FakeVerbs(const std::vector<FakeCard>& cards) {
    REQUIRE(mkdtemp(root_.data()) != nullptr);
    for (const FakeCard& card : cards) add(card);
    current = this;
  }
  FakeVerbs(FakeVerbs&&) = delete;
  ~FakeVerbs() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  /// Each port's name, gigabits and link layer.
  std::vector<std::string> ports() {
    const transport::Verbs verbs{
        .get_device_list =
            [](int* count) { return *count = static_cast<int>(current->list_.size()), current->list_.data(); },
        .free_device_list = [](ibv_device** /*devices*/) {},
        .open_device = [](ibv_device* device) -> ibv_context* {
          Entry& entry = entry_of(device);
          current->open_ += entry.card.opens ? 1 : 0;
          return entry.card.opens ? &entry.context : nullptr;
        },
        .close_device = [](ibv_context* /*context*/) { return --current->open_, 0; },
        .query_device =
            [](ibv_context* context, ibv_device_attr* facts) {
              facts->phys_port_cnt = static_cast<std::uint8_t>(entry_of(context->device).card.ports.size());
              return 0;
            },
        .query_port =
            [](ibv_context* context, std::uint8_t number, ibv_port_attr* facts) {
              const FakeCard& card = entry_of(context->device).card;
              facts->state = card.ports.at(number - 1);
              facts->link_layer = card.link_layer;
              return 0;
            }};
    std::vector<std::string> texts;
    for (const transport::RdmaPort& port : transport::usable_ports(verbs))
      texts.push_back(fmt::format("{} {}{}", port.name(), port.gigabits, port.ethernet ? " RoCE" : ""));
    CHECK(open_ == 0);
    return texts;
  }

 private:
  struct Entry {
    FakeCard card;
    ibv_device device{.node_type = IBV_NODE_CA};
    ibv_context context{};
  };

  static Entry& entry_of(const ibv_device* device) {
    return *std::ranges::find(current->entries_, device, [](const Entry& entry) { return &entry.device; });
  }

  void add(const FakeCard& card) {
    const fs::path function = fs::path{root_} / card.pci_function;
    const fs::path folder = function / "infiniband" / card.name;
    for (std::size_t number = 1; number <= card.ports.size(); ++number) {
      const fs::path port = folder / "ports" / std::to_string(number);
      fs::create_directories(port);
      std::ofstream{port / "rate"} << card.rate << '\n';
    }
    fs::create_directory_symlink(function, folder / "device");
    if (!card.product_data.empty()) std::ofstream{function / "vpd"} << card.product_data;
    Entry& entry = entries_.emplace_back(Entry{card});
    card.name.copy(std::data(entry.device.name), sizeof entry.device.name - 1);
    folder.string().copy(std::data(entry.device.ibdev_path), sizeof entry.device.ibdev_path - 1);
    entry.device.transport_type = card.transport;
    entry.context.device = &entry.device;
    list_.push_back(&entry.device);
  }

  static inline FakeVerbs* current = nullptr;
  std::string root_ = fs::temp_directory_path() / "tutti-sysfs-XXXXXX";
  std::list<Entry> entries_;
  std::vector<ibv_device*> list_;
  int open_ = 0;
};

}  // namespace

TEST_SUITE_BEGIN("nodes");

TEST_CASE("only active ports of cards that UCX drives and the process may open are used, at the kernel's rate") {
  FakeVerbs verbs{{
      {"mlx5_0", "0000:18:00.0", "800 Gb/sec (4X XDR)"},
      {"smi0", "0000:19:00.0", "200 Gb/sec (1X XDR)"},
      {"mlx4_0", "0000:1a:00.0", "2.5 Gb/sec (1X SDR)", IBV_LINK_LAYER_ETHERNET, {IBV_PORT_INIT, IBV_PORT_ACTIVE}},
      {.name = "irdma0", .pci_function = "0000:1b:00.0", .transport = IBV_TRANSPORT_IWARP},
      {.name = "mlx5_1", .pci_function = "0000:1c:00.0", .opens = false},
      {"rdmap79s0", "0000:4f:00.0", "100 Gb/sec (4X EDR)", IBV_LINK_LAYER_UNSPECIFIED},
  }};
  CHECK(verbs.ports() == std::vector<std::string>{"mlx5_0:1 800", "mlx4_0:2 2.5 RoCE", "rdmap79s0:1 100"});
}

TEST_CASE("the ports that manage a Blackwell board's NVSwitches are not taken for a network") {
  using namespace std::string_literals;
  FakeVerbs verbs{{
      {.name = "mlx5_0", .pci_function = "0000:05:00.0", .rate = "100 Gb/sec (2X HDR)"},
      {.name = "mlx5_1",
       .pci_function = "0000:05:00.1",
       .rate = "100 Gb/sec (2X HDR)",
       .product_data = "\x82\0MLX:SMDL=SW_MNG:"s},
      {.name = "mlx5_2",
       .pci_function = "0000:06:00.0",
       .rate = "100 Gb/sec (4X EDR)",
       .product_data = "MLX:MODL=CX755A"},
  }};
  CHECK(verbs.ports() == std::vector<std::string>{"mlx5_2:1 100"});
}

TEST_SUITE_END();

}  // namespace tutti::test
