#include "exec/batch.hpp"

#include <algorithm>
#include <tuple>

#include "exec/jobs.hpp"

namespace tutti::exec {
namespace {

/// Transfers with one peer in one direction are ordered, and so share an engine queue.
std::uint64_t queue_of(const Runner& runner, const Transfer& transfer) {
  return 1 + (static_cast<std::uint64_t>(transfer.peer) * 2) +
         (transfer.sends && transfer.peer != runner.rank() ? 1 : 0);
}

/// Calls `visit` with each run of sorted transfers that share a queue.
template <typename Visit>
void for_each_queue(const Runner& runner, std::span<const Transfer> transfers, Visit visit) {
  while (!transfers.empty()) {
    const std::uint64_t queue = queue_of(runner, transfers.front());
    const auto end = std::find_if(transfers.begin(), transfers.end(),
                                  [&](const Transfer& t) { return queue_of(runner, t) != queue; });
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
  std::stable_sort(strand.transfers.begin(), strand.transfers.end(),
                   [&](const Transfer& a, const Transfer& b) { return queue_of(runner, a) < queue_of(runner, b); });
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
  const Clock::time_point start = Clock::now();
  std::stable_sort(strands_.begin(), strands_.end(), [](const Strand& a, const Strand& b) {
    return std::tuple{a.runner->identity(), a.of_transfers} < std::tuple{b.runner->identity(), b.of_transfers};
  });
  for (Strand& strand : strands_) check(strand, wants_request);
  for (Strand& strand : strands_) strand.meets = can_meet(strand);
  const bool forks = runs_side_by_side();
  completion_ = std::make_shared<Completion>();

  // A failure of one strand must not keep the others from starting, or from leaving their buffers.
  std::optional<Error> error;
  bool blocks = !wants_request;
  const auto each = [&](bool on_gpu, auto action) {
    for (Strand& strand : strands_) {
      if ((strand.runner->gpu() != nullptr) != on_gpu) continue;
      try {
        const HomeScope scope{*strand.runner};
        action(strand);
      } catch (...) {
        const Error reason = strand.runner->record_failure(current_error());
        if (!error) error = reason;
      }
    }
  };
  each(true, [&](Strand& strand) { choose_target(strand, forks); });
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

  completion_->release(error);
  if (blocks || error) {
    completion_->wait();
  } else {
    for (Strand& strand : strands_) strand.runner->engine()->run_in_background();
  }
  for (Strand& strand : strands_) {
    for (const CallRecord& record : strand.traced) strand.runner->log().trace(record, start);
  }
  return wants_request ? std::move(completion_) : nullptr;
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
    add_job(runner, Engine::kCollectiveQueue, host_job(runner, std::move(strand.enter(task))));
  runner.connect_transfers(strand.transfers);
  for_each_queue(runner, strand.transfers, [&](std::uint64_t queue, std::span<const Transfer> run) {
    Task task = runner.transfer_task(run);
    runner.log().count_transfers(run.front().peer, run.front().sends, run.size());
    add_job(runner, queue, host_job(runner, std::move(strand.enter(task))));
  });
}

void Batch::choose_target(Strand& strand, bool forks) const {
  GpuLauncher& launcher = strand.runner->launcher();
  const bool own = forks || strand.streams.empty();
  strand.target = own ? launcher.stream(strand.of_transfers ? GpuLauncher::kTransfers : GpuLauncher::kCollectives)
                      : strand.streams.front();
  if (own && !strand.streams.empty()) {
    // Waiting for a captured point brings the library's stream into that capture.
    strand.target.capture = strand.capture();
    strand.target.graph = strand.streams.front().graph;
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
  const bool polled = wants_request && strand.streams.empty();
  // No kernel may spin for a host rank of this process: its copies would wait behind a third thread's cudaFree.
  const auto is_host_mate = [&](const Transfer& t) { return strand.capture() == 0 && runner.is_host_mate(t.peer); };
  const bool has_host_mate = std::any_of(strand.transfers.begin(), strand.transfers.end(), is_host_mate);
  strand.holds_caller = has_host_mate && !strand.streams.empty();
  const MarkerRef ready =
      strand.meets || polled || has_host_mate ? runner.launcher().pools().mark(strand.target) : nullptr;
  std::vector<Transfer> launched;
  Task awaited;
  if (!strand.meets) runner.connect_transfers(strand.transfers);
  for_each_queue(runner, strand.transfers, [&](std::uint64_t queue, std::span<const Transfer> run) {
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
    } else if (peer != runner.rank() && (polled || is_host_mate(run.front()))) {
      Task task = runner.transfer_task(run);
      add_job(runner, queue, polled_gpu_job(runner, std::move(strand.enter(task)), ready));
    } else {
      runner.engine()->drain(queue);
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
    const bool others = strand.streams.size() > 1 || strand.streams.front().stream != strand.target.stream;
    if (!others && !wants_request && !strand.has_streamless) return;
    strand.deposits.clear();
    strand.end = runner.launcher().pools().mark(strand.target);
    for (const StreamState& stream : strand.streams) strand.end->precede(stream);
  }
  if (!wants_request && !strand.has_streamless) return;
  std::vector<MarkerRef> markers;
  if (strand.end != nullptr) markers.push_back(strand.end);
  add_job(runner, runner.engine()->new_queue(), gpu_wait_job(runner, std::move(strand.deposits), std::move(markers)));
}

}  // namespace tutti::exec
