/// @file
/// What a GPU rank's progress engine runs.
#pragma once

#include <algorithm>
#include <vector>

#include "exec/gpu/gpu_executor.hpp"
#include "exec/gpu/staging.hpp"
#include "exec/progress/backoff.hpp"

namespace tutti::exec {

/// Transfers that have no stream. A kernel that waited for one peer would hold up those posted later, so the engine
/// launches kernels that return instead, until the task is done. It starts after `ready`.
class PolledTransfers final : public AsyncOp {
 public:
  PolledTransfers(GpuExecutor& executor, Task task, EventRef ready)
      : executor_{executor}, task_{std::move(task)}, running_{std::move(ready)} {}

  State poll() override {
    const auto scope = executor_.at_home();
    try {
      return advance();
    } catch (...) {
      executor_.monitor().fail_with_current();
    }
  }

 private:
  State advance() {
    GpuLauncher& launcher = executor_.launcher();
    const StreamState stream = launcher.stream(GpuLauncher::kPolled);
    if (!running_->reached()) return State::kWaiting;
    if (ending_) {
      if (gave_up_) throw executor_.monitor().stop_reason();
      executor_.monitor().throw_if_stopped();
      return executor_.poll_delivery(delivery_);
    }
    if (places_ == nullptr) {
      executor_.monitor().throw_if_stopped();  // It must not take the place of one that failed.
      if (!launcher.order().is_clear(task_.queues())) return State::kWaiting;
      if (!task_.staged.empty()) staging_.emplace(task_, launcher.pools(), stream.stream);
      places_ = launcher.make_resumable(task_);
      running_ = launcher.launch_phase(task_, kit::kYields);
      return State::kBusy;
    }

    const auto* ended = kit::at<std::uint64_t>(task_.call.resume);
    const bool moved = has_moved();
    gave_up_ = !moved && !keeps_waiting();
    if (gave_up_ || std::all_of(ended, ended + task_.call.lanes, [](std::uint64_t word) { return word != 0; })) {
      if (staging_) staged_ = staging_->finish(stream.stream);
      running_ = launcher.pools().record(stream);
      ending_ = true;
      return State::kBusy;
    }
    running_ = launcher.launch_phase(task_, kit::kYields | kit::kResumes);
    return moved ? State::kBusy : State::kWaiting;
  }

  bool has_moved() {
    const std::size_t words = kit::resume_bytes(task_.call) / 8;
    const std::span now{kit::at<std::uint64_t>(task_.call.resume), words};
    if (std::equal(now.begin(), now.end(), seen_.begin(), seen_.end())) return false;
    seen_.assign(now.begin(), now.end());
    moved_at_ = Clock::now();
    return true;
  }

  /// No kernel waits long enough to notice a timeout, so this does.
  [[nodiscard]] bool keeps_waiting() const {
    const kit::Port& port = task_.program->ports().back();
    const auto idle = static_cast<std::uint64_t>(std::chrono::nanoseconds{Clock::now() - moved_at_}.count());
    return note_host_wait(task_.call, port.peer, port.writes != 0, task_.extents.front().bytes, idle);
  }

  GpuExecutor& executor_;
  Task task_;
  EventRef running_;
  std::optional<GpuStaging> staging_;
  PinnedBuffer places_;
  PinnedBuffer staged_;
  std::vector<std::uint64_t> seen_;
  Clock::time_point moved_at_;
  transport::Delivery delivery_;
  bool ending_ = false;
  bool gave_up_ = false;
};

/// Ends when the pending calls have been launched, and the GPU has passed them and `end`, which may be null.
class LaunchWait final : public AsyncOp {
 public:
  LaunchWait(GpuExecutor& executor, std::vector<std::shared_ptr<PendingLaunch>> pending, EventRef end)
      : executor_{executor}, pending_{std::move(pending)} {
    if (end != nullptr) events_.push_back(std::move(end));
  }

  State poll() override {
    const auto scope = executor_.at_home();
    for (; !pending_.empty(); pending_.pop_back(), idle_.reset()) {
      try {
        EventRef done = pending_.back()->poll(idle_.tick());
        if (done == nullptr) return State::kWaiting;
        events_.push_back(std::move(done));
      } catch (...) {
        error_ = current_error();  // Those that were launched must still leave the buffers first.
      }
    }
    try {
      for (; !events_.empty(); events_.pop_back()) {
        if (!events_.back()->reached()) return State::kWaiting;
      }
    } catch (...) {
      executor_.monitor().fail_with_current();
    }
    if (error_) throw Error{*error_};
    executor_.monitor().throw_if_stopped();
    return executor_.poll_delivery(delivery_);
  }

 private:
  GpuExecutor& executor_;
  std::vector<std::shared_ptr<PendingLaunch>> pending_;
  std::vector<EventRef> events_;
  IdleTimer idle_;
  std::optional<Error> error_;
  transport::Delivery delivery_;
};

}  // namespace tutti::exec
