#include "exec/jobs.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "exec/backoff.hpp"
#include "exec/gpu_staging.hpp"

namespace tutti::exec {
namespace {

using State = Job::State;

/// The last stage of every call, whose own result is complete by then. So a failure or a destroy only ends the wait.
State poll_delivery(const Runner& runner, transport::Delivery& delivery) {
  transport::Proxy* proxy = runner.links().proxy();
  const bool done = proxy == nullptr || proxy->has_delivered(delivery) || kit::aborted(runner.blank_call());
  return done ? State::kDone : State::kWaiting;
}

class HostJob final : public Job {
 public:
  HostJob(Runner& runner, Task task) : task_{std::move(task)}, run_{runner, task_, worker_} {}
  State poll() override { return run_.poll(); }

 private:
  Task task_;
  HostWorker worker_;
  HostRun run_;
};

class PolledGpuJob final : public Job {
 public:
  PolledGpuJob(Runner& runner, Task task, MarkerRef ready)
      : runner_{runner}, task_{std::move(task)}, running_{std::move(ready)} {}

  State poll() override {
    const HomeScope scope{runner_};
    try {
      return advance();
    } catch (...) {
      runner_.fail_with_current();
    }
  }

 private:
  State advance() {
    GpuLauncher& launcher = runner_.launcher();
    const StreamState stream = launcher.stream(GpuLauncher::kPolled);
    if (!running_->reached()) return State::kWaiting;
    if (ending_) {
      if (gave_up_) throw runner_.stop_reason();
      runner_.check_outcome();
      return poll_delivery(runner_, delivery_);
    }
    if (places_ == nullptr) {
      runner_.check_outcome();  // It must not take the place of one that failed.
      if (!launcher.order().is_clear(task_)) return State::kWaiting;
      if (!task_.staged.empty()) staging_.emplace(task_, launcher.pools(), stream.stream);
      places_ = launcher.prepare_phases(task_);
      running_ = launcher.launch_phase(task_, kit::kYields);
      return State::kBusy;
    }

    const auto* ended = kit::at<std::uint64_t>(task_.call.resume);
    const bool moved = has_moved();
    gave_up_ = !moved && !keeps_waiting();
    if (gave_up_ || std::all_of(ended, ended + task_.call.lanes, [](std::uint64_t word) { return word != 0; })) {
      if (staging_) staged_ = staging_->finish(stream.stream);
      running_ = launcher.pools().mark(stream);
      ending_ = true;
      return State::kBusy;
    }
    running_ = launcher.launch_phase(task_, kit::kYields | kit::kResumes);
    return moved ? State::kBusy : State::kWaiting;
  }

  bool has_moved() {
    const std::size_t words = resume_bytes(task_.call.lanes, task_.call.channel_count) / 8;
    const std::span now{kit::at<std::uint64_t>(task_.call.resume), words};
    if (std::equal(now.begin(), now.end(), seen_.begin(), seen_.end())) return false;
    seen_.assign(now.begin(), now.end());
    moved_at_ = Clock::now();
    return true;
  }

  /// No kernel waits long enough to notice a timeout, so this does.
  [[nodiscard]] bool keeps_waiting() const {
    const kit::Port& port =
        *(reinterpret_cast<const kit::Port*>(task_.program->words.data() + task_.program->words.size()) - 1);
    const auto idle = static_cast<std::uint64_t>(std::chrono::nanoseconds{Clock::now() - moved_at_}.count());
    return note_host_wait(task_.call, port.peer, port.writes != 0, task_.extents.front().bytes, idle);
  }

  Runner& runner_;
  Task task_;
  MarkerRef running_;
  std::optional<GpuStaging> staging_;
  Parcel places_;
  Parcel staged_;
  std::vector<std::uint64_t> seen_;
  Clock::time_point moved_at_;
  transport::Delivery delivery_;
  bool ending_ = false;
  bool gave_up_ = false;
};

class GpuWaitJob final : public Job {
 public:
  GpuWaitJob(Runner& runner, std::vector<DepositRef> deposits, std::vector<MarkerRef> markers)
      : runner_{runner}, deposits_{std::move(deposits)}, markers_{std::move(markers)} {}

