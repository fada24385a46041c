#include "core/communicator.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "core/peer_budget.hpp"
#include "exec/leftovers.hpp"
#include "exec/profiler_range.hpp"

namespace tutti::core {

Communicator::Communicator(Entry entry, Equipment equipment)
    : entry_{std::move(entry)},
      equipment_{std::move(equipment)},
      rank_{entry_.ticket.rank},
      size_{entry_.ticket.size} {}

void Communicator::start(bool in_background) {
  exec::free_leftovers();
  if (!in_background) return create();
  creating_ = true;
  creator_ = start_thread("tutti-create", [this] {
    create();
    creating_ = false;
  });
}

transport::RankContext Communicator::context() {
  return {control_,
          failure_.get(),
          &equipment_.settings,
          agreement_.model->topology(),
          equipment_.gpu,
          &peer_budget(equipment_.settings)};
}

void Communicator::join_ranks() {
  const std::shared_ptr<Failure> stranded = std::move(entry_.stranded);
  std::optional<Failure::Subscription> on_stranded;
  std::optional<Failure::Subscription> on_parent_failure;
  if (stranded != nullptr) on_stranded.emplace(*stranded, [this](const Error& error) { failure_->raise(error); });
  if (entry_.parent_failure != nullptr) {
    on_parent_failure.emplace(*entry_.parent_failure, [this](const Error& error) {
      if (error.status() != TUTTI_ERROR_ABORTED) failure_->raise(error);  // An abort has kSplitGraceMs.
    });
  }
  control_ = &control_storage_.emplace(entry_.ticket, equipment_.settings, *failure_);
}

void Communicator::create() noexcept {
  try {
    join_ranks();
    shrinker_ = std::make_unique<Shrinker>(*control_, *failure_);
    shrinker_->start();
    join_watch_ = std::make_unique<JoinWatch>(*control_, *failure_);
    join_watch_->start();
    agreement_ = agree(*control_, equipment_.settings, equipment_.modules, equipment_.gpu, equipment_.tuning);
    runner_ = exec::Runner::create(context(), agreement_.model->geometry());
    runner_->keep(agreement_.kernels);
    dispatcher_ = std::make_unique<Dispatcher>(agreement_, equipment_.settings, *runner_);
    control_->on_report([this] { return report(); });
    log(TUTTI_LOG_INFO, rank_, "joined {} ranks on {} machines, at home on {}, with {} channels", size_,
        agreement_.model->topology()->view().machine_count,
        equipment_.gpu != nullptr ? fmt::format("GPU {}", equipment_.gpu->ordinal()) : "the host", runner_->lanes());
    failure_->end_creation();
    created_.store(true, std::memory_order_release);
  } catch (...) {
    failure_->raise(current_error());
    const tutti_status_t status = failure_->status();
    if (entry_.parent_failure != nullptr && !is_refusal(status) && status != TUTTI_ERROR_ABORTED)
      entry_.parent_failure->raise(failure_->error());
    if (runner_ != nullptr) runner_->close();
    exec::leave_over(std::exchange(runner_, nullptr));
  }
}

void Communicator::await_creation_slowly() {
  if (creator_.joinable()) creator_.join();
  if (!created_) throw failure_->error();
}

std::optional<Error> Communicator::close() noexcept {
  if (creating_) raise_abort();
  if (creator_.joinable()) creator_.join();
  if (!created_.exchange(false)) return std::nullopt;
  runner_->close();
  return runner_->untold_open_loans();
}

Communicator::~Communicator() {
  static_cast<void>(close());
  // The other ranks should hear that this one has left before it frees GPU memory, which may wait for their kernels.
  control_storage_.reset();
  task_ = {};
  dispatcher_.reset();
  for (tutti_window& window : windows_) exec::leave_over(std::move(window.memory));
  exec::leave_over(std::move(runner_));
  exec::leave_over(std::move(agreement_.kernels));
  exec::leave_over(std::move(equipment_.budget));
  exec::leave_over(std::move(equipment_.gpu));
  exec::free_leftovers();
}

Error Communicator::status() const {
  origin_.require_own("communicator");
  const bool creating = creating_;
  if (failure_->raised()) return created_ ? runner_->with_open_loans(failure_->error()) : failure_->error();
  if (creating) return {TUTTI_IN_PROGRESS, "the communicator is being created"};
  if (std::optional<Error> suspicion = runner_->watchdog().suspicion()) return runner_->with_open_loans(*suspicion);
  return {TUTTI_OK, ""};
}

void Communicator::abort() {
  origin_.require_own("communicator");
  raise_abort();
}

void Communicator::raise_abort() noexcept {
  try {
    // A fault that came first is the better explanation.
    if (created_.load(std::memory_order_acquire) && runner_->watchdog().suspicion())
      static_cast<void>(runner_->stop_reason());
    failure_->raise({TUTTI_ERROR_ABORTED,
                     fmt::format("rank {} aborted the communicator; destroy it, or shrink it to go on", rank_)});
  } catch (...) {
    failure_->raise(current_error());  // That ends its waits just as well.
  }
}

void Communicator::prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task) {
  dispatcher_->prepare(call, options, task);
  last_algorithm_ = task.record.algorithm;
  last_kernel_ = task.kernel.entry;
  last_call_.channels = task.call.lanes;
}

