// These run under the script with-machines.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <utility>

#include "tests/support/exchange.hpp"
#include "tests/support/machines.hpp"

using namespace tutti::test;

namespace {

World real_machines(int ranks) { return {.ranks = ranks, .processes = true, .machines = 1}; }

std::uint64_t bytes_through_eth0() {
  std::uint64_t bytes = 0;
  std::ifstream{"/sys/class/net/eth0/statistics/tx_bytes"} >> bytes;
  return bytes;
}

void switch_port(int machine, const char* change) {
  run_ip(fmt::format("-n switch link set port{} {}", machine, change));
}

Comm join_at(const Rank& rank, const char* root) {
  const std::array<std::pair<const char*, std::string>, 4> variables{{{"TUTTI_ROOT", root},
                                                                      {"TUTTI_TOKEN", "for this test only"},
                                                                      {"TUTTI_RANK", std::to_string(rank.index)},
                                                                      {"TUTTI_SIZE", std::to_string(rank.size)}}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
  const tutti_comm_config_t config{.struct_size = sizeof config, .home = TUTTI_HOME_HOST, .timeout_ms = 10'000};
  tutti_comm_t* handle = nullptr;
  const tutti_status_t status = tutti_comm_create_from_env(&config, &handle);
  for (const auto& [name, value] : variables) unsetenv(name);
  expect_ok(status);
  return Comm{handle};
}

}  // namespace

TEST_SUITE_BEGIN("namespaces");

TEST_CASE("two machines of four with one host name and a docker0 pass every collective over TCP") {
  run_ranks(real_machines(8), [](const Rank& rank) {
    enter_machine(rank.index / 4);
    const Comm comm{rank};
    expect(comm.info().machine_count == 2, "two machines");
    Checker checker{rank, comm, 1'000'000};
    for (int collective = 0; collective < kCollectiveCount; ++collective) {
      for (const std::size_t count : {3, 20'001}) {
        checker.check_every_variant({.collective = static_cast<Collective>(collective), .count = count, .seed = count});
      }
    }
  });
}

TEST_CASE("an all-reduce between machines is hierarchical where that pays, and its bytes cross the wire") {
  run_ranks(real_machines(8), [](const Rank& rank) {
    constexpr std::size_t kBytes = 1U << 20U;
    enter_machine(rank.index / 4);
    const Comm comm{rank};
    Checker checker{rank, comm, kBytes};
    const std::uint64_t before = bytes_through_eth0();
    rank.barrier();
    checker.check({.count = kBytes / 4});
    expect_words(comm.last_call().algorithm, {"hierarchical"});
    std::atomic<std::int64_t>& counted = Rank::shared(rank.index / 4);
    counted += static_cast<std::int64_t>(comm.info().network_bytes_sent);
    rank.barrier();
    // Each machine must send at least one buffer's worth; a flat algorithm would send nearly two.
    const std::uint64_t sent = bytes_through_eth0() - before;
    expect(sent >= kBytes && sent < kBytes * 3 / 2, fmt::format("about {} bytes on eth0, not {}", kBytes, sent));
    expect(counted > 0 && std::cmp_less_equal(counted.load(), sent), "the library's count within the kernel's");
  });
}

TEST_CASE("two chunks of very different sizes to each rank arrive on two machines of four") {
  run_ranks(real_machines(8), [](const Rank& rank) {
    enter_machine(rank.index / 4);
    std::vector<std::size_t> elements{294912, 3072, 3072, 294912, 294912, 294912};
    elements.resize(16, 3072);
    Transfers transfers;
    for (int from = 0; from < rank.size; ++from) {
      for (int chunk = 0; chunk < 2 * rank.size; ++chunk) transfers.push_back({from, chunk / 2, elements[chunk] * 4});
    }
    for (const std::uint32_t channels : {1, 2}) {
      const Comm comm{rank, {.max_channels = channels}};
      Checker checker{rank, comm, busiest_bytes(transfers, rank.index)};
      check_transfers(checker, comm, transfers, channels, Mode::kBlocking);
    }
  });
}

TEST_CASE("the recorded sparse matrix arrives on four machines of eight, on one channel") {
  run_ranks(real_machines(32), [](const Rank& rank) {
    enter_machine(rank.index / 8);
    Matrix bytes = read_trace("sparse_32.csv");
    for (auto& row : bytes) {
      for (std::size_t& cell : row) cell /= scaled(64, 1, 1);
    }
    const Transfers transfers = transfers_of(bytes);
    const Comm comm{rank, {.max_channels = 1, .timeout_ms = 60'000}};
    expect(comm.info().machine_count == 4, "four machines");
    Checker checker{rank, comm, busiest_bytes(transfers, rank.index)};
    checker.check({.collective = Collective::kAllToAllV, .dtype = TUTTI_U8, .matrix = &bytes});
    check_transfers(checker, comm, transfers, 788, Mode::kBlocking);
  });
}

TEST_CASE("an interface that leads nowhere is an error that names the address and the setting") {
  run_ranks(real_machines(2), [](const Rank& rank) {
    enter_machine(rank.index);
    const CommOptions options{.timeout_ms = 5000, .settings = {{"TUTTI_INTERFACE", "docker0"}}};
    tutti_comm_t* handle = nullptr;
    expect(Comm::create(Comm::share_id(rank), rank, options, &handle) != TUTTI_OK, "creation to fail");
    expect_words(tutti_last_error(), {"198.51.100.1", "TUTTI_INTERFACE"});
  });
}

TEST_CASE("a silent partition is reported on both sides, by name, before the timeout") {
  run_ranks(real_machines(2), [](const Rank& rank) {
    enter_machine(rank.index);
    const Comm comm{rank, {.timeout_ms = 6000}};
    Checker checker{rank, comm, 400'000};
    checker.check({.count = 100'000});
    rank.barrier();
    if (rank.index == 0) switch_port(1, "nomaster");
    rank.barrier();
    // A timeout would have another status.
    const tutti_status_t status = checker.run(checker.prepare({.count = 100'000}), Mode::kBlocking);
    rank.barrier();
    if (rank.index == 0) switch_port(1, "master bridge0");
    expect_error(status, TUTTI_ERROR_PEER_LOST, {fmt::format("rank {} cannot be reached", rank.next())});
  });
}

TEST_CASE("destroy returns after a partition that has filled the sockets") {
  run_ranks(real_machines(8), [](const Rank& rank) {
    enter_machine(rank.index / 2);
    Comm comm{rank, {.timeout_ms = 4000}};
    std::vector<std::uint32_t> values(20'000);
    tutti_status_t status = TUTTI_OK;
    for (int call = 0; status == TUTTI_OK; ++call) {
      // From here on, what machine 1 sends to machine 0 goes to an address that nobody has.
      if (rank.index == 2 && call == 5) run_ip("neighbour replace 192.0.2.1 lladdr 2:0:0:0:0:9 dev eth0 nud permanent");
      status =
          tutti_all_reduce(comm, values.data(), values.data(), values.size(), TUTTI_U32, TUTTI_SUM, nullptr, nullptr);
    }
    comm.destroy();
    rank.barrier();
    if (rank.index == 2) run_ip("neighbour delete 192.0.2.1 dev eth0");
    expect(status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_TIMEOUT, "the partition to end the calls");
  });
}

TEST_CASE("data uses the address on which the ranks met, among several on an interface") {
  run_ranks(real_machines(2), [](const Rank& rank) {
    enter_machine(rank.index);
    const int host = rank.index + 1;
    // The first address of each family leads nowhere. The kernel lists the newest IPv6 address first.
    run_ip("address flush dev eth0 scope global");
    run_ip(fmt::format("address add 198.18.{}.1/24 dev eth0", host));
    run_ip(fmt::format("address add 192.0.2.{}/24 dev eth0", host));
    run_ip(fmt::format("address add 203.0.113.{}/24 dev eth0 label eth0:1", host));
    run_ip(fmt::format("address add 2001:db8::{}/64 dev eth0 nodad", host));
    run_ip(fmt::format("address add 2001:db8:{}::1/64 dev eth0 nodad", host));
    for (const char* root : {"192.0.2.1:29400", "203.0.113.1:29400", "[2001:db8::1]:29400"}) {
      set_activity(root);
      rank.barrier();
      const Comm comm = join_at(rank, root);
      Checker{rank, comm, 400'000}.check({.count = 100'000});
    }
    rank.barrier();
    run_ip("address flush dev eth0 scope global");
    run_ip(fmt::format("address add 192.0.2.{}/24 dev eth0", host));
  });
}

TEST_SUITE_END();
