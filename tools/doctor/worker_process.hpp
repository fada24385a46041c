#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "launch/processes.hpp"

namespace tutti::tools::doctor {

/// A child process that runs `tutti doctor --worker`. Its standard input is a socket, on which it answers each line
/// with a line. What it prints is kept for the report of a crash.
class WorkerProcess {
 public:
  /// `environment` is all that the child gets.
  explicit WorkerProcess(const Environment& environment);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  void send(const std::string& line);
  /// The answer, if it comes within `patience` and the child lives.
  [[nodiscard]] std::optional<std::string> receive(std::chrono::milliseconds patience);
  [[nodiscard]] bool has_hung_up() const { return hung_up_; }
  /// Asks the child to exit, and kills it after `grace`. Says how it ended, or nothing if that was with code 0.
  std::string stop(std::chrono::milliseconds grace);
  /// The end of what it printed.
  [[nodiscard]] std::string output() const;

 private:
  [[nodiscard]] std::optional<int> reap(std::chrono::milliseconds patience);

  pid_t pid_ = 0;
  int socket_ = -1;
  int output_ = -1;
  std::string received_;
  bool hung_up_ = false;
};

}  // namespace tutti::tools::doctor
