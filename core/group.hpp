#pragma once

#include <memory>
#include <vector>

#include "exec/executor.hpp"

namespace tutti::core {

/// Calls that start together, on any ranks and streams. A lone call that the short path cannot serve is a group of one.
class Group {
 public:
  void add(exec::Executor& executor, const exec::Task& collective, exec::GivenStream stream);
  void add(exec::Executor& executor, const exec::Transfer& transfer, exec::GivenStream stream);
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Starts everything, and leaves the group empty. With no `request` it waits for the calls that have no stream.
  /// If it refuses the group, nothing has started. After any other error nothing still runs, and every communicator
  /// whose calls did not all end well has failed.
  void submit(exec::Completion* request);
  /// Likewise for the group of a lone call, which has its own profiler range.
  void run(exec::Completion* request);
  /// Drops the calls. Their communicators may have gone.
  void clear() noexcept;

 private:
  [[nodiscard]] exec::RankOps& member_for(exec::Executor& executor, bool of_transfers, exec::GivenStream stream);
  void check();
  void start();
  void record_ends();
  [[nodiscard]] Error give_up(Error error, bool (*is_open)(const exec::RankOps&)) noexcept;

  std::vector<std::unique_ptr<exec::RankOps>> members_;
  std::size_t size_ = 0;
  exec::Submission submission_;
  exec::Completion unrequested_;  // What a caller waits for that wants no request.
};

}  // namespace tutti::core
