#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/fake_driver/fake.hpp"
#include "tests/transport/errors.hpp"
#include "transport/memory/links.hpp"

/// Runs ranks on the transport alone. Each run gets fresh processes, so that each can have a fake machine of its own.
namespace tutti::test::inline transport_support {

/// Where one rank runs.
struct RankSetup {
  int process = 0;
  int gpu = -1;                                                  ///< As its process numbers it; -1 for the host.
  std::vector<std::pair<std::string, std::string>> environment;  ///< For its whole process.
};

/// Ranks on the GPU `gpu`, or on the host: all in one process, or in one each.
[[nodiscard]] std::vector<RankSetup> ranks_on(int ranks, int gpu, bool processes);
/// A rank on each of `gpus` fake GPUs.
[[nodiscard]] std::vector<RankSetup> rank_per_gpu(int gpus, const std::string& link, bool processes);

/// What the body of a test knows of its own rank.
struct TestRank {
  int rank;
  int size;
  Settings settings;
  std::shared_ptr<device::Gpu> gpu;

  /// Waits for all ranks.
  void barrier() const;
  /// Copies between the CPU and memory at this rank's home.
  void copy(void* to, const void* from, std::size_t bytes) const;
};

/// A failed check or an exception on any rank fails the test.
void run_test_ranks(const std::vector<RankSetup>& setups, const std::function<void(TestRank&)>& body);

/// What a communicator has of the transport. All ranks make it together.
struct TransportStack {
  explicit TransportStack(const TestRank& own);
  TransportStack(const TransportStack&) = delete;
  TransportStack& operator=(const TransportStack&) = delete;
  ~TransportStack();

  /// Connects a link to and from each of `peers`, and checks that each starts zeroed and carries its writer's bytes.
  /// Returns the ends in pairs: to the peer, then from it.
  // NOLINTNEXTLINE(modernize-use-nodiscard): many callers want only the checks.
  std::vector<transport::LinkEnd> exchange(const std::vector<int>& peers, std::uint32_t name = 0,
                                           kit::QueueShape shape = kSmallShape) const;
  [[nodiscard]] std::vector<int> everyone() const;

  static constexpr kit::QueueShape kSmallShape{2, 4, 1152, 0};
  const TestRank& self;
  Failure failure;
  std::unique_ptr<transport::ControlPlane> control;
  transport::RankContext context;
  std::unique_ptr<transport::Links> links;
};

/// A function of the fake driver, which the process has loaded.
[[nodiscard]] void* fake_symbol(const char* name);
#define FAKE(function) reinterpret_cast<decltype(&fake::function)>(::tutti::test::fake_symbol(#function))
[[nodiscard]] std::string fake_driver_path();

/// A file with no name in any folder, which child processes can open too.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view contents);
  [[nodiscard]] std::string path() const;

 private:
  FileDescriptor file_;
};

}  // namespace tutti::test::inline transport_support
