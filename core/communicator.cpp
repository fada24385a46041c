#include "core/communicator.hpp"

#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "base/thread.hpp"
#include "core/membership.hpp"
#include "core/parent_ranks.hpp"
#include "core/peer_budget.hpp"
#include "exec/diagnose/profiler_range.hpp"
#include "exec/diagnose/trace.hpp"
#include "exec/gpu/deferred_free.hpp"
#include "exec/gpu/device_calls.hpp"
#include "exec/host/host_executor.hpp"
#include "exec/shared_gpu/policies.hpp"
#include "transport/control/lobby_client.hpp"
#include "transport/control/supervisor.hpp"

namespace tutti::core {

Communicator::Communicator(Entry entry, CommResources resources)
    : entry_{std::move(entry)},
      resources_{std::move(resources)},
      failure_{entry_.failure != nullptr ? entry_.failure : std::make_shared<Failure>()} {}

void Communicator::start(bool in_background) {
  exec::free_deferred();
  exec::Recorder::prepare(resources_.settings);
  if (!in_background) return create();
  creating_ = true;
  creator_ = start_thread("tutti-create", [this] {
    create();
    creating_ = false;
  });
}

transport::ControlPlane& Communicator::join_ranks(Failure* obstacle) {
  std::optional<Failure::Subscription> on_obstacle;
  std::optional<Failure::Subscription> on_parent_failure;
  if (obstacle != nullptr) on_obstacle.emplace(*obstacle, [this](const Error& error) { failure_->raise(error); });
  if (entry_.parent_failure != nullptr) {
    on_parent_failure.emplace(*entry_.parent_failure, [this](const Error& error) {
      // An abort has kSplitGraceMs.
      if (error.status() != TUTTI_ERROR_ABORTED) failure_->raise(in_parent_ranks(error, {}));
    });
  }
  return control_.emplace(entry_.ticket, resources_.settings, *failure_);
}

void Communicator::start_executor(transport::ControlPlane& control) {
  const transport::RankContext context{&control,
                                       failure_.get(),
                                       &resources_.settings,
                                       agreement_.model->topology(),
                                       resources_.gpu,
                                       &peer_budget(resources_.settings)};
  auto names = exec::JobRank::introduce(resources_.lineage, control, entry_.ticket, resources_.settings);
  const device::ContextScope scope{resources_.gpu != nullptr ? resources_.gpu->context() : nullptr};
  if (resources_.gpu != nullptr) {
    executor_ = std::make_shared<exec::GpuExecutor>(context, agreement_.kernels, exec::make_policy);
  } else {
    executor_ = std::make_shared<exec::HostExecutor>(context);
  }
  executor_->start(agreement_.model->geometry(),
                   {resources_.lineage.job_rank, std::move(names), [this] { return report(); }});
}

void Communicator::start_recording(transport::ControlPlane& control) {
  const std::string& pattern = resources_.settings.trace;
  std::unique_ptr<exec::Trace> trace;
  const bool is_created = entry_.descent.is_created() && agreement_.newcomers == 0;
  if (!pattern.empty()) trace = std::make_unique<exec::Trace>(pattern, rank(), control.identity(), is_created);
  exec::Monitor& monitor = executor_->monitor();
  monitor.log().write_to(recorder_.get(), std::move(trace));
  if (recorder_ == nullptr) return;
  recorder_->named(monitor.watchdog().name_of(rank()));
  control.on_tick([&, this] { recorder_->look(monitor, control, false); });
}

void Communicator::create() noexcept {
  try {
    std::optional<transport::LobbyClient> lobby;
    if (entry_.from_lobby) {
      entry_.ticket = lobby.emplace(resources_.settings, terms_of(resources_), *failure_).await_ticket();
      transport::tell_supervisor(resources_.settings, transport::SupervisorEvent::kAdmitted,
                                 transport::identity_of_growth(entry_.ticket.id));
    }
    recorder_ = exec::Recorder::open(resources_.settings, entry_.ticket, entry_.descent,
                                     resources_.gpu != nullptr ? resources_.gpu->ordinal() : -1, *failure_);
    transport::ControlPlane& control =
        join_ranks(lobby ? &lobby->obstacle() : std::exchange(entry_.obstacle, nullptr).get());
    // From here on the others may get the communicator, and lose this rank from it.
    transport::tell_supervisor(resources_.settings, transport::SupervisorEvent::kJoining, control.identity(), {rank()});
    if (recorder_) recorder_->joined(control.identity());
    membership_ = std::make_unique<Membership>(*this, control, failure_);
    membership_->start();
    agreement_ = agree(control, resources_, entry_.newcomers);
    start_executor(control);
    start_recording(control);
    dispatcher_ = std::make_unique<Dispatcher>(agreement_, resources_.settings, *executor_);
    if (resources_.gpu == nullptr) repeats_ = std::make_unique<Repeats>();
    control.on_report([this] { return report(); });
    log(TUTTI_LOG_INFO, rank(), "joined {} ranks on {} machines, at home on {}, with {} channels", size(),
        agreement_.model->topology()->view().machine_count,
        resources_.gpu != nullptr ? fmt::format("GPU {}", resources_.gpu->ordinal()) : "the host",
        agreement_.model->geometry().lanes());
    if (rank() >= size() - agreement_.newcomers) await_confirmation(control, resources_.settings);
    failure_->end_creation();
    transport::tell_supervisor(resources_.settings, transport::SupervisorEvent::kJoined, control.identity(), {rank()});
    created_.store(true, std::memory_order_release);
  } catch (...) {
    failure_->raise(current_error());
    if (entry_.from_lobby) transport::tell_supervisor(resources_.settings, transport::SupervisorEvent::kTurnedAway, 0);
    const tutti_status_t status = failure_->status();
    if (entry_.parent_failure != nullptr && !is_refusal(status) && status != TUTTI_ERROR_ABORTED)
      entry_.parent_failure->raise(creation_error());
    if (executor_ != nullptr) executor_->close();
    exec::defer_free(std::exchange(executor_, nullptr));
  }
}

void Communicator::await_creation_slowly() {
  if (creator_.joinable()) creator_.join();
  if (!created_) throw creation_error();
}

Error Communicator::creation_error() const {
  return entry_.parent_ranks.empty() ? failure_->error() : in_parent_ranks(failure_->error(), entry_.parent_ranks);
}

std::optional<Error> Communicator::close() noexcept {
  if (creating_) raise_abort();
  if (creator_.joinable()) creator_.join();
  if (!created_.exchange(false)) return std::nullopt;
  if (recorder_ && control_) recorder_->look(executor_->monitor(), *control_, true);
  executor_->close();
  return executor_->monitor().untold_open_loans();
}

Communicator::~Communicator() {
  static_cast<void>(close());
  // The other ranks should hear that this one has left before it frees GPU memory, which may wait for their kernels.
  control_.reset();
  task_ = {};
  repeats_.reset();
  dispatcher_.reset();
  for (tutti_window& window : windows_) exec::defer_free(std::move(window.memory));
  exec::defer_free(std::move(executor_));
  exec::defer_free(std::move(agreement_.kernels));
  exec::defer_free(std::move(resources_.budget));
  exec::defer_free(std::move(resources_.gpu));
  exec::free_deferred();
}

Error Communicator::status() const {
  origin_.require_own("communicator");
  const bool creating = creating_;
  if (failure_->raised()) return created_ ? executor_->monitor().with_open_loans(failure_->error()) : creation_error();
  if (creating) return {TUTTI_IN_PROGRESS, "the communicator is being created"};
  if (std::optional<Error> suspicion = executor_->monitor().watchdog().suspicion())
    return executor_->monitor().with_open_loans(*suspicion);
  return {TUTTI_OK, ""};
}

void Communicator::abort() {
  origin_.require_own("communicator");
  raise_abort();
}

void Communicator::raise_abort() noexcept {
  try {
    // A fault that came first is the better explanation.
    if (created_.load(std::memory_order_acquire) && executor_->monitor().watchdog().suspicion())
      static_cast<void>(executor_->monitor().stop_reason());
    if (entry_.from_lobby && !created_)  // It may have no rank yet.
      failure_->raise({TUTTI_ERROR_ABORTED, "a newcomer aborted the communicator before it had joined"});
    if (failure_->raised()) return;
    failure_->raise({TUTTI_ERROR_ABORTED,
                     fmt::format("rank {} aborted the communicator; destroy it, or recover it to go on", rank())});
  } catch (...) {
    failure_->raise(current_error());  // That ends its waits just as well.
  }
}

void Communicator::prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task) {
  dispatcher_->prepare(call, options, task);
  note_last(task);
}

