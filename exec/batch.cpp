#include "exec/batch.hpp"

#include <algorithm>
#include <tuple>

#include "exec/jobs.hpp"

namespace tutti::exec {
namespace {

/// Calls `visit` with each run of sorted transfers that share a queue.
template <typename Visit>
void for_each_queue(const Runner& runner, std::span<const Transfer> transfers, Visit visit) {
  while (!transfers.empty()) {
    const CallQueue queue = transfers.front().queue(runner.rank());
    const auto end = std::find_if(transfers.begin(), transfers.end(),
                                  [&](const Transfer& t) { return t.queue(runner.rank()) != queue; });
    const auto length = static_cast<std::size_t>(end - transfers.begin());
    visit(queue, transfers.first(length));
    transfers = transfers.subspan(length);
  }
}

void check_sends_to_self(std::int32_t rank, std::span<const Transfer> transfers) {
  std::array<std::vector<std::uint64_t>, 2> sizes;
  for (const Transfer& transfer : transfers) {
    if (transfer.peer == rank) sizes[transfer.sends ? 1 : 0].push_back(transfer.bytes);
  }
  if (sizes[0].size() != sizes[1].size()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank {} posts {} sends to itself and {} receives; put each pair in one group",
         rank, sizes[1].size(), sizes[0].size());
  }
  if (const auto [received, sent] = std::mismatch(sizes[0].begin(), sizes[0].end(), sizes[1].begin());
      received != sizes[0].end()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank {} sends {} bytes to itself and expects {}; give both the same size", rank,
         *sent, *received);
  }
}

}  // namespace

Batch::Strand& Batch::strand_of(Runner& runner, bool of_transfers, GivenStream stream) {
  auto strand = std::find_if(strands_.rbegin(), strands_.rend(),
                             [&](const Strand& s) { return s.runner == &runner && s.of_transfers == of_transfers; });
  Strand& found = strand != strands_.rend() ? *strand : strands_.emplace_back(Strand{&runner, of_transfers});
  if (!stream) {
    found.has_streamless = true;
  } else if (std::none_of(found.streams.begin(), found.streams.end(),
                          [&](const StreamState& s) { return s.stream == *stream; })) {
    found.streams.push_back({*stream});
  }
  ++size_;
  return found;
}

void Batch::add(Runner& runner, Task collective, GivenStream stream) {
  strand_of(runner, false, stream).collectives.push_back(std::move(collective));
}

void Batch::add(Runner& runner, const Transfer& transfer, GivenStream stream) {
  strand_of(runner, true, stream).transfers.push_back(transfer);
}

/// Everything that can refuse the batch, before any of it starts.
void Batch::check(Strand& strand, bool wants_request) const {
  const Runner& runner = *strand.runner;
  runner.throw_if_failed();
  check_sends_to_self(runner.rank(), strand.transfers);
  std::stable_sort(strand.transfers.begin(), strand.transfers.end(), [&](const Transfer& a, const Transfer& b) {
    return a.queue(runner.rank()) < b.queue(runner.rank());
  });
  if (strand.streams.empty()) return;
  if (runner.driver() == nullptr)
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "a stream was given, but there is no CUDA driver; pass none");
  const HomeScope scope{runner};
  for (StreamState& stream : strand.streams) {
    stream = StreamState::of(stream.stream);
    if (stream.capture != strand.capture() || (stream.capture != 0 && (strand.has_streamless || wants_request))) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "a captured call cannot have a request, or share a group with its rank's calls outside the capture; submit "
           "them apart");
    }
    if (runner.gpu() != nullptr) continue;
    if (stream.capture != 0)
      fail(TUTTI_ERROR_UNSUPPORTED, "a host rank's call cannot be captured; give the rank a GPU as its home");
    device::check(device::driver().stream_synchronize(stream.stream), "wait for the call's stream");
  }
}

