#include "exec/host/native_run.hpp"

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"
#include "device/kit/detail/notes.hpp"
#include "exec/host/fold_arrays.hpp"
#include "transport/topology/peer_reads.hpp"

namespace tutti::exec {

using kit::Outcome;

template <typename Body>
std::int32_t NativeRun::serve(tutti_host_run_t* run, Body body) noexcept {
  auto& self = *static_cast<NativeRun*>(run->context);
  try {
    return body(self) ? TUTTI_RUN_DONE : TUTTI_RUN_WAITS;
  } catch (...) {
    self.error_ = current_error();
    return TUTTI_RUN_FAILED;
  }
}

NativeRun::NativeRun(Executor& executor)
    : executor_{executor}, times_{executor.monitor().wait_times()}, symmetric_{executor.context()} {
  const tutti_topology_t& topology = executor.context().topology->view();
  call_ = {.struct_size = sizeof call_, .lanes = 1};
  call_.device = {.calls = 1, .rank = executor.rank(), .rank_count = topology.rank_count};
  run_ = {.struct_size = sizeof run_, .call = &call_, .topology = &topology, .context = this};
  run_.symmetric = [](tutti_host_run_t* run, std::uint32_t key, std::uint64_t bytes, tutti_symmetric_t* memory) {
    return serve(run, [&](NativeRun& self) {
      *memory = self.symmetric_.get(mix_hash(mix_hash(0, self.task_->native.on_host->table->name), key), bytes);
      return true;
    });
  };
  run_.fold = [](tutti_host_run_t* run, const void* const* sources, std::uint32_t source_count,
                 void* const* destinations, std::uint32_t destination_count, std::uint64_t bytes) {
    const tutti_native_call_t& call = *run->call;
    if (source_count == 0 || destination_count == 0) return;
    const bool folds = call.op != TUTTI_NO_OP;
    fold_arrays(call.dtype, folds ? call.op : TUTTI_SUM, {sources, folds ? source_count : 1},
                {destinations, destination_count}, bytes & ~std::uint64_t{call.element_bytes - 1});
  };
  run_.read = [](tutti_host_run_t* run, std::int32_t peer, void* to, std::uint64_t from, std::uint64_t bytes) {
    return serve(run, [&](const NativeRun& self) { return self.read(peer, to, from, bytes); });
  };
}

bool NativeRun::read(std::int32_t peer, void* to, std::uint64_t from, std::uint64_t bytes) const {
  const transport::Topology& topology = *executor_.context().topology;
  if (!task_->native.shares(TUTTI_OPERAND_INPUT) || peer < 0 || peer >= topology.size())
    fail(TUTTI_ERROR_MODULE, "`read` needs TUTTI_VARIANT_PEER_SEND and a rank of the communicator");
  const int error = transport::read_process(topology.place(peer).process_id, to, from, bytes);
  // The control plane says why a process has gone.
  if (error == 0 || error == ESRCH) return error == 0;
  fail(TUTTI_ERROR_SYSTEM,
       "rank {} cannot read the buffer of rank {} ({}); pass ordinary memory, or set TUTTI_PEER_ACCESS=off",
       executor_.rank(), peer, describe_errno(error));
}

void NativeRun::start(const Task& task, bool queued) {
  const kit::Call& call = task.call;
  task_ = &task;
  queued_ = queued;
  call_.variant = call.variant;
  call_.send = device::pointer_to(call.buffers[TUTTI_OPERAND_INPUT].base);
  call_.recv = device::pointer_to(call.buffers[TUTTI_OPERAND_OUTPUT].base);
  call_.count = task.record.count;
  call_.dtype = call.dtype;
  call_.element_bytes = call.element_bytes;
  call_.op = call.op;
  call_.root = std::max(task.record.root, 0);
  call_.key = task.native.key;
  call_.arguments = std::begin(call.arguments);
  std::ranges::transform(call.operands, std::begin(call_.operands), device::pointer_to);
  call_.device.id = call.id;
  call_.device.signature = call.stamp;
  const bool is_uneven = (call.flags & kit::kUneven) != 0;
  call_.send_extents = is_uneven ? reinterpret_cast<const tutti_extent_t*>(task.extents.data()) : nullptr;
  call_.recv_extents = is_uneven ? call_.send_extents + call.extent_counts[TUTTI_OPERAND_INPUT] : nullptr;
  call_.buffers = task.buffers.empty() ? nullptr : task.buffers.data();
  run_.stage = TUTTI_RUN_STARTS;
  run_.awaited = run_.bytes = run_.seen_bytes = 0;
  run_.seen_signature = 0;
  run_.peer = 0;
  error_.reset();
  sequence_ = static_cast<std::uint32_t>(kit::at<kit::LaneState>(call.lane_states)->collectives) + 1;
  ok_ = !executor_.monitor().has_stopped();
  idle_.reset();
}

Outcome NativeRun::poll() {
  if (!ok_) return give_up();
  const std::int32_t outcome = advance();
  run_.stage = TUTTI_RUN_GOES_ON;
  if (outcome == TUTTI_RUN_WAITS) return keep_waiting() ? Outcome::kBlocked : give_up();
  if (outcome != TUTTI_RUN_DONE && outcome != TUTTI_RUN_PROGRESSED) [[unlikely]]
    return conclude(outcome);
  if (idle_.is_long()) end_wait();
  idle_.reset();
  if (outcome == TUTTI_RUN_PROGRESSED) return Outcome::kProgressed;
  kit::at<kit::LaneState>(task_->call.lane_states)->collectives = sequence_;
  task_ = nullptr;
  return Outcome::kDone;
}

Outcome NativeRun::conclude(std::int32_t outcome) {
  const Task& task = *task_;
  const bool names_peer = run_.peer >= 0 && run_.peer < call_.device.rank_count;
  if (names_peer && (outcome == TUTTI_RUN_OTHER_CALL || outcome == TUTTI_RUN_OTHER_SIZE)) {
    const std::uint32_t difference = outcome == TUTTI_RUN_OTHER_CALL ? run_.seen_signature - task.call.stamp : 0;
    kit::report_fault(task.call.status, task.call.id, kit::kMismatchNote, sequence_,
                      static_cast<std::uint64_t>(run_.peer), 0, run_.bytes, run_.seen_bytes, difference);
    return give_up();
  }
  const std::optional<Error> error = std::exchange(error_, std::nullopt);
  // Peers may have begun the call, so nothing is a refusal any more.
  const Error failure = error && !is_refusal(error->status())
                            ? *error
                            : Error{TUTTI_ERROR_INTERNAL,
                                    fmt::format("{} failed on rank {}: {}; mend the module or name another algorithm",
                                                task.record.algorithm, executor_.rank(),
                                                error ? error->what() : "`advance` gave a wrong answer")};
  const Error told = executor_.monitor().record_failure(failure);
  give_up();
  throw Error{told};
}

bool NativeRun::keep_waiting() {
  if (!idle_.has_ticked() && times_.times_from_start(task_->call.id)) idle_.skip_short();
  const std::uint64_t idle = idle_.tick();
  if (idle == 0) return true;
  return !kit::aborted(task_->call) && (idle < note_due_ || note_wait(idle));
}

/// Most of the peers that a wait is for are only held up themselves. Each note names another, from a random one on, so
/// that over many waits the one that is not gets its share.
bool NativeRun::note_wait(std::uint64_t idle) {
  const kit::Call& call = task_->call;
  const auto units = static_cast<std::uint32_t>(idle / kit::kNoteNanoseconds);
  note_due_ = std::min(idle + (kit::note_interval(units) * kit::kNoteNanoseconds), call.timeout_nanoseconds);
  const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
  const auto first = static_cast<std::uint32_t>(mix_hash(call.id, idle) % ranks);
  OpenWait open{call.id, sequence_, idle_.since(), queued_};
  for (std::uint32_t i = 0; i < ranks && open.link_count < open.links.size(); ++i) {
    const std::uint32_t peer = (first + i) % ranks;
    if (peer < 64 && (run_.awaited >> peer & 1U) != 0)
      open.links[open.link_count++] = {static_cast<std::int32_t>(peer), false, run_.bytes};
  }
  if (open.link_count == 0) open.links[open.link_count++] = {executor_.rank(), false, run_.bytes};
  awaited_ = open.links.front().peer;
  if (Clock::duration{idle} >= kOpenWait) times_.open(open);
  const auto peer = static_cast<std::uint64_t>(awaited_);
  if (idle >= call.timeout_nanoseconds) {
    kit::report_fault(call.status, call.id, kit::kTimeoutNote, sequence_, peer, 0, run_.bytes, 0, 0);
    return false;
  }
  if (units != 0) {
    kit::write_note(kit::wait_note_of(call),
                    {idle + call.id, kit::kWaitNote, call.id, sequence_, peer, 0, run_.bytes, 0, 0, idle});
  }
  return true;
}

void NativeRun::end_wait() {
  note_due_ = 0;
  const std::int32_t peer = std::exchange(awaited_, -1);
  if (peer < 0) return;
  const Clock::time_point now = Clock::now();
  if (now - idle_.since() >= Clock::duration{kit::kNoteNanoseconds})
    times_.end({task_->call.id, peer, idle_.since(), now});
}

Outcome NativeRun::give_up() {
  kit::report_stop(task_->call);
  if (std::exchange(run_.stage, TUTTI_RUN_IS_CANCELLED) != TUTTI_RUN_STARTS) static_cast<void>(advance());
  note_due_ = 0;
  awaited_ = -1;
  task_ = nullptr;
  return Outcome::kFailed;
}

}  // namespace tutti::exec
