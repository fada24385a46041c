#include "exec/executor.hpp"

#include <algorithm>
#include <array>

#include "device/kit/detail/notes.hpp"

namespace tutti::exec {

void RankOps::clear() noexcept {
  for (Task& task : collectives()) task.release();
  task_count_ = 0;
  transfers.clear();
  streams.clear();
  has_streamless = false;
  entered.clear();
}

void RankOps::add(const Task& task) {
  if (task_count_ == tasks_.size()) tasks_.emplace_back();
  tasks_[task_count_] = task;
  ++task_count_;
}

Task& RankOps::enter(Task& task) {
  executor.enter(task);
  if (executor.monitor().log().is_written()) entered.push_back(task.record);
  return task;
}

void RankOps::add_op(std::uint64_t queue, std::unique_ptr<AsyncOp> op) const {
  group->completion->driven_by(executor.engine());
  executor.engine()->add(queue, std::move(op), *group->completion);
}

void RankOps::examine_streams() {
  if (!streams.empty() && executor.driver() == nullptr)
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "a stream was given, but there is no CUDA driver; pass none");
  for (device::StreamState& stream : streams) {
    stream = device::StreamState::of(stream.stream);
    if (stream.capture != capture() || (stream.capture != 0 && (has_streamless || group->wants_request))) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "a captured call cannot have a request, or share a group with its rank's calls outside the capture; submit "
           "them apart");
    }
  }
}

Executor::Executor(const transport::RankContext& context, std::shared_ptr<kit::Status> status)
    : context_{context},
      rank_{context.control->rank()},
      driver_{device::find_driver(*context.settings)},
      monitor_{context_, std::move(status)},
      engine_{std::make_shared<ProgressEngine>(
          context.topology->crowded(rank_),
          [place = context.topology->place(rank_)] { transport::bind_thread_near(place); },
          [this](const Error& error) { return fail_work(error); })} {}

void Executor::start(const Geometry& geometry, WatchdogHooks hooks) {
  loader_ = std::make_unique<ProgramLoader>(context_, geometry, monitor_.status());
  loader_->open(context_);
  prepare_home();
  hooks.next_in_lanes = [this] { return engine_->idle() ? next_in_lanes() : 0; };
  hooks.was_attended = [this] { return engine_->was_attended(); };
  hooks.notes_all_waits = notes_all_waits();
  monitor_.start(std::move(hooks), [this] { wake(); });
}

std::unique_ptr<RankOps> Executor::take_ops(bool of_transfers) {
  std::unique_ptr<RankOps> spare = spare_ops_[of_transfers ? 1 : 0].take();
  return spare != nullptr ? std::move(spare) : make_ops(of_transfers);
}

void Executor::keep_ops(std::unique_ptr<RankOps> ops) noexcept {
  constexpr std::size_t kMostKeptCalls = 1024;  // A task takes about 1 KiB.
  if (ops->collectives().size() + ops->transfers.size() > kMostKeptCalls) return;
  ops->clear();
  Spares<RankOps, 2>& spares = spare_ops_[ops->of_transfers ? 1 : 0];
  spares.keep(std::move(ops));
}

void Executor::measure(Task& task) {
  if ((task.call.flags & kit::kUneven) == 0) return;
  std::array<std::uint64_t, 2> bytes{};
  for (std::size_t i = 0; i < task.extents.size(); ++i)
    bytes[i < task.call.extent_counts[0] ? 0 : 1] += task.extents[i].bytes;
  task.record.bytes = task.is_transfer() ? bytes[0] + bytes[1] : std::max(bytes[0], bytes[1]);
  if ((task.call.flags & kit::kDynamic) != 0) task.record.bytes = 0;  // Only the kernel learns its counts.
}

AsyncOp::State Executor::poll_delivery(transport::Delivery& delivery) const {
  transport::Proxy* proxy = loader_->links().proxy();
  const bool done = proxy == nullptr || proxy->has_delivered(delivery) || kit::aborted(loader_->blank_call());
  return done ? AsyncOp::State::kDone : AsyncOp::State::kWaiting;
}

Error Executor::fail_work(const Error& error) noexcept {
  const Error failure = monitor_.record_failure(error);
  // Work that ends on a local error has not waited for its kernels.
  if (error.status() == TUTTI_ERROR_OUT_OF_MEMORY || error.status() == TUTTI_ERROR_DEVICE) await_launches();
  return failure;
}

void Executor::await_quiet() noexcept {
  engine_->drain_all();
  await_launches();
}

void Executor::close() noexcept {
  monitor_.cancel();
  stop();
  try {
    if (loader_ != nullptr) loader_->close();
  } catch (...) {
    context_.failure->raise(current_error());
  }
  monitor_.stop();
}

}  // namespace tutti::exec