/// Whether each strand's kernels get a stream of their own. That needs room for all their blocks at once; without it
/// they run in an order that is the same on every rank.
bool Batch::runs_side_by_side() const {
  bool any_share_a_gpu = false;
  for (const Strand& strand : strands_) {
    const Runner& runner = *strand.runner;
    if (runner.gpu() == nullptr || (strand.meets && runner.meeting()->size() == runner.blank_call().rank_count))
      continue;
    std::uint32_t blocks = 0;
    std::uint32_t strands = 0;
    for (const Strand& other : strands_) {
      if (other.runner->gpu() != runner.gpu()) continue;
      std::uint32_t widest = other.of_transfers ? other.runner->lanes() : 0;
      for (const Task& task : other.collectives) widest = std::max(widest, task.call.lanes);
      blocks += widest;
      ++strands;
    }
    if (strands == 1) continue;
    if (runner.sharing() == TUTTI_SHARING_PHASES || blocks > runner.resident_blocks()) return false;
    any_share_a_gpu = true;
  }
  return any_share_a_gpu;
}

/// Graphs are replayed with no meeting, so ranks share a captured launch only if this batch holds them all.
bool Batch::can_meet(const Strand& strand) const {
  const std::shared_ptr<Meeting>& meeting = strand.runner->meeting();
  if (meeting == nullptr || strand.capture() == 0) return meeting != nullptr;
  const auto present = std::count_if(strands_.begin(), strands_.end(), [&](const Strand& other) {
    return other.runner->meeting() == meeting && other.of_transfers == strand.of_transfers &&
           other.capture() == strand.capture();
  });
  return static_cast<std::size_t>(present) == meeting->size();
}

std::shared_ptr<Completion> Batch::submit(bool wants_request) {
  const TraceClock::time_point began = TraceClock::now();
  bool blocks = false;
  try {
    std::sort(strands_.begin(), strands_.end(), [](const Strand& a, const Strand& b) {
      return std::tuple{a.runner->identity(), a.of_transfers, a.runner->rank()} <
             std::tuple{b.runner->identity(), b.of_transfers, b.runner->rank()};
    });
    for (Strand& strand : strands_) check(strand, wants_request);
    completion_ = std::make_shared<Completion>();
    blocks = start(wants_request);
  } catch (...) {
    const Error error = current_error();
    if (completion_ == nullptr && is_refusal(error.status())) throw;
    throw give_up(error, [](const Strand&) { return true; });
  }
  completion_->release();
  try {
    if (blocks) completion_->wait();
  } catch (const Error& error) {
    // The calls with no stream have ended, and those that failed have failed their communicators.
    static_cast<void>(give_up(
        error, [](const Strand& strand) { return strand.runner->gpu() != nullptr && !strand.streams.empty(); }));
    throw;
  }
  for (Strand& strand : strands_) {
    for (const CallRecord& record : strand.traced) strand.runner->log().trace(record, began);
  }
  return wants_request ? std::move(completion_) : nullptr;
}

/// The caller cannot tell which calls have started, so none may run on, and their peers must not wait for them.
Error Batch::give_up(Error error, bool (*is_open)(const Strand&)) noexcept {
  const Error cause = error;
  for (const Strand& strand : strands_) {
    if (!is_open(strand)) continue;
    const Error failure = strand.runner->record_failure(cause);
    if (&strand == &strands_.front()) error = failure;
  }
  for (const Strand& strand : strands_) {
    if (completion_ != nullptr && is_open(strand)) strand.runner->await_quiet();
  }
  return error;
}