const tutti_call_info_t& Communicator::last_call() {
  last_call_ = {.channels = last_call_.channels};
  std::string_view{last_algorithm_}.copy(std::begin(last_call_.algorithm), sizeof last_call_.algorithm - 1);
  std::string_view{last_kernel_}.copy(std::begin(last_call_.kernel), sizeof last_call_.kernel - 1);
  return last_call_;
}

std::shared_ptr<exec::Completion> Communicator::call(std::span<const CallArguments> calls,
                                                     const tutti_options_t& options, exec::Batch* group,
                                                     bool wants_request) {
  const exec::ProfilerRange range{calls.back().collective};
  const exec::HomeScope scope{*runner_};
  const exec::GivenStream stream = stream_of(options);
  const bool alone = runner_->gpu() != nullptr ? runner_->meeting() == nullptr : !stream.has_value();
  if (alone && calls.size() == 1 && group == nullptr && !wants_request) {
    run_alone(calls.front(), options);
    return nullptr;
  }

  // Only the last call is the caller's own; those before it carry its counts.
  std::vector<exec::Task> tasks(calls.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    prepare(calls[i], i + 1 == calls.size() ? options : tutti_options_t{.max_blocks = options.max_blocks}, tasks[i]);
  }
  exec::Batch own;
  for (exec::Task& task : tasks) (group != nullptr ? *group : own).add(*runner_, std::move(task), stream);
  return group != nullptr ? nullptr : own.submit(wants_request);
}

/// The short path, which allocates nothing once the call is cached.
void Communicator::run_alone(const CallArguments& call, const tutti_options_t& options) {
  const auto start = runner_->log().traces() ? exec::TraceClock::now() : exec::TraceClock::time_point{};
  prepare(call, options, task_);
  if (runner_->gpu() == nullptr) {
    runner_->enter(task_);
    runner_->run_on_host(task_);
  } else if (const exec::GivenStream stream = stream_of(options)) {
    const exec::StreamState state = exec::StreamState::of(*stream);
    runner_->enter(task_);
    if (state.capture == 0) runner_->watchdog().await_host_mates(task_.call, task_.record.sequence);
    runner_->enqueue(task_, state);
  } else {
    runner_->enter(task_);
    runner_->watchdog().await_host_mates(task_.call, task_.record.sequence);
    runner_->run_on_gpu(task_);
  }
  task_.windows = {};
  if (runner_->log().traces()) runner_->log().trace(task_.record, start);
}

tutti_window* Communicator::register_window(tutti_comm_t* handle, void* data, std::size_t bytes) {
  const exec::Runner::ControlCall call{*runner_, "window_register"};
  auto memory = std::make_shared<transport::Window>(context(), data, bytes, call.label());
  return &windows_.emplace_back(tutti_window{handle, std::move(memory), ++window_count_});
}

void Communicator::deregister_window(tutti_window* window) {
  if (origin_.inherited()) return;
  exec::leave_over(std::move(window->memory));
  windows_.remove_if([&](const tutti_window& own) { return &own == window; });
  exec::free_leftovers();
}

}  // namespace tutti::core