exec::Task& Communicator::task_for(const CallArguments& call, const tutti_options_t& options) {
  if (repeats_ == nullptr || !Repeats::suits(call, options)) return prepare(call, options, task_), task_;
  if (exec::Task* task = repeats_->find(call, executor_->driver())) return note_last(*task), *task;
  return repeats_->add(call, rank(), size(), [&](exec::Task& task) {
    const bool is_repeatable = dispatcher_->prepare(call, options, task);
    note_last(task);
    return is_repeatable;
  });
}

void Communicator::note_last(const exec::Task& task) {
  last_algorithm_ = task.record.algorithm;
  last_kernel_ = task.kernel.entry;
  last_module_ = static_cast<const ModuleServices*>(task.native.module);
  last_call_.channels = task.call.lanes;
}

const tutti_call_info_t& Communicator::last_call() {
  last_call_ = {.channels = last_call_.channels};
  std::string_view{last_algorithm_}.copy(std::begin(last_call_.algorithm), sizeof last_call_.algorithm - 1);
  std::string_view{last_module_ != nullptr ? last_module_->last_kernel() : last_kernel_}.copy(
      std::begin(last_call_.kernel), sizeof last_call_.kernel - 1);
  return last_call_;
}

std::vector<exec::Task> Communicator::parts_of(std::span<const CallArguments> calls, const tutti_options_t& options) {
  std::vector<exec::Task> tasks;
  for (const CallArguments& each : calls) {
    const tutti_options_t own = &each == &calls.back() ? options : tutti_options_t{.max_blocks = options.max_blocks};
    prepare(each, own, tasks.emplace_back());
    if (!tasks.back().native.is_composite()) continue;
    std::vector<exec::Task> parts = dispatcher_->expand(tasks.back(), own);
    tasks.pop_back();
    std::ranges::move(parts, std::back_inserter(tasks));
  }
  return tasks;
}

