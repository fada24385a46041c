#pragma once

#include <sys/types.h>

#include <array>

#include "tests/support/board.hpp"
#include "tests/support/world.hpp"

namespace tutti::test {

/// The processes that run ranks. They are forked from a fork server, itself forked before the test used threads or
/// CUDA, and serve one world after another, since a CUDA process is slow to start.
class Workers {
 public:
  [[nodiscard]] static Workers& instance();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// Runs the body on each rank of its world. Deaths and hangs go to the board.
  void run(PackedBody packed);

 private:
  struct Worker {
    int socket = -1;
    pid_t pid = 0;
  };

  Workers();
  ~Workers();
  void start(Worker& worker) const;
  /// Returns the wait status.
  int reap(Worker& worker) const;
  void await(const World& world);

  int fork_server_ = -1;
  pid_t fork_server_pid_ = 0;
  std::array<Worker, kMostRanks> workers_{};
};

}  // namespace tutti::test
