#include "exec/runner.hpp"

#include <algorithm>
#include <limits>

#include "base/log.hpp"
#include "exec/jobs.hpp"

namespace tutti::exec {

std::shared_ptr<Runner> Runner::create(const transport::Site& site, const Geometry& geometry) {
  auto runner = std::make_shared<Runner>(site, geometry);
  if (runner->launcher_ != nullptr) runner->launcher_->set_owner(runner);
  try {
    runner->start();
  } catch (...) {
    site.failure->raise(current_error());
    runner->close();
    throw;
  }
  return runner;
}

Runner::Runner(const transport::Site& site, const Geometry& geometry)
    : site_{site},
      geometry_{geometry},
      rank_{site.mesh->rank()},
      identity_{site.mesh->identity()},
      sharing_{site.topology->sharing(rank_)},
      driver_{device::find_driver(*site.settings)},
      log_{*site.settings, rank_},
      memory_{site.gpu},
      engine_{std::make_shared<Engine>(site.topology->crowded(rank_),
                                       [place = site.topology->place(rank_)] { transport::bind_thread_near(place); })} {
  const HomeScope scope{*this};
  if (site.gpu != nullptr) {
    launcher_ = std::make_unique<GpuLauncher>(site.gpu, *site.settings, log_);
    const Parcel page = launcher_->pools().parcel(sizeof(kit::Status));
    status_ = {page, new (page.get()) kit::Status{}};
  } else {
    status_ = std::make_shared<kit::Status>();
  }
  const std::int64_t timeout = site.settings->timeout_ms;
  blank_call_ = {.lane_states = memory_.allocate(geometry.lanes() * sizeof(kit::LaneState)),
                 .rank_count = static_cast<std::uint32_t>(site.topology->size()),
                 .counter_start = site.settings->counter_start,
                 .status = device::address_of(status_.get()),
                 .timeout_nanoseconds = timeout < 0 ? std::numeric_limits<std::uint64_t>::max()
                                                    : static_cast<std::uint64_t>(timeout) * 1'000'000};
}

/// The part of construction that gives the mesh handlers, and so must be undone by close().
void Runner::start() {
  links_ = std::make_unique<transport::Links>(site_);
  ports_ = std::make_unique<Ports>(site_, geometry_, *links_, memory_);
  watchdog_ = std::make_unique<Watchdog>(site_, *status_, log_);
  if (sharing_ == TUTTI_SHARING_ONE_LAUNCH)
    meeting_ = Meeting::of(identity_, site_.gpu->context(), site_.topology->gpu_mates(rank_));
  if (sharing_ == TUTTI_SHARING_PHASES) {
    launcher_->take_turns(links_->doorbell(rank_, 0), links_->doorbell(rank_, 1));
    // A peer that makes another call, or none, never rings. This lets the last phase run, which sees the timeout.
    site_.mesh->on_tick([this] { launcher_->ring_doorbells(); });
  }
  on_failure_.emplace(*site_.failure, [this](const Error& error) {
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
  call.tile_bytes = linked ? geometry_.queue(Family::kTransfer).slot_bytes - kit::kSlotOverhead : 1U << 20U;
  call.lanes = geometry_.lanes();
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

void Runner::run_on_host(Task& task) {
  engine_->drain(Engine::kCollectiveQueue);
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
  } catch (...) {
    fail_with_current();
  }
  check_outcome();
}

void Runner::check_outcome() {
  if (has_stopped()) throw stop_reason();
}

Error Runner::stop_reason() {
  if (closing_ && !site_.failure->raised()) {
    return {TUTTI_ERROR_ABORTED, "the communicator was destroyed before the call ended; wait for calls first"};
  }
  return watchdog_->settle();
}

Error Runner::record_failure(const Error& error) {
  if (closing_) return error;
  site_.failure->raise(error);
  return site_.failure->error();
}

void Runner::fail_with_current() { throw record_failure(current_error()); }

std::uint32_t Runner::resident_blocks() const {
  const auto blocks =
      static_cast<std::uint32_t>(site_.topology->place(rank_).multiprocessors) * kit::kBlocksPerMultiprocessor;
  return blocks / static_cast<std::uint32_t>(site_.topology->gpu_mates(rank_).size());
}

bool Runner::is_host_mate(std::int32_t peer) const {
  const transport::Place& own = site_.topology->place(rank_);
  const transport::Place& other = site_.topology->place(peer);
  return !other.on_gpu && other.machine == own.machine && other.process == own.process;
}

const device::Gpu& Runner::foreign_gpu(int ordinal) {
  const std::lock_guard lock{foreign_mutex_};
  std::shared_ptr<device::Gpu>& found = foreign_gpus_[ordinal];
  if (found == nullptr) found = device::Gpu::open(ordinal, *site_.settings);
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
    launcher_->order().await_all();
  }
  check_outcome();
}

void Runner::close() {
  // A fault that nobody has explained yet must still reach the other ranks.
  if (watchdog_ != nullptr && watchdog_->suspicion()) static_cast<void>(watchdog_->settle());
  closing_ = true;
  stop_lanes();
  if (meeting_ != nullptr) meeting_->leave(rank_);
  engine_->stop();
  try {
    const HomeScope scope{*this};
    if (launcher_ != nullptr) launcher_->order().await_all();
  } catch (const Error& error) {
    tutti::log(TUTTI_LOG_WARN, rank_, "{}", error.what());  // A broken context runs nothing any more.
  }
  on_failure_.reset();
  if (links_ != nullptr) links_->close();
  site_.mesh->stop_handlers();
  watchdog_.reset();
  meeting_.reset();
  log_.close_trace();
}

}  // namespace tutti::exec
