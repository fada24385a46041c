#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/spares.hpp"
#include "exec/diagnose/monitor.hpp"
#include "exec/program/loader.hpp"
#include "exec/progress/engine.hpp"
#include "transport/network/proxy.hpp"

namespace tutti::exec {

class DeviceCalls;
class Executor;
class NativeMemory;
class RankOps;

/// What the members of a group share while it is submitted.
struct Submission {
  std::span<const std::unique_ptr<RankOps>> members;
  bool wants_request = false;
  Completion* completion = nullptr;  ///< Set once the group can no longer be refused.
  bool holds_caller = false;         ///< The caller must wait for the completion, even if it wants a request.
  bool awaits_other_ranks = false;   ///< A member's finish() waits for them, and drives no engine meanwhile.
  std::optional<bool> side_by_side;  ///< Whether GPU members get streams of their own, once the first has asked.
};

/// One rank's collectives in a group, or its transfers. The members of a group progress independently of each other.
/// All go through each stage before any enters the next, since a member may wait for what another starts.
class RankOps {
 public:
  RankOps(Executor& owner, bool holds_transfers) : executor{owner}, of_transfers{holds_transfers} {}
  virtual ~RankOps() = default;

  /// Makes it as new, but for the memory that it holds.
  virtual void clear() noexcept;
  /// Adds a copy of a collective's task.
  void add(const Task& task);
  [[nodiscard]] std::span<Task> collectives() { return {tasks_.data(), task_count_}; }

  /// Looks at the streams. It is the last stage that may refuse the group.
  virtual void check() = 0;
  virtual void choose_stream() {}
  virtual void start() = 0;
  virtual void finish() {}

  /// Numbers and logs a task that is about to start.
  Task& enter(Task& task);
  /// Makes the group's completion wait for `op`.
  void add_op(std::uint64_t queue, std::unique_ptr<AsyncOp> op) const;
  /// Counts each run of transfers that share a queue in the log, and calls `visit` to start it.
  template <typename Visit>
  void start_each_queue(Visit visit) const;
  [[nodiscard]] std::uint64_t capture() const { return streams.empty() ? 0 : streams.front().capture; }

  Executor& executor;
  bool of_transfers;
  Submission* group = nullptr;
  std::vector<Transfer> transfers;  ///< Sorted by their queues, from check() on.
  std::vector<device::StreamState> streams;
  bool has_streamless = false;
  std::vector<CallRecord> entered;  ///< Only if the log is written to a file.

 protected:
  /// Finds out which streams are capturing, and refuses a mix that no graph can hold.
  void examine_streams();

 private:
  std::vector<Task> tasks_;  ///< Those past `task_count_` are left from earlier groups.
  std::size_t task_count_ = 0;
};

/// Runs one rank's tasks in its home. After close(), it is only memory that a graph may still use.
class Executor : public std::enable_shared_from_this<Executor> {
 public:
  virtual ~Executor() = default;

  /// Collective. It gives the control plane handlers, so close() must follow, even if this throws. It adds
  /// the `hooks` that are its own.
  void start(const Geometry& geometry, WatchdogHooks hooks);
  /// Cancels what is unfinished, and waits until nothing touches the caller's buffers.
  void close() noexcept;

  /// Completes a task whose program is loaded. `kernel` is the module's choice for it, if it has one.
  virtual void bind_kernel(Task& /*task*/, const tutti_kernel_t* /*kernel*/) {}
  /// Refuses a collective that the home cannot run, and adapts it to buffers of `bytes` in all.
  virtual void admit(Task& task, std::uint32_t wires, std::uint64_t bytes) const = 0;
  /// Whether run() can serve a collective that is in no group and has no request.
  [[nodiscard]] virtual bool runs_alone(GivenStream stream) const = 0;
  /// The short path, which allocates nothing. It enqueues the collective, or with no stream waits for its result.
  virtual void run(Task& task, GivenStream stream) = 0;
  /// For all other calls.
  [[nodiscard]] std::unique_ptr<RankOps> take_ops(bool of_transfers);
  /// Keeps a member of a group that has been submitted, for another.
  void keep_ops(std::unique_ptr<RankOps> ops) noexcept;
  /// Waits for all that was started.
  virtual void flush() { engine_->drain_all(); }
  /// After a failure: waits until nothing that the rank has started still runs.
  void await_quiet() noexcept;
  [[nodiscard]] virtual transport::Links::Usage usage() { return loader_->links().usage(); }
  /// Null where native variants cannot launch.
  [[nodiscard]] virtual NativeMemory* native_memory() { return nullptr; }
  /// Null for a host rank.
  [[nodiscard]] virtual DeviceCalls* device_calls() { return nullptr; }

