#include <doctest/doctest.h>

#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

std::vector<std::uint32_t> channel_counts() { return scaled<std::vector<std::uint32_t>>({1}, {1, 2, 0}, {1, 2, 0}); }

void check_matrix(const Rank& rank, Matrix bytes, std::uint32_t channels, std::size_t divisor) {
  for (auto& row : bytes) {
    for (std::size_t& cell : row) cell /= divisor;
  }
  const Transfers transfers = transfers_of(bytes);
  const Comm comm{rank, {.max_channels = channels}};
  Checker checker{rank, comm, busiest_bytes(transfers, rank.index), window_memory(rank.world)};
  checker.check_every_variant(
      {.collective = Collective::kAllToAllV, .dtype = TUTTI_U8, .seed = channels, .matrix = &bytes});
  check_transfers(checker, comm, transfers, channels, Mode::kStream);
}

void check_trace(const char* name, int ranks) {
  if (ranks > 8 && gpu_by_default() && processes_by_default()) return skip("so many CUDA processes are slow to start");
  run_ranks({ranks}, [name](const Rank& rank) {
    const Matrix bytes = read_trace(name);
    expect(std::ssize(bytes) == rank.size, "a row for each rank");
    for (const std::uint32_t channels : channel_counts()) {
      if (channels != 2 || rank.size == 32)
        check_matrix(rank, bytes, channels, scaled(64, rank.size == 16 ? 16 : 1, 1));
    }
  });
}

/// Every rank sends two chunks to every rank; chunk j for rank i has `elements[2 * i + j]` 4-byte elements.
void check_two_chunks(const Rank& rank, const std::vector<std::size_t>& elements) {
  Transfers transfers;
  for (int from = 0; from < rank.size; ++from) {
    for (int chunk = 0; chunk < 2 * rank.size; ++chunk) {
      if (elements[chunk] != 0)
        transfers.push_back({from, chunk / 2, elements[chunk] * 4 / scaled(64, rank.size == 16 ? 8 : 1, 1)});
    }
  }
  for (const std::uint32_t channels : channel_counts()) {
    const Comm comm{rank, {.max_channels = channels}};
    Checker checker{rank, comm, busiest_bytes(transfers, rank.index)};
    check_transfers(checker, comm, transfers, channels, Mode::kStream);
  }
}

}  // namespace

TEST_SUITE_BEGIN("matrices");

TEST_CASE("two chunks of very different sizes to each of 8 ranks arrive for any channel count") {
  run_ranks({8}, [](const Rank& rank) {
    std::vector<std::size_t> elements{294912, 3072, 3072, 294912, 294912, 294912};
    elements.resize(16, 3072);
    check_two_chunks(rank, elements);
  });
}

TEST_CASE("two chunks to each of 16 ranks with zeros skipped arrive for any channel count") {
  if (gpu_by_default() && processes_by_default()) return skip("so many CUDA processes are slow to start");
  run_ranks({16}, [](const Rank& rank) {
    check_two_chunks(
        rank, {0,     0,      589824, 0, 768,    589824, 589824, 589824, 0, 33792, 0, 347136, 0, 63744, 85248, 0, 5376,
               28416, 589824, 11520,  0, 475392, 1536,   3072,   138240, 0, 0,     0, 2304,   0, 36864, 37632});
  });
}

TEST_CASE("a generated matrix with hot receivers and empty cells arrives on one channel") {
  run_ranks({8}, [](const Rank& rank) {
    Random random{788};
    Matrix bytes(rank.size, std::vector<std::size_t>(rank.size));
    for (auto& row : bytes) {
      for (int to = 0; to < rank.size; ++to) row[to] = random.one_in(3) ? 0 : 3072 * random.below(to == 5 ? 600U : 20U);
    }
    check_matrix(rank, bytes, 1, scaled(16, 1, 1));
  });
}

TEST_CASE("the recorded 8-rank expert routing arrives") { check_trace("moe_step1001_8.csv", 8); }

TEST_CASE("the recorded 16-rank expert routings arrive") {
  for (const char* name : {"moe_step1_16.csv", "moe_step1001_16.csv", "moe_step5001_16.csv"}) check_trace(name, 16);
}

TEST_CASE("the recorded sparse 32-rank matrix arrives for any channel count") { check_trace("sparse_32.csv", 32); }

TEST_SUITE_END();