/// Has `add` put a call in the caller's group, or else in one of its own, which it runs.
template <typename Add>
void Communicator::join_group(Group* group, exec::Completion* request, Add add) {
  if (group != nullptr) return add(*group);
  const ScopeExit empty{[this] { lone_.clear(); }};
  add(lone_);
  lone_.run(request);
}

void Communicator::call(std::span<const CallArguments> calls, const tutti_options_t& options, Group* group,
                        exec::Completion* request) {
  const exec::ProfilerRange range{calls.back().collective};
  const auto scope = executor_->at_home();
  const exec::GivenStream stream = stream_of(options);
  exec::CallLog& log = executor_->monitor().log();
  const std::int64_t start = log.is_written() ? exec::record_time() : 0;
  // Their deregistration must find no other owner.
  const ScopeExit drop_windows{[&] {
    if (options.send_window != nullptr) task_.windows = {};
  }};
  exec::Task* const task = calls.size() == 1 ? &task_for(calls.front(), options) : nullptr;
  if (task == nullptr || task->native.is_composite()) [[unlikely]] {
    return join_group(group, request, [&](Group& joined) {
      for (const exec::Task& part : parts_of(calls, options)) joined.add(*executor_, part, stream);
    });
  }
  if (group != nullptr || request != nullptr || !executor_->runs_alone(stream)) {
    join_group(group, request, [&](Group& joined) { joined.add(*executor_, *task, stream); });
  } else {  // The short path.
    executor_->run(*task, stream);
    if (log.is_written()) {
      log.end(task->record, stream ? exec::records::Outcome::kEnqueued : exec::records::Outcome::kDone);
      log.trace(task->record, start);
    }
  }
}

