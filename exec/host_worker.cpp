#include "exec/host_worker.hpp"

#include <array>

#include "exec/host_fold.hpp"

namespace tutti::exec {

using kit::Outcome;

void HostWorker::start(const kit::Call& call, const kit::Extent* extents, const std::uint64_t* program,
                       const tutti_module_t* module) {
  module_ = module;
  cursors_.assign(std::size_t{call.lanes} * call.channel_count, {});
  if (jobs_.size() < call.channel_count) jobs_.resize(call.channel_count);
  if (accesses_.size() < call.access_count) accesses_.resize(call.access_count);
  lane_.point_at(&call, program);
  lane_.extents = extents;
  lane_.jobs = jobs_.data();
  lane_.accesses = accesses_.data();
  lane_.has_written = true;
  const kit::LaneState& first = *kit::at<kit::LaneState>(call.lane_states);
  sequence_ = (call.flags & kit::kTransfer) != 0 ? 0 : static_cast<std::uint32_t>(first.collectives) + 1;
  sound_ = kit::load_acquire(call.status + offsetof(kit::Status, stopped)) == 0;
  idle_.reset();
  notes_ = 0;
  if ((call.flags & kit::kDynamic) != 0 && sound_) {
    dynamic_extents_.resize(std::size_t{2} * call.rank_count);
    for (std::uint32_t i = 0; i < dynamic_extents_.size(); ++i) dynamic_extents_[i] = kit::read_dynamic_extent(call, i);
    sound_ = kit::settle_dynamic_extents(call, dynamic_extents_.data(), true);
    lane_.extents = dynamic_extents_.data();
  }
}

void HostWorker::enter_lane(std::uint32_t index) {
  lane_.index = index;
  lane_.sequence = index == 0 ? sequence_ : 0;
  lane_.cursors = cursors_.data() + (std::size_t{index} * lane_.call->channel_count);
}

Outcome HostWorker::poll() {
  if (!sound_) return give_up();
  const kit::Call& call = *lane_.call;
  OneThread crew;
  std::uint32_t blocked_lane = call.lanes;
  lane_.progressed = false;
  for (std::uint32_t index = 0; index < call.lanes; ++index) {
    enter_lane(index);
    for (std::uint32_t channel = 0; channel < call.channel_count; ++channel) {
      const kit::Cursor& cursor = lane_.cursors[channel];
      if (cursor.message == lane_.channels[channel].messages) continue;
      const Outcome outcome = lane_.begin(channel, crew);
      if (outcome == Outcome::kFailed) return give_up();
      if (outcome == Outcome::kJob) {
        if (jobs_[channel].moves != 0 && !move(jobs_[channel])) return give_up();
        lane_.finish(channel, crew);
      }
      if (cursor.message != lane_.channels[channel].messages) blocked_lane = std::min(blocked_lane, index);
    }
  }
  if (blocked_lane == call.lanes) {
    if (sequence_ != 0) kit::at<kit::LaneState>(call.lane_states)->collectives = sequence_;
    return Outcome::kDone;
  }
  if (lane_.progressed) {
    idle_.reset();
    notes_ = 0;
    return Outcome::kJob;
  }
  const std::uint64_t idle = idle_.tick();
  enter_lane(blocked_lane);
  return idle == 0 || lane_.keep_waiting(idle, notes_) ? Outcome::kBlocked : give_up();
}

Outcome HostWorker::give_up() {
  kit::report_stop(*lane_.call);
  const Deadline deadline{kit::kRevokeNanoseconds / 1'000'000};
  for (std::uint32_t index = 0; sound_ && index < lane_.call->lanes; ++index) {
    enter_lane(index);
    while (!lane_.revoke_loans() && !deadline.passed()) sched_yield();
  }
  sound_ = false;
  return Outcome::kFailed;
}

bool HostWorker::move(const kit::Job& job) {
  const kit::Step& step = lane_.steps[job.step];
  if ((step.wires & kit::kFlagged) != 0) return move_lines(job, step);
  if (module_ != nullptr) {
    run_own_step(job, step);
  } else {
    fold_on_host(*lane_.call, step, &lane_.operands[step.first_operand], &accesses_[job.first_access], job.bytes);
  }
  return true;
}

/// Unpacks flagged sources, folds as usual, and packs flagged destinations.
bool HostWorker::move_lines(const kit::Job& job, const kit::Step& step) {
  const std::size_t words = (job.bytes + 7) / 8;
  const kit::Access* accesses = &accesses_[job.first_access];
  plain_accesses_.assign(accesses, accesses + step.operand_count);
  if (unpacked_.size() < words * (step.source_count + 1)) unpacked_.resize(words * (step.source_count + 1));
  std::uint64_t* result = &unpacked_[words * step.source_count];
  for (std::uint32_t i = 0; i < step.operand_count; ++i) {
    if (accesses[i].flag == 0) continue;
    std::uint64_t* plain = i < step.source_count ? &unpacked_[words * i] : result;
    plain_accesses_[i].address = reinterpret_cast<std::uint64_t>(plain);
    for (std::size_t word = 0; i < step.source_count && word < words;) {
      const kit::Line line = kit::load_line(accesses[i].address + (word * sizeof(kit::Line)));
      if (line.flag == accesses[i].flag) {
        plain[word++] = line.value;
      } else if (kit::aborted(*lane_.call)) {
        return false;
      }
    }
  }
  fold_on_host(*lane_.call, step, &lane_.operands[step.first_operand], plain_accesses_.data(), job.bytes);
  for (std::uint32_t i = step.source_count; i < step.operand_count; ++i) {
    for (std::size_t word = 0; accesses[i].flag != 0 && word < words; ++word) {
      kit::store_line(accesses[i].address + (word * sizeof(kit::Line)), {result[word], accesses[i].flag});
    }
  }
  return true;
}

void HostWorker::run_own_step(const kit::Job& job, const kit::Step& step) {
  const kit::Call& call = *lane_.call;
  own_operands_.clear();
  for (std::uint32_t i = 0; i < step.operand_count; ++i) {
    const kit::Operand& operand = lane_.operands[step.first_operand + i];
    own_operands_.push_back({kit::at<void>(accesses_[job.first_access + i].address), operand.kind, operand.weight});
  }
  std::array<void*, TUTTI_MAX_OPERANDS> extras{};
  for (std::size_t i = 0; i < extras.size(); ++i) extras[i] = kit::at<void>(call.operands[i]);
  const tutti_host_step_t own{.struct_size = sizeof own,
                              .variant = call.variant,
                              .dtype = call.dtype,
                              .op = call.op,
                              .source_count = step.source_count,
                              .destination_count = step.operand_count - step.source_count,
                              .sources = own_operands_.data(),
                              .destinations = &own_operands_[step.source_count],
                              .first = job.first / call.element_bytes,
                              .count = job.bytes / call.element_bytes,
                              .arguments = call.arguments,
                              .operands = extras.data(),
                              .home_state = kit::at<void>(call.home_state)};
  module_->host_step(module_->user_data, &own);
}

}  // namespace tutti::exec