/// Returns whether the caller must wait for the completion.
bool Batch::start(bool wants_request) {
  for (Strand& strand : strands_) strand.meets = can_meet(strand);
  const bool forks = runs_side_by_side();
  bool blocks = !wants_request;
  const auto each = [&](bool on_gpu, auto action) {
    for (Strand& strand : strands_) {
      if ((strand.runner->gpu() != nullptr) != on_gpu) continue;
      const HomeScope scope{*strand.runner};
      action(strand);
    }
  };
  each(true, [&](Strand& strand) { choose_target(strand, forks, wants_request); });
  each(true, [&](Strand& strand) {
    strand.of_transfers ? start_transfers(strand, wants_request) : start_collectives(strand, wants_request);
    blocks = blocks || strand.holds_caller;
  });
  each(false, [&](Strand& strand) {
    start_on_host(strand);
    // Nothing can hold a stream back for the CPU, so the caller is held instead.
    blocks = blocks || !strand.streams.empty();
  });
  // Waiting for a meeting drives no engine.
  const bool meets = std::any_of(strands_.begin(), strands_.end(),
                                 [](const Strand& s) { return !s.deposits.empty() && !s.streams.empty(); });
  for (Strand& strand : strands_) {
    if (meets && !strand.runner->engine()->idle()) strand.runner->engine()->run_in_background();
  }
  each(true, [&](Strand& strand) { finish_on_gpu(strand, wants_request); });
  for (Strand& strand : strands_) {
    if (!blocks) strand.runner->engine()->run_in_background();
  }
  return blocks;
}

void Batch::add_job(Runner& runner, std::uint64_t queue, std::unique_ptr<Job> job) {
  completion_->driven_by(runner.engine());
  runner.engine()->add(queue, std::move(job), completion_);
}

Task& Batch::Strand::enter(Task& task) {
  runner->enter(task);
  if (runner->log().traces()) traced.push_back(task.record);
  return task;
}

void Batch::start_on_host(Strand& strand) {
  Runner& runner = *strand.runner;
  for (Task& task : strand.collectives)
    add_job(runner, kCollectiveQueue, host_job(runner, std::move(strand.enter(task))));
  runner.connect_transfers(strand.transfers);
  for_each_queue(runner, strand.transfers, [&](CallQueue queue, std::span<const Transfer> run) {
    Task task = runner.transfer_task(run);
    runner.log().count_transfers(run.front().peer, run.front().sends, run.size());
    add_job(runner, queue, host_job(runner, std::move(strand.enter(task))));
  });
}

/// Whether the progress thread drives the transfer, with kernels that never wait. A graph's replay could not wait for
/// that.
bool Batch::is_polled(const Strand& strand, const Transfer& transfer, bool wants_request) {
  Runner& runner = *strand.runner;
  if (transfer.peer == runner.rank() || (strand.meets && runner.meeting()->has(transfer.peer))) return false;
  // No kernel may spin for a host rank of this process: its copies would wait behind a third thread's cudaFree.
  if (strand.capture() == 0 && runner.is_host_mate(transfer.peer)) return true;
  return wants_request && strand.streams.empty() &&
         !runner.launcher().order().is_replayed(transfer.queue(runner.rank()));
}

void Batch::choose_target(Strand& strand, bool forks, bool wants_request) {
  GpuLauncher& launcher = strand.runner->launcher();
  if (!strand.streams.empty()) {
    strand.on_side_stream = forks;
    strand.target = forks ? launcher.side_streams().take(strand.streams.front()) : strand.streams.front();
  } else if (std::ranges::all_of(strand.transfers,
                                 [&](const Transfer& t) { return is_polled(strand, t, wants_request); })) {
    strand.target = launcher.stream(strand.of_transfers ? GpuLauncher::kTransfers : GpuLauncher::kCollectives);
  } else {
    strand.on_side_stream = true;
    strand.target = launcher.side_streams().take({});
  }
  for (const StreamState& stream : strand.streams) {
    if (stream.stream != strand.target.stream) launcher.pools().mark(stream)->precede(strand.target);
  }
  if (strand.has_streamless) launcher.follow_default_stream(strand.target);
}

void Batch::start_collectives(Strand& strand, bool wants_request) const {
  Runner& runner = *strand.runner;
  for (Task& task : strand.collectives) {
    strand.enter(task);
    // A request must return at once, and the other strands of a group must not wait behind this one.
    if (!wants_request && strands_.size() == 1 && strand.capture() == 0) {
      runner.watchdog().await_host_mates(task.call, task.record.sequence);
    }
    if (!strand.meets) {
      strand.end = runner.enqueue(task, strand.target);
      continue;
    }
    const DepositRef& deposit = strand.deposits.emplace_back(std::make_shared<Deposit>());
    deposit->runner = &runner;
    deposit->task = std::move(task);
    deposit->ready = runner.launcher().pools().mark(strand.target);
    runner.meeting()->add_collective(deposit, strand.target);
  }
}

