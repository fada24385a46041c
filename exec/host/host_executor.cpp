#include "exec/host/host_executor.hpp"

#include <cstring>
#include <utility>

namespace tutti::exec {

/// One task on the CPU, with the copies to and from GPU memory around it.
class HostRun {
 public:
  using State = AsyncOp::State;

  HostRun(HostExecutor& executor, Task& task, HostWorker& worker, bool queued)
      : executor_{executor}, task_{task}, worker_{worker}, queued_{queued} {}
  HostRun(HostRun&&) = delete;
  ~HostRun() {
    if (task_.native.on_host == nullptr) {
      worker_.end();
    } else if (started_ && !computed_) {
      executor_.native_run().end();
    }
  }

  [[nodiscard]] State poll() {
    if (!computed_) {
      if (const State state = compute(); state != State::kDone) return state;
      computed_ = true;
    }
    if (proxy_ != nullptr && executor_.poll_delivery(delivery_) != State::kDone) return State::kWaiting;
    if (!task_.staged.empty()) stage_out();
    if (!task_.after.empty()) run_local(task_.after);
    return State::kDone;
  }

 private:
  [[nodiscard]] State compute() {
    const bool is_native = task_.native.on_host != nullptr;
    if (!started_) {
      if (!task_.before.empty()) run_local(task_.before);
      if (!task_.staged.empty()) stage_in();
      if (is_native) {
        executor_.native_run().start(task_, queued_);
      } else {
        proxy_ = executor_.loader().links().proxy();
        worker_.start(task_.call, task_.extents.data(), task_.program->words.data(), task_.own_steps, proxy_,
                      task_.reduction);
      }
      started_ = true;
    }
    if (proxy_ != nullptr && kit::aborted(task_.call) && !std::exchange(drained_, true)) proxy_->drain_arrived();
    const kit::Outcome outcome = is_native ? executor_.native_run().poll() : worker_.poll();
    if (outcome == kit::Outcome::kDone) return State::kDone;
    if (outcome == kit::Outcome::kFailed) throw executor_.monitor().stop_reason();
    const bool carried = proxy_ != nullptr && proxy_->progress();
    return carried || outcome == kit::Outcome::kProgressed ? State::kBusy : State::kWaiting;
  }

  void run_local(std::span<const LocalWork> work) try {
    for (const LocalWork& each : work) {
      if (const auto* call = std::get_if<LocalFunction>(&each)) {
        // Its input may be what a failed call left.
        if (executor_.monitor().has_stopped()) throw executor_.monitor().stop_reason();
        std::array<char, sizeof kit::OwnFault::text> text{};
        const tutti_status_t status = call->function(call->parameter.data(), text.data(), text.size() - 1);
        if (status != TUTTI_OK) throw own_fault(executor_.rank(), status, text.data());
        continue;
      }
      const auto& [range, staging] = std::get<LocalCopy>(each);
      const bool fills = range.buffer == TUTTI_OPERAND_INPUT;
      executor_.copy(range, device::pointer_to(fills ? staging : range.address),
                     device::pointer_to(fills ? range.address : staging));
    }
  } catch (...) {
    executor_.monitor().fail_with_current();
  }

  void stage_in() try {
    for (const StagedRange& range : task_.staged) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays)
      std::byte* staging = stagings_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(range.bytes)).get();
      task_.redirect(range, device::address_of(staging));
      if (task_.fills(range)) executor_.copy(range, staging, device::pointer_to(range.address));
    }
  } catch (...) {
    executor_.monitor().fail_with_current();
  }

  void stage_out() try {
    for (std::size_t i = 0; i < stagings_.size(); ++i) {
      const StagedRange& range = task_.staged[i];
      if (range.buffer == TUTTI_OPERAND_OUTPUT)
        executor_.copy(range, device::pointer_to(range.address), stagings_[i].get());
    }
  } catch (...) {
    executor_.monitor().fail_with_current();
  }

  HostExecutor& executor_;
  Task& task_;
  HostWorker& worker_;
  bool queued_;
  transport::Proxy* proxy_ = nullptr;
  transport::Delivery delivery_;
  bool started_ = false;
  bool computed_ = false;
  bool drained_ = false;
  std::vector<std::unique_ptr<std::byte[]>> stagings_;  // NOLINT(modernize-avoid-c-arrays): left uninitialised.
};