  /// Numbers and logs a task that is about to start.
  void enter(Task& task) {
    if (monitor_.log().is_written()) measure(task);
    monitor_.enter(task.record, !task.is_transfer());
    task.call.id = task.record.id;
  }
  /// The last stage of every call: whether what it wrote for other machines has left, so that the process may end. Its
  /// own result is complete by then, so a failure or a destroy only ends the wait.
  [[nodiscard]] AsyncOp::State poll_delivery(transport::Delivery& delivery) const;

  [[nodiscard]] const transport::RankContext& context() const { return context_; }
  [[nodiscard]] std::int32_t rank() const { return rank_; }
  /// Null for a host rank.
  [[nodiscard]] const device::Gpu* gpu() const { return context_.gpu.get(); }
  /// Makes a GPU rank's context current.
  [[nodiscard]] device::ContextScope at_home() const {
    return device::ContextScope{gpu() != nullptr ? gpu()->context() : nullptr};
  }
  /// Null if the machine has none.
  [[nodiscard]] const device::Driver* driver() const { return driver_; }
  [[nodiscard]] Monitor& monitor() { return monitor_; }
  [[nodiscard]] ProgramLoader& loader() const { return *loader_; }
  [[nodiscard]] const std::shared_ptr<ProgressEngine>& engine() const { return engine_; }

 protected:
  Executor(const transport::RankContext& context, std::shared_ptr<kit::Status> status);
  [[nodiscard]] virtual std::unique_ptr<RankOps> make_ops(bool of_transfers) = 0;
  /// The home's part of start(), once the loader exists.
  virtual void prepare_home() {}
  /// The number that the lanes will give their next collective, or 0 if that is not known. The caller is in a control
  /// call and the engine is idle, so no other collective can start.
  [[nodiscard]] virtual std::uint64_t next_in_lanes() = 0;
  /// Whether every long wait for a peer leaves a note.
  [[nodiscard]] virtual bool notes_all_waits() const { return true; }
  /// Makes lanes that sleep see the abort flag. It must not block.
  virtual void wake() {}
  /// Fails the communicator for work that has ended with an error. Returns what its caller should hear.
  [[nodiscard]] Error fail_work(const Error& error) noexcept;
  /// Waits for the work that runs with no CPU thread's help. The lanes have been told to stop.
  virtual void await_launches() noexcept {}
  /// The part of close() that ends all work.
  virtual void stop() noexcept { engine_->stop(); }

 private:
  /// Completes the record of a task whose blocks differ in length.
  static void measure(Task& task);

  transport::RankContext context_;
  std::int32_t rank_;
  const device::Driver* driver_;
  Monitor monitor_;
  std::unique_ptr<ProgramLoader> loader_;
  std::shared_ptr<ProgressEngine> engine_;
  std::array<Spares<RankOps, 2>, 2> spare_ops_;  // Of collectives and of transfers.
};

template <typename Visit>
void RankOps::start_each_queue(Visit visit) const {
  for (auto first = transfers.begin(), end = first; first != transfers.end(); first = end) {
    const CallQueue queue = first->queue(executor.rank());
    while (end != transfers.end() && end->queue(executor.rank()) == queue) ++end;
    executor.monitor().log().count_transfers(first->peer, first->sends, static_cast<std::uint64_t>(end - first));
    visit(queue, std::span{first, end});
  }
}

}  // namespace tutti::exec
