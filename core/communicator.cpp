#include "core/communicator.hpp"

#include <algorithm>
#include <csignal>

#include "base/log.hpp"
#include "core/peer_budget.hpp"
#include "exec/leftovers.hpp"
#include "exec/profiler_range.hpp"

namespace tutti::core {

Communicator::Communicator(const transport::Ticket& ticket, Equipment equipment, bool in_background)
    : equipment_{std::move(equipment)}, rank_{ticket.rank}, size_{ticket.size} {
  exec::free_leftovers();
  if (!in_background) {
    create(ticket);
    await_creation();
    return;
  }
  creating_ = true;
  creator_ = std::thread{[this, ticket] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    create(ticket);
    creating_ = false;
  }};
}

transport::Site Communicator::site() {
  return {mesh_.get(),          &failure_,
          &equipment_.settings, agreement_.model->topology(),
          equipment_.gpu,       &peer_budget(equipment_.settings)};
}

void Communicator::create(const transport::Ticket& ticket) {
  try {
    mesh_ = std::make_unique<transport::Mesh>(ticket, equipment_.settings, failure_);
    agreement_ = agree(*mesh_, equipment_.settings, equipment_.modules, equipment_.gpu, equipment_.tuning);
    runner_ = exec::Runner::create(site(), agreement_.model->geometry());
    runner_->keep(std::make_shared<ModuleKernels>(agreement_.kernels));
    dispatcher_ = std::make_unique<Dispatcher>(agreement_, equipment_.settings, *runner_);
    mesh_->on_report([this] { return report(); });
    log(TUTTI_LOG_INFO, rank_, "joined {} ranks on {} machines, at home on {}, with {} channels", size_,
        agreement_.model->topology()->view().machine_count,
        equipment_.gpu != nullptr ? fmt::format("GPU {}", equipment_.gpu->ordinal()) : "the host", runner_->lanes());
    created_.store(true, std::memory_order_release);
  } catch (...) {
    failure_.raise(current_error());
    if (runner_ != nullptr) runner_->close();
    runner_.reset();
  }
}

void Communicator::await_creation_slowly() {
  if (creator_.joinable()) creator_.join();
  if (!created_) throw failure_.error();
}

Communicator::~Communicator() {
  if (creating_) abort();
  if (creator_.joinable()) creator_.join();
  if (runner_ != nullptr) runner_->close();
  // The other ranks should hear that this one has left before it frees GPU memory, which may wait for their kernels.
  mesh_.reset();
  task_ = {};
  dispatcher_.reset();
  for (tutti_window& window : windows_) exec::leave_over(std::move(window.memory));
  exec::leave_over(std::move(runner_));
  exec::leave_over(std::make_shared<Agreement>(std::move(agreement_)));
  exec::free_leftovers();
}

Error Communicator::status() const {
  const bool creating = creating_;
  if (failure_.raised()) return failure_.error();
  if (creating) return {TUTTI_IN_PROGRESS, "the communicator is being created"};
  if (std::optional<Error> suspicion = runner_->watchdog().suspicion()) return *std::move(suspicion);
  return {TUTTI_OK, ""};
}

void Communicator::abort() {
  // A fault that came first is the better explanation.
  if (created_.load(std::memory_order_acquire) && runner_->watchdog().suspicion())
    static_cast<void>(runner_->stop_reason());
  failure_.raise(
      {TUTTI_ERROR_ABORTED, fmt::format("rank {} aborted the communicator; destroy it, or shrink it to go on", rank_)});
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
  const Clock::time_point start = runner_->log().traces() ? Clock::now() : Clock::time_point{};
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
  auto memory = std::make_shared<transport::Window>(site(), data, bytes);
  return &windows_.emplace_back(tutti_window{handle, std::move(memory), ++window_count_});
}

void Communicator::deregister_window(const tutti_window* window) {
  windows_.remove_if([&](const tutti_window& own) { return &own == window; });
  exec::free_leftovers();
}

}  // namespace tutti::core