class HostExecutor::QueuedTask final : public AsyncOp {
 public:
  /// It takes what `task` holds, and leaves it the memory of an earlier one.
  static std::unique_ptr<QueuedTask> make(HostExecutor& executor, Task& task) {
    std::unique_ptr<QueuedTask> queued = executor.spare_tasks_.take();
    if (queued == nullptr) queued = std::make_unique<QueuedTask>(executor);
    std::swap(queued->task_, task);
    queued->run_.emplace(executor, queued->task_, queued->worker_, true);
    return queued;
  }
  explicit QueuedTask(HostExecutor& executor) : executor_{executor}, worker_{&executor.monitor().wait_times(), true} {}

  State poll() override { return run_ ? run_->poll() : State::kDone; }
  void retire() noexcept override {
    run_.reset();
    task_.release();
    executor_.spare_tasks_.keep(std::unique_ptr<QueuedTask>{this});
  }

 private:
  HostExecutor& executor_;
  Task task_;
  HostWorker worker_;
  std::optional<HostRun> run_;
};

class HostExecutor::Ops final : public RankOps {
 public:
  Ops(HostExecutor& owner, bool holds_transfers) : RankOps{owner, holds_transfers}, host_{owner} {}

  void check() override {
    examine_streams();
    if (capture() != 0)
      fail(TUTTI_ERROR_UNSUPPORTED, "a host rank's call cannot be captured; give the rank a GPU as its home");
    for (const device::StreamState& stream : streams)
      device::check(device::driver().stream_synchronize(stream.stream), "wait for the call's stream");
  }

  void start() override {
    for (Task& task : collectives()) enter(task);
    // Where nothing runs beside them and the caller waits anyway, they need no engine.
    const bool run_here = !group->wants_request && group->members.size() == 1;
    for (Task& task : collectives())
      run_here ? host_.run_entered(task) : add_op(kCollectiveQueue, QueuedTask::make(host_, task));
    host_.loader().connect_transfers(transfers);
    start_each_queue([&](CallQueue queue, std::span<const Transfer> run) {
      Task task = host_.loader().transfer_task(run);
      add_op(queue, QueuedTask::make(host_, enter(task)));
    });
    // Nothing can hold a stream back for the CPU, so the caller is held instead.
    if (!streams.empty()) group->holds_caller = true;
  }

 private:
  HostExecutor& host_;
};

HostExecutor::HostExecutor(const transport::RankContext& context)
    : Executor{context, std::make_shared<kit::Status>()}, worker_{&monitor().wait_times()} {}

HostExecutor::~HostExecutor() = default;

std::uint64_t HostExecutor::next_in_lanes() {
  return static_cast<std::uint32_t>(kit::at<kit::LaneState>(loader().blank_call().lane_states)->collectives + 1);
}

void HostExecutor::admit(Task& task, std::uint32_t /*wires*/, std::uint64_t bytes) const {
  // Longer buffers would push the links' slots out of a core's share of a server's last cache.
  constexpr std::uint64_t kStreamingBytes = std::uint64_t{12} << 20U;
  if (bytes > kStreamingBytes) task.call.flags |= kit::kStreaming;
}

transport::Links::Usage HostExecutor::usage() {
  transport::Links::Usage usage = Executor::usage();
  if (native_run_) usage.host_bytes += native_run_->shared_bytes();
  return usage;
}

void HostExecutor::run(Task& task, GivenStream /*stream*/) {
  enter(task);
  run_entered(task);
}

void HostExecutor::run_entered(Task& task) {
  engine()->drain(kCollectiveQueue);
  HostRun run{*this, task, worker_, false};
  Backoff backoff{engine()->crowded()};
  for (AsyncOp::State state{}; (state = run.poll()) != AsyncOp::State::kDone;)
    backoff.after(state == AsyncOp::State::kBusy);
}

std::unique_ptr<RankOps> HostExecutor::make_ops(bool of_transfers) {
  return std::make_unique<Ops>(*this, of_transfers);
}

void HostExecutor::copy(const StagedRange& range, void* to, const void* from) {
  if (range.gpu < 0) {
    std::memcpy(to, from, range.bytes);
    return;
  }
  std::unique_lock lock{gpus_mutex_};
  std::shared_ptr<device::Gpu>& gpu = gpus_[range.gpu];
  if (gpu == nullptr) gpu = device::Gpu::open(range.gpu, *context().settings);
  lock.unlock();
  const device::ContextScope scope{gpu->context()};
  const device::RelaxedCapture relaxed;
  // The default stream may still be filling the buffer.
  if (device::can_use_default_stream())
    device::check(device::driver().stream_synchronize(nullptr), "wait for the default stream");
  gpu->copy(to, from, range.bytes);
}

}  // namespace tutti::exec
