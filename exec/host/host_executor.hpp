#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "exec/executor.hpp"
#include "exec/host/native_run.hpp"
#include "exec/host/worker.hpp"

namespace tutti::exec {

/// Runs a host rank's tasks on the calling thread, or on whichever thread drives its progress engine.
class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(const transport::RankContext& context);
  ~HostExecutor() override;

  void admit(Task& task, std::uint32_t wires, std::uint64_t bytes) const override;
  [[nodiscard]] bool runs_alone(GivenStream stream) const override { return !stream; }
  void run(Task& task, GivenStream stream) override;
  [[nodiscard]] transport::Links::Usage usage() override;

  [[nodiscard]] NativeRun& native_run() { return *native_run_; }
  /// Copies a staged range to or from its staging buffer. Thread-safe.
  void copy(const StagedRange& range, void* to, const void* from);

 private:
  class Ops;
  class QueuedTask;

  [[nodiscard]] std::unique_ptr<RankOps> make_ops(bool of_transfers) override;
  /// Runs a collective that has been entered, on this thread.
  void run_entered(Task& task);
  void prepare_home() override { native_run_ = std::make_unique<NativeRun>(*this); }
  [[nodiscard]] std::uint64_t next_in_lanes() override;

  HostWorker worker_;  ///< Of the short path.
  std::unique_ptr<NativeRun> native_run_;
  Spares<QueuedTask, kSpareRequests> spare_tasks_;
  std::mutex gpus_mutex_;
  std::map<int, std::shared_ptr<device::Gpu>> gpus_;  ///< Those whose memory the rank has been given.
};

}  // namespace tutti::exec