  State poll() override {
    const HomeScope scope{runner_};
    for (; !deposits_.empty(); deposits_.pop_back(), idle_.reset()) {
      try {
        if (!runner_.meeting()->poll(*deposits_.back(), idle_.tick())) return State::kWaiting;
        markers_.push_back(deposits_.back()->done);
      } catch (...) {
        error_ = current_error();  // Those that were launched must still leave the buffers first.
      }
    }
    try {
      for (; !markers_.empty(); markers_.pop_back()) {
        if (!markers_.back()->reached()) return State::kWaiting;
      }
    } catch (...) {
      runner_.fail_with_current();
    }
    if (error_) throw Error{*error_};
    runner_.check_outcome();
    return poll_delivery(runner_, delivery_);
  }

 private:
  Runner& runner_;
  std::vector<DepositRef> deposits_;
  std::vector<MarkerRef> markers_;
  IdleTimer idle_;
  std::optional<Error> error_;
  transport::Delivery delivery_;
};

}  // namespace

Job::State HostRun::poll() {
  if (!computed_) {
    if (const State state = compute(); state != State::kDone) return state;
    computed_ = true;
  }
  if (proxy_ != nullptr && poll_delivery(runner_, delivery_) != State::kDone) return State::kWaiting;
  if (!task_.staged.empty()) stage_out();
  return State::kDone;
}

Job::State HostRun::compute() {
  if (!started_) {
    if (!task_.staged.empty()) stage_in();
    proxy_ = runner_.links().proxy();
    worker_.start(task_.call, task_.extents.data(), task_.program->words.data(), task_.own_steps, proxy_);
    started_ = true;
  }
  if (proxy_ != nullptr && kit::aborted(task_.call) && !std::exchange(took_last_data_, true)) proxy_->drain_arrived();
  const kit::Outcome outcome = worker_.poll();
  if (outcome == kit::Outcome::kDone) return State::kDone;
  if (outcome == kit::Outcome::kFailed) throw runner_.stop_reason();
  const bool carried = proxy_ != nullptr && proxy_->progress();
  return carried || outcome == kit::Outcome::kJob ? State::kBusy : State::kWaiting;
}

void HostRun::copy(const Piece& piece, void* to, const void* from) {
  if (piece.gpu < 0) {
    std::memcpy(to, from, piece.bytes);
    return;
  }
  const device::Gpu& gpu = runner_.foreign_gpu(piece.gpu);
  const device::ContextScope scope{gpu.context()};
  const device::RelaxedCapture relaxed;
  // The default stream may still be filling the buffer. It cannot be asked while another stream is captured.
  if (int status = 0; device::driver().stream_get_capture_info(nullptr, &status, nullptr, nullptr, nullptr, nullptr) ==
                      device::kSuccess) {
    device::check(device::driver().stream_synchronize(nullptr), "wait for the default stream");
  }
  gpu.copy(to, from, piece.bytes);
}

void HostRun::stage_in() {
  try {
    for (const Piece& piece : task_.staged) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays)
      std::byte* stand_in = stand_ins_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(piece.bytes)).get();
      task_.redirect(piece, device::address_of(stand_in));
      if (task_.fills(piece)) copy(piece, stand_in, device::pointer_to(piece.address));
    }
  } catch (...) {
    runner_.fail_with_current();
  }
}

void HostRun::stage_out() {
  try {
    for (std::size_t i = 0; i < stand_ins_.size(); ++i) {
      const Piece& piece = task_.staged[i];
      if (piece.buffer == TUTTI_OPERAND_OUTPUT) copy(piece, device::pointer_to(piece.address), stand_ins_[i].get());
    }
  } catch (...) {
    runner_.fail_with_current();
  }
}

void await_delivery(Runner& runner) {
  Backoff backoff{true};
  for (transport::Delivery delivery; poll_delivery(runner, delivery) != State::kDone;) backoff.pause();
}

std::unique_ptr<Job> host_job(Runner& runner, Task task) { return std::make_unique<HostJob>(runner, std::move(task)); }

std::unique_ptr<Job> polled_gpu_job(Runner& runner, Task task, MarkerRef ready) {
  return std::make_unique<PolledGpuJob>(runner, std::move(task), std::move(ready));
}

std::unique_ptr<Job> gpu_wait_job(Runner& runner, std::vector<DepositRef> deposits, std::vector<MarkerRef> markers) {
  return std::make_unique<GpuWaitJob>(runner, std::move(deposits), std::move(markers));
}

}  // namespace tutti::exec
