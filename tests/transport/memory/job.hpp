#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "tests/fake_driver/fake.hpp"
#include "transport/memory/links.hpp"

/// Runs ranks on the transport alone. Each job gets fresh processes, so that each can have a fake machine of its own.
namespace tutti::test {

struct Seat {
  int process = 0;
  int gpu = -1;                                                  ///< As its process numbers it; -1 for the host.
  std::vector<std::pair<std::string, std::string>> environment;  ///< For its whole process.
};

/// Ranks on the GPU `gpu`, or on the host: all in one process, or in one each.
[[nodiscard]] std::vector<Seat> seats(int ranks, int gpu, bool processes);
/// A rank on each of `gpus` fake GPUs.
[[nodiscard]] std::vector<Seat> seat_per_gpu(int gpus, const std::string& link, bool processes);

struct Player {
  int rank;
  int size;
  Settings settings;
  std::shared_ptr<device::Gpu> gpu;

  /// Waits for all ranks.
  void meet() const;
  /// Copies between the CPU and memory at this rank's home.
  void copy(void* to, const void* from, std::size_t bytes) const;
};

/// A failed check or an exception on any rank fails the test.
void run_players(const std::vector<Seat>& seating, const std::function<void(Player&)>& body);

/// What a communicator has of the transport. All ranks make it together.
struct Ensemble {
  explicit Ensemble(const Player& own);
  Ensemble(const Ensemble&) = delete;
  Ensemble& operator=(const Ensemble&) = delete;
  ~Ensemble();

  /// Connects a link to and from each of `peers`, and checks that each starts zeroed and carries its writer's bytes.
  /// Returns the ends in pairs: to the peer, then from it.
  // NOLINTNEXTLINE(modernize-use-nodiscard): many callers want only the checks.
  std::vector<transport::LinkEnd> exchange(const std::vector<int>& peers, std::uint32_t name = 0,
                                           kit::QueueShape shape = kSmallShape) const;
  [[nodiscard]] std::vector<int> everyone() const;

  static constexpr kit::QueueShape kSmallShape{2, 4, 1152, 0};
  const Player& player;
  Failure failure;
  std::unique_ptr<transport::ControlPlane> control;
  transport::RankContext context;
  std::unique_ptr<transport::Links> links;
};

/// A function of the fake driver, which the process has loaded.
[[nodiscard]] void* fake_symbol(const char* name);
#define FAKE(function) reinterpret_cast<decltype(&fake::function)>(::tutti::test::fake_symbol(#function))
[[nodiscard]] std::string fake_driver_path();

/// The error that `action` throws; TUTTI_OK if it throws none.
[[nodiscard]] Error error_of(const std::function<void()>& action);
[[nodiscard]] bool mentions(const Error& error, std::string_view text);

/// A file with no name in any folder, which child processes can open too.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view contents);
  [[nodiscard]] std::string path() const;

 private:
  FileDescriptor file_;
};

}  // namespace tutti::test