void Communicator::transfer(const exec::Transfer& transfer, const tutti_options_t& options, Group* group,
                            exec::Completion* request) {
  const exec::ProfilerRange range{transfer.sends ? "send" : "recv"};
  join_group(group, request, [&](Group& joined) { joined.add(*executor_, transfer, stream_of(options)); });
}

void Communicator::flush() {
  executor_->flush();
  require_healthy();
}

tutti_window* Communicator::register_window(tutti_comm_t* handle, void* data, std::size_t bytes) {
  const exec::Monitor::ControlCall call{executor_->monitor(), "window_register"};
  auto memory = std::make_shared<transport::Window>(executor_->context(), data, bytes, call.label());
  return &windows_.emplace_back(tutti_window{handle, std::move(memory), ++window_count_});
}

void Communicator::deregister_window(tutti_window* window) {
  if (origin_.inherited()) return;
  exec::defer_free(std::move(window->memory));
  windows_.remove_if([&](const tutti_window& own) { return &own == window; });
  exec::free_deferred();
}

tutti_registration* Communicator::register_buffer(tutti_comm_t* handle, void* data, std::size_t bytes) {
  origin_.require_own("communicator");
  static_cast<void>(checked_bytes(bytes, 1, "`bytes`"));
  while (creating_) std::this_thread::sleep_for(std::chrono::milliseconds{1});
  if (!created_) throw creation_error();
  auto made = std::make_unique<tutti_registration>(tutti_registration{handle});
  tutti_registration* const registration = made.get();
  std::unique_lock lock{registration_mutex_};
  const bool is_first = registrations_.empty();
  registrations_.emplace(registration, std::move(made));
  lock.unlock();
  if (exec::NativeMemory* memory = executor_->native_memory()) {
    registration->range = memory->registrations().add(device::address_of(data), bytes);
  } else if (is_first) {
    log(TUTTI_LOG_INFO, rank(),
        "registering buffers changes nothing here: peers use them in place only where all ranks are GPUs of one island "
        "that each launch for themselves");
  }
  return registration;
}

void Communicator::deregister_buffer(tutti_registration* registration) {
  if (origin_.inherited()) return;
  std::unique_lock lock{registration_mutex_};
  const auto node = registrations_.extract(registration);
  lock.unlock();
  try {
    if (registration->range != nullptr) executor_->native_memory()->registrations().remove(registration->range);
  } catch (...) {
    executor_->monitor().fail_with_current();  // A graph might go on using the buffer.
  }
}

tutti_symmetric_t Communicator::symmetric(std::uint32_t key, std::size_t bytes) {
  return require_native_memory(*executor_).symmetric(exec::NativeMemory::kProgram, key, bytes);
}

tutti_mailbox_t Communicator::mailbox(std::uint32_t key, std::uint32_t lanes, std::uint32_t packets) {
  const auto scope = executor_->at_home();
  return require_native_memory(*executor_).mailbox(exec::NativeMemory::kProgram, key, lanes, packets);
}

tutti_device_call_t Communicator::device_call(std::string_view name) {
  check_name(name, "`name`", TUTTI_ERROR_INVALID_ARGUMENT);
  const auto scope = executor_->at_home();
  static_cast<void>(require_native_memory(*executor_));
  return executor_->device_calls()->of(std::string{name});
}

void* allocate_memory(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes) {
  exec::free_deferred();
  return transport::allocate_shareable(gpu, checked_bytes(bytes, 1, "`bytes`"));
}

void free_memory(void* data) {
  exec::defer_free(transport::free_shareable(data));
  exec::free_deferred();
}

}  // namespace tutti::core