void Batch::start_transfers(Strand& strand, bool wants_request) {
  Runner& runner = *strand.runner;
  const bool any_polled =
      std::ranges::any_of(strand.transfers, [&](const Transfer& t) { return is_polled(strand, t, wants_request); });
  strand.holds_caller = any_polled && !strand.streams.empty();
  const MarkerRef ready = strand.meets || any_polled ? runner.launcher().pools().mark(strand.target) : nullptr;
  std::vector<Transfer> launched;
  Task awaited;
  if (!strand.meets) runner.connect_transfers(strand.transfers);
  for_each_queue(runner, strand.transfers, [&](CallQueue queue, std::span<const Transfer> run) {
    const std::int32_t peer = run.front().peer;
    runner.log().count_transfers(peer, run.front().sends, run.size());
    if (peer != runner.rank() && strand.meets && runner.meeting()->has(peer)) {
      if (awaited.record.id == 0) {
        awaited.call = runner.blank_call();
        awaited.call.flags = kit::kTransfer;
        awaited.record = {.collective = run.front().sends ? "send" : "recv", .count = strand.transfers.size()};
        strand.enter(awaited);
      }
      for (const Transfer& transfer : run) {
        Deposit& deposit = *strand.deposits.emplace_back(std::make_shared<Deposit>());
        std::tie(deposit.runner, deposit.task, deposit.transfer, deposit.ready) =
            std::tie(strand.runner, awaited, transfer, ready);
      }
    } else if (is_polled(strand, run.front(), wants_request)) {
      Task task = runner.transfer_task(run);
      add_job(runner, queue, polled_gpu_job(runner, std::move(strand.enter(task)), ready));
    } else {
      runner.engine()->drain(queue);
      runner.check_outcome();  // These must not take the place of one that failed.
      launched.insert(launched.end(), run.begin(), run.end());
    }
  });
  if (!strand.deposits.empty()) runner.meeting()->add_transfers(strand.deposits, strand.target);
  if (launched.empty()) return;
  Task task = runner.transfer_task(launched);
  strand.end = runner.enqueue(strand.enter(task), strand.target);
}

void Batch::finish_on_gpu(Strand& strand, bool wants_request) {
  Runner& runner = *strand.runner;
  if (!strand.streams.empty()) {
    // A stream can only wait for a launch that has happened, so its caller waits for the other ranks.
    const Marker* followed = nullptr;
    for (const DepositRef& deposit : strand.deposits) {
      IdleTimer idle;
      for (Backoff backoff{runner.engine()->crowded()}; !runner.meeting()->poll(*deposit, idle.tick());)
        backoff.pause();
      if (deposit->done.get() != followed) deposit->done->precede(strand.target);
      followed = deposit->done.get();
    }
    const bool others = strand.streams.size() > 1 || strand.on_side_stream;
    if (!others && !wants_request && !strand.has_streamless) return;
    strand.deposits.clear();
    strand.end = runner.launcher().pools().mark(strand.target);
    for (const StreamState& stream : strand.streams) strand.end->precede(stream);
  }
  if (strand.on_side_stream) {
    const StreamState& joined = strand.streams.empty() ? strand.target : strand.streams.front();
    runner.launcher().side_streams().give_back(strand.target, runner.launcher().pools().mark(joined));
  }
  if (!wants_request && !strand.has_streamless) return;
  std::vector<MarkerRef> markers;
  if (strand.end != nullptr) markers.push_back(strand.end);
  add_job(runner, runner.engine()->new_queue(), gpu_wait_job(runner, std::move(strand.deposits), std::move(markers)));
}

}  // namespace tutti::exec
