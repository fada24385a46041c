// Failures while UCX is still starting or connecting, where it is quick to abort the process.
#include <doctest/doctest.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "base/file_descriptor.hpp"
#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

/// While it lives, the process can open only `spare` more descriptors.
class DescriptorShortage {
 public:
  explicit DescriptorShortage(std::size_t spare) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{std::min<rlim_t>(before_.rlim_cur, 256), before_.rlim_max};
    expect(setrlimit(RLIMIT_NOFILE, &low) == 0, "a lower limit");
    while (tutti::FileDescriptor one{eventfd(0, EFD_CLOEXEC)}) held_.push_back(std::move(one));
    held_.resize(held_.size() - spare);
  }
  DescriptorShortage(const DescriptorShortage&) = delete;
  DescriptorShortage& operator=(const DescriptorShortage&) = delete;
  ~DescriptorShortage() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
  std::vector<tutti::FileDescriptor> held_;
};

}  // namespace

TEST_CASE("a mismatch in the first call over the network is an error on every rank") {
  run_ranks({.ranks = 8, .gpu = false, .processes = true, .machines = 2}, [](const Rank& rank) {
    constexpr std::size_t kCount = 60'000;
    const std::vector<int> input((kCount + 1) * rank.size);
    std::vector<int> output(input.size());
    for (int odd = 0; odd < scaled(4, 8, 80); ++odd) {
      const Comm comm{rank};
      const std::size_t count = kCount + (rank.index == odd % rank.size ? 1 : 0);
      expect_error(tutti_all_to_all(comm, input.data(), output.data(), count, TUTTI_I32, nullptr, nullptr),
                   TUTTI_ERROR_MISMATCH, {});
    }
  });
}

TEST_CASE("a lack of file descriptors as UCX starts is an error on both ranks that names the limit") {
  run_ranks({.ranks = 2, .gpu = false, .processes = true, .machines = 2}, [](const Rank& rank) {
    for (std::size_t spare = 3; spare <= 12; ++spare) {
      const Comm comm{rank};
      std::optional<DescriptorShortage> shortage;
      if (rank.index == 1) shortage.emplace(spare);
      rank.barrier();
      const tutti_status_t status = tutti_barrier(comm, nullptr, nullptr);
      shortage.reset();
      expect_error(status, TUTTI_ERROR_SYSTEM, {"file descriptors", "rank 1", "ulimit -n"});
    }
  });
}

TEST_CASE("calls and destroy need no file descriptor once the links are connected") {
  run_ranks({.ranks = 2, .gpu = false, .processes = true, .machines = 2}, [](const Rank& rank) {
    Comm comm{rank};
    expect_ok(tutti_barrier(comm, nullptr, nullptr));
    rank.barrier();
    const DescriptorShortage shortage{0};
    expect_ok(tutti_barrier(comm, nullptr, nullptr));
    comm.destroy();
  });
}
