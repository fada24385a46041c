#include "core/peer_budget.hpp"

#include <algorithm>

#include "tests/transport/memory/fixture.hpp"

namespace tutti::test {
namespace {

using transport::LinkEnd;

int count_carried(const std::vector<LinkEnd>& ends, tutti_link_class carrier) {
  return static_cast<int>(std::count_if(ends.begin(), ends.end(), [&](const auto& e) { return e.carrier == carrier; }));
}

std::vector<int> peers_at(const TestRank& self, std::initializer_list<int> distances) {
  std::vector<int> peers;
  for (const int distance : distances) {
    peers.push_back((self.rank + distance) % self.size);
    peers.push_back((self.rank + self.size - distance) % self.size);
  }
  return peers;
}

}  // namespace

TEST_CASE("the budget shares a pair's slot, holds both GPUs to the limit, and keeps a refusal") {
  Settings settings;
  settings.peer_slots = 2;
  transport::PeerGrants& budget = core::peer_budget(settings);
  const auto gpu = [](std::uint8_t number) { return device::Uuid{number}; };
  auto first = budget.acquire(gpu(0), gpu(1));
  auto second = budget.acquire(gpu(2), gpu(0));
  auto first_again = budget.acquire(gpu(1), gpu(0));
  CHECK((first != nullptr && second != nullptr && first_again != nullptr));
  first.reset();
  CHECK(budget.acquire(gpu(0), gpu(3)) == nullptr);
  CHECK(budget.acquire(gpu(3), gpu(0)) == nullptr);
  first_again.reset();
  CHECK(budget.acquire(gpu(3), gpu(0)) != nullptr);
  budget.refused(gpu(0), gpu(3));
  CHECK(budget.acquire(gpu(3), gpu(0)) == nullptr);
  CHECK(core::peer_use(gpu(0)).connected == std::vector{gpu(2)});
  CHECK(core::peer_use(gpu(0)).refused == std::vector{gpu(3)});
}

TEST_CASE("16 GPUs stay within 8 slots over several communicators, islands first, and destroy returns them (nccl#51)") {
  for (const bool processes : {false, true}) {
    const ScratchFile slots{""};
    auto setups = rank_per_gpu(16, "pcie", processes);
    for (RankSetup& setup : setups) setup.environment.emplace_back("FAKE_SLOT_FILE", slots.path());
    run_test_ranks(setups, [](TestRank& self) {
      const auto slots_used = [&] { return FAKE(fake_peer_slots_used)(self.rank); };
      {
        const TransportStack first{self};
        const tutti_topology_t& view = first.context.topology->view();
        CHECK(view.island_count == 2);
        CHECK(view.island_of[self.rank] == self.rank / 8);
        // Links between the islands come first, and would like every slot.
        std::vector<int> far;
        std::vector<int> near;
        for (const int peer : first.everyone()) {
          if (peer != self.rank) (peer / 8 == self.rank / 8 ? near : far).push_back(peer);
        }
        CHECK(count_carried(first.exchange({self.rank ^ 8}, 1), TUTTI_LINK_PCIE) == 2);
        CHECK(count_carried(first.exchange(far), TUTTI_LINK_PCIE) == 2);
        CHECK(count_carried(first.exchange(near), TUTTI_LINK_PCIE) == 14);
        const TransportStack second{self};
        CHECK(count_carried(second.exchange({self.rank ^ 9}, 1), TUTTI_LINK_THROUGH_HOST) == 2);
        CHECK(count_carried(second.exchange(second.everyone()), TUTTI_LINK_PCIE) == 16);
        CHECK(slots_used() == 8);
        CHECK(core::peer_use(self.gpu->uuid()).connected.size() == 8);
        CHECK(FAKE(fake_peer_refusals)() == 0);
        self.barrier();
      }
      self.barrier();
      CHECK(slots_used() == 0);
      CHECK(core::peer_use(self.gpu->uuid()).connected.empty());
      self.barrier();
      const TransportStack third{self};
      CHECK(count_carried(third.exchange({self.rank ^ 9}), TUTTI_LINK_PCIE) == 2);
    });
  }
}

TEST_CASE("slots held by another library move only the refused links to host memory (nccl#51)") {
  for (const bool processes : {false, true}) {
    const ScratchFile slots{""};
    auto setups = rank_per_gpu(6, "pcie", processes);
    for (RankSetup& setup : setups) setup.environment.emplace_back("FAKE_SLOT_FILE", slots.path());
    run_test_ranks(setups, [](TestRank& self) {
      FAKE(fake_hold_peer_slots)(0, 6);
      const TransportStack stack{self};
      CHECK(count_carried(stack.exchange(peers_at(self, {1})), TUTTI_LINK_PCIE) == 4);
      for (const std::uint32_t name : {0, 1}) {
        const int refusals = FAKE(fake_peer_refusals)();
        self.barrier();
        for (const LinkEnd& end : stack.exchange(peers_at(self, {2}), name)) {
          CHECK(end.carrier == (end.peer == 0 || self.rank == 0 ? TUTTI_LINK_THROUGH_HOST : TUTTI_LINK_PCIE));
        }
        if (name == 1) CHECK(FAKE(fake_peer_refusals)() == refusals);  // The driver is not asked again.
      }
      CHECK(count_carried(stack.exchange(peers_at(self, {1}), 2), TUTTI_LINK_PCIE) == 4);
      CHECK(core::peer_use(self.gpu->uuid()).connected.size() == (self.rank == 0 ? 2 : 4 - (self.rank + 1) % 2));
      CHECK(device::Gpu::current_ordinal(self.settings) == -1);
      self.barrier();
    });
  }
}

TEST_CASE("behind NVSwitch, 16 GPUs are one island with no budget") {
  run_test_ranks(rank_per_gpu(16, "nvswitch", false), [](TestRank& self) {
    const TransportStack stack{self};
    CHECK(stack.context.topology->view().island_count == 1);
    CHECK(count_carried(stack.exchange(stack.everyone()), TUTTI_LINK_NVLINK) == 30);
  });
}

TEST_CASE("GPUs are matched by UUID when each process sees other ones, or none (tensorpipe#412)") {
  auto setups = rank_per_gpu(5, "pairs", true);
  const std::array visible{"0,1", "1,0", "2", "3,2,1,0", ""};
  const std::array ordinals{0, 0, 0, 1, -1};  // The machine's GPUs 0, 1, 2 and 2, and the host.
  for (std::size_t rank = 0; rank < setups.size(); ++rank) {
    setups[rank].gpu = ordinals[rank];
    setups[rank].environment.emplace_back("CUDA_VISIBLE_DEVICES", visible[rank]);
  }
  run_test_ranks(setups, [](TestRank& self) {
    const TransportStack stack{self};
    for (const LinkEnd& end : stack.exchange(stack.everyone())) {
      if (end.peer == self.rank) continue;
      const bool paired = end.peer / 2 == self.rank / 2;
      const auto within_pair = self.rank < 2 ? TUTTI_LINK_NVLINK : TUTTI_LINK_TIME_SLICED;
      CHECK(end.carrier == (paired ? within_pair : TUTTI_LINK_THROUGH_HOST));
      CHECK(end.carrier == stack.context.topology->link_class(self.rank, end.peer));
    }
    if (self.rank == 4) {
      const Error error = error_of([&] { self.gpu = device::Gpu::open(0, self.settings); });
      CHECK(error.status() == TUTTI_ERROR_DEVICE);
      CHECK(mentions(error, "CUDA_VISIBLE_DEVICES"));
    }
  });
}

}  // namespace tutti::test
