#include "exec/runner.hpp"

#include <algorithm>
#include <limits>

#include "base/log.hpp"
#include "exec/jobs.hpp"

namespace tutti::exec {

std::shared_ptr<Runner> Runner::create(const transport::RankContext& context, const Geometry& geometry) {
  auto runner = std::make_shared<Runner>(context, geometry);
  if (runner->launcher_ != nullptr) runner->launcher_->set_owner(runner);
  try {
    runner->start();
  } catch (...) {
    context.failure->raise(current_error());
    runner->close();
    throw;
  }
  return runner;
}

Runner::Runner(const transport::RankContext& context, const Geometry& geometry)
    : context_{context},
      geometry_{geometry},
      rank_{context.control->rank()},
      identity_{context.control->identity()},
      sharing_{context.topology->sharing(rank_)},
      driver_{device::find_driver(*context.settings)},
      log_{*context.settings, rank_},
      memory_{context.gpu},
      engine_{std::make_shared<Engine>(
          context.topology->crowded(rank_),
          [place = context.topology->place(rank_)] { transport::bind_thread_near(place); },
          [this](const Error& error) { return fail_work(error); })} {
  const HomeScope scope{*this};
  if (context.gpu != nullptr) {
    launcher_ = std::make_unique<GpuLauncher>(context.gpu, *context.settings, log_);
    const Parcel page = launcher_->pools().parcel(sizeof(kit::Status));
    status_ = {page, new (page.get()) kit::Status{}};
  } else {
    status_ = std::make_shared<kit::Status>();
  }
  const std::int64_t timeout = context.settings->timeout_ms;
  blank_call_ = {.lane_states = memory_.allocate(geometry.lanes() * sizeof(kit::LaneState)),
                 .rank_count = static_cast<std::uint32_t>(context.topology->size()),
                 .counter_start = context.settings->counter_start,
                 .status = device::address_of(status_.get()),
                 .timeout_nanoseconds = timeout < 0 ? std::numeric_limits<std::uint64_t>::max()
                                                    : static_cast<std::uint64_t>(timeout) * 1'000'000};
}

/// The part of construction that gives the mesh handlers, and so must be undone by close().
void Runner::start() {
  links_ = std::make_unique<transport::Links>(context_);
  ports_ = std::make_unique<Ports>(context_, geometry_, *links_, memory_);
  watchdog_ = std::make_unique<Watchdog>(context_, *status_, log_, [this] { return next_in_lanes(); });
  watchdog_->start();
  if (launcher_ != nullptr) {
    if (context_.settings->timeout_ms >= 0) kernel_timer_.emplace(*status_, blank_call_.timeout_nanoseconds);
    // Processes come and go on a GPU, and change this one's part of its blocks.
    context_.control->on_tick([this, due = Deadline{0}]() mutable {
      if (!due.passed()) return;
      due = Deadline{1000};
      launcher_->budget().recount();
    });
  }
  if (sharing_ == TUTTI_SHARING_ONE_LAUNCH)
    meeting_ = Meeting::of(identity_, context_.gpu->context(), context_.topology->ranks_on_gpu(rank_));
  if (sharing_ == TUTTI_SHARING_PHASES) {
    launcher_->take_turns(links_->doorbell(rank_, 0), links_->doorbell(rank_, 1));
    // A peer that makes another call, or none, never rings. This lets the last phase run, which sees the timeout.
    context_.control->on_tick([this] { launcher_->ring_doorbells(); });
  }
  on_failure_.emplace(*context_.failure, [this](const Error& error) {
    tutti::log(TUTTI_LOG_ERROR, rank_, "{}", error.what());
    stop_lanes();
  });
}

Runner::~Runner() = default;

void Runner::stop_lanes() {
  kit::store_release(device::address_of(&status_->abort), 1);
  if (launcher_ != nullptr) launcher_->ring_doorbells();
}

std::shared_ptr<const Program> Runner::install(const ProgramBuilder& builder) {
  try {
    auto program = std::make_shared<Program>(builder.finish(ports_.get(), true));
    if (!program->errands.words.empty()) program->resident_errands = memory_.store(program->errands.words);
    if (sharing_ == TUTTI_SHARING_PHASES)
      program->resume = memory_.allocate(resume_bytes(lanes(), program->channel_count));
    if (gpu() != nullptr) program->resident = memory_.store(program->words);
    return program;
  } catch (...) {
    fail_with_current();
  }
}

Task Runner::transfer_task(std::span<const Transfer> transfers) {
  Task task{.call = blank_call_};
  kit::Call& call = task.call;
  const auto sends = static_cast<std::uint32_t>(
      std::count_if(transfers.begin(), transfers.end(), [](const Transfer& t) { return t.sends; }));
  call.extent_counts[0] = sends;
  call.extent_counts[1] = static_cast<std::uint32_t>(transfers.size()) - sends;
  task.extents.resize(transfers.size());

  ProgramBuilder builder;
  std::array<std::uint32_t, 2> next{};  // Receives, sends.
  for (std::size_t i = 0; i < transfers.size();) {
    const Transfer& head = transfers[i];
    const std::array<std::uint32_t, 2> first = next;
    // Sends to self and their receives share one run, in any order.
    for (; i < transfers.size() && transfers[i].peer == head.peer &&
           (transfers[i].sends == head.sends || head.peer == rank_);
         ++i) {
      const Transfer& transfer = transfers[i];
      task.extents[transfer.sends ? next[1]++ : sends + next[0]++] = {transfer.address, transfer.bytes};
    }
    task.transfer_queues.push_back(head.queue(rank_));
    const std::size_t side = head.sends ? 1 : 0;
    if (head.peer == rank_) {
      builder.add_copies(first[1], first[0], next[1] - first[1]);
    } else {
      builder.add_transfers(head.peer, head.sends, first[side], next[side] - first[side]);
    }
  }
  task.program = std::make_shared<Program>(builder.finish(ports_.get()));

  const bool linked = task.program->port_count != 0;
  call.flags = kit::kUneven | kit::kTransfer;
  const kit::QueueShape queue = geometry_.queue(Family::kTransfer);
  call.tile_bytes = linked ? queue.slot_bytes - kit::kSlotOverhead : 1U << 20U;
  call.lanes = linked ? queue.lanes : geometry_.lanes();
  call.lane_reciprocal = kit::reciprocal_of(call.lanes);
  call.op = TUTTI_NO_OP;
  call.element_bytes = 1;
  task.program->describe_in(call);
  task.record = {.collective = transfers.size() != 1 ? "transfers" : (transfers[0].sends ? "send" : "recv"),
                 .count = transfers.size()};
  if (launcher_ != nullptr) task.kernel = launcher_->transfer_kernel();
  for (const std::uint32_t buffer : {TUTTI_OPERAND_INPUT, TUTTI_OPERAND_OUTPUT})
    plan_staging(task, buffer, 0, driver_, gpu());
  return task;
}

void Runner::connect_transfers(std::span<const Transfer> transfers) {
  std::vector<PortName> names;
  for (const Transfer& transfer : transfers) {
    const PortName name{transfer.peer, Family::kTransfer, 0, transfer.sends};
    if (transfer.peer != rank_ && (names.empty() || names.back().key() != name.key())) names.push_back(name);
  }
  ports_->connect(names);
}

void Runner::enter(Task& task) {
  log_.add(task.record, !task.is_transfer());
  task.call.id = task.record.id;
  if (log_enabled(TUTTI_LOG_DEBUG)) tutti::log(TUTTI_LOG_DEBUG, rank_, "{}", task.record.describe());
}

Runner::ControlCall::ControlCall(Runner& runner, const char* name) : runner_{runner} {
  CallRecord record{.collective = name, .stamp = static_cast<std::uint32_t>(mix_hash(0, name))};
  runner.log_.add(record, true);
  label_ = {name, runner.log_.by_sequence(record.sequence) ? record.sequence : 0};
  runner.watchdog_->set_in_control_call(true);
}

/// The caller is in a control call, so once the collectives have ended no other can start.
std::uint64_t Runner::next_in_lanes() {
  if (!engine_->idle()) return 0;
  kit::LaneState state{};
  if (launcher_ == nullptr) {
    state = *kit::at<kit::LaneState>(blank_call_.lane_states);
  } else {
    const HomeScope scope{*this};
    if (!context_.settings->graph_order || !launcher_->order().is_clear({&kCollectiveQueue, 1})) return 0;
    gpu()->copy(&state, device::pointer_to(blank_call_.lane_states), sizeof state);
  }
  return static_cast<std::uint32_t>(state.collectives + 1);
}

void Runner::run_on_host(Task& task) {
  engine_->drain(kCollectiveQueue);
  HostRun run{*this, task, worker_};
  Backoff backoff{engine_->crowded()};
  for (Job::State state = run.poll(); state != Job::State::kDone; state = run.poll()) {
    state == Job::State::kBusy ? backoff.reset() : backoff.pause();
  }
}

MarkerRef Runner::enqueue(Task& task, const StreamState& stream) {
  try {
    const Launched alone{launcher_.get(), &task};
    return launcher_->launch({&alone, 1}, stream);
  } catch (...) {
    fail_with_current();
  }
}

void Runner::run_on_gpu(Task& task) {
  try {
    const StreamState stream = launcher_->stream(GpuLauncher::kCollectives);
    launcher_->follow_default_stream(stream);
    enqueue(task, stream)->await();
    await_delivery(*this);
  } catch (...) {
    throw fail_work(current_error());
  }
  check_outcome();
}

void Runner::check_outcome() {
  if (has_stopped()) throw stop_reason();
}

Error Runner::stop_reason() {
  if (closing_ && !context_.failure->raised()) {
    return with_open_loans(
        {TUTTI_ERROR_ABORTED, "the communicator was destroyed before the call ended; wait for calls first"});
  }
  return with_open_loans(watchdog_->settle());
}

std::string Runner::open_loans() const {
  const std::uint64_t borrower = kit::load_acquire(device::address_of(&status_->borrower));
  if (borrower == 0) return {};
  const auto peer = static_cast<std::int32_t>(borrower - 1);
  const bool several = kit::load_acquire(device::address_of(&status_->several_borrowers)) != 0;
  if (!several && context_.control->state_of(peer) == transport::PeerState::kLost) return {};
  return fmt::format(
      "rank {}{} stopped in the middle of using rank {}'s buffers, and may still read or write them if it goes on; do "
      "not use them again until its process has ended",
      peer, several ? ", among others," : "", rank_);
}

Error Runner::with_open_loans(const Error& error) noexcept try {
  const std::string warning = open_loans();
  if (warning.empty()) return error;
  Error told{error.status(), fmt::format("{}. Beware: {}", error.what(), warning)};
  told_of_loans_ = true;
  return told;
} catch (...) {
  return error;
}

std::optional<Error> Runner::untold_open_loans() noexcept try {
  const std::string warning = told_of_loans_ ? std::string{} : open_loans();
  return warning.empty() ? std::nullopt : std::optional{Error{TUTTI_ERROR_TIMEOUT, warning}};
} catch (...) {
  return current_error();
}

Error Runner::record_failure(const Error& error) noexcept {
  if (closing_) return error;
  context_.failure->raise(error);
  // This rank has missed a call. One that is queued behind it must not take its place in the peers' eyes.
  kit::report_stop(blank_call_);
  return with_open_loans(context_.failure->error());
}

Error Runner::fail_work(const Error& error) noexcept {
  const Error failure = record_failure(error);
  // Work that ends on a local error has not waited for its kernels.
  if (error.status() == TUTTI_ERROR_OUT_OF_MEMORY || error.status() == TUTTI_ERROR_DEVICE) await_launches();
  return failure;
}

void Runner::await_launches() noexcept try {
  if (launcher_ == nullptr) return;
  const HomeScope scope{*this};
  if (meeting_ != nullptr) meeting_->leave(rank_);
  launcher_->order().await_all();
  const device::RelaxedCapture relaxed;
  device::check(device::driver().stream_synchronize(launcher_->stream(GpuLauncher::kPolled).stream), "end a transfer");
} catch (...) {
  tutti::log(TUTTI_LOG_WARN, rank_, "{}", current_error().what());  // A broken context runs nothing any more.
}

void Runner::await_quiet() noexcept {
  engine_->drain_all();
  await_launches();
}

void Runner::fail_with_current() { throw record_failure(current_error()); }

std::uint32_t Runner::resident_blocks() const {
  const auto blocks =
      static_cast<std::uint32_t>(context_.topology->place(rank_).multiprocessors) * kit::kBlocksPerMultiprocessor;
  return blocks / static_cast<std::uint32_t>(context_.topology->ranks_on_gpu(rank_).size());
}

bool Runner::is_host_mate(std::int32_t peer) const {
  const transport::Place& own = context_.topology->place(rank_);
  const transport::Place& other = context_.topology->place(peer);
  return !other.on_gpu && other.machine == own.machine && other.process == own.process;
}

const device::Gpu& Runner::foreign_gpu(int ordinal) {
  const std::lock_guard lock{foreign_mutex_};
  std::shared_ptr<device::Gpu>& found = foreign_gpus_[ordinal];
  if (found == nullptr) found = device::Gpu::open(ordinal, *context_.settings);
  return *found;
}

transport::Links::Usage Runner::usage() {
  transport::Links::Usage usage = links_->usage();
  if (launcher_ != nullptr) {
    usage.device_bytes += memory_.total_bytes();
    usage.host_bytes += launcher_->pools().pinned_bytes();
  }
  return usage;
}

void Runner::flush() {
  engine_->drain_all();
  if (launcher_ != nullptr) {
    const HomeScope scope{*this};
    try {
      launcher_->order().await_all();
    } catch (...) {
      throw fail_work(current_error());
    }
    await_delivery(*this);
  }
  check_outcome();
}

void Runner::close() noexcept {
  // Each part must happen, whatever became of those before it.
  const auto attempt = [this](auto part) {
    try {
      part();
    } catch (...) {
      context_.failure->raise(current_error());
    }
  };
  // A fault that nobody has explained yet must still reach the other ranks.
  attempt([&] {
    if (watchdog_ != nullptr && watchdog_->suspicion()) static_cast<void>(watchdog_->settle());
  });
  closing_ = true;
  stop_lanes();
  if (meeting_ != nullptr) meeting_->leave(rank_);
  engine_->stop();
  await_launches();
  if (launcher_ != nullptr) launcher_->budget().forget(launcher_.get());
  kernel_timer_.reset();
  on_failure_.reset();
  attempt([&] {
    if (links_ != nullptr) links_->close();
  });
  context_.control->stop_handlers();
  watchdog_.reset();
  meeting_.reset();
}

}  // namespace tutti::exec
