#include "exec/gpu/gpu_ops.hpp"

#include <algorithm>

#include "exec/gpu/async_ops.hpp"
#include "exec/gpu/native_launch.hpp"
#include "exec/progress/backoff.hpp"

namespace tutti::exec {

void SharingPolicy::start_collective(GpuOps& ops, Task& task) { ops.end = ops.gpu.enqueue(task, ops.target); }

void GpuOps::clear() noexcept {
  RankOps::clear();
  target = {};
  end = nullptr;
  pending.clear();
  on_side_stream_ = false;
}

void GpuOps::check() {
  if (streams.empty()) return;
  const auto scope = gpu.at_home();
  examine_streams();
}

/// Whether each member's kernels get a stream of their own. That needs room for all their blocks at once; without it
/// they run in an order that is the same on every rank.
bool GpuOps::group_runs_side_by_side() const {
  bool any_share_a_gpu = false;
  for (const auto& member : group->members) {
    if (member->executor.gpu() == nullptr) continue;
    const auto& ops = static_cast<const GpuOps&>(*member);
    const SharingPolicy::Overlap overlap = ops.gpu.policy().overlap(ops);
    if (overlap == SharingPolicy::Overlap::kNotNeeded) continue;
    std::size_t blocks = 0;
    std::size_t members = 0;
    for (const auto& other : group->members) {
      if (other->executor.gpu() != ops.gpu.gpu()) continue;
      std::uint32_t widest = other->of_transfers ? other->executor.loader().geometry().lanes() : 0;
      for (const Task& task : other->collectives()) widest = std::max(widest, task.call.lanes);
      blocks += widest;
      ++members;
    }
    if (members == 1) continue;
    const transport::Topology& topology = *ops.gpu.context().topology;
    const auto resident = static_cast<std::size_t>(topology.place(ops.gpu.rank()).multiprocessors) *
                          kit::kBlocksPerMultiprocessor / topology.ranks_on_gpu(ops.gpu.rank()).size();
    if (overlap == SharingPolicy::Overlap::kNever || blocks > resident) return false;
    any_share_a_gpu = true;
  }
  return any_share_a_gpu;
}

/// A polled transfer is driven by the progress engine, with kernels that never wait. A graph's replay could not wait
/// for that.
GpuOps::Route GpuOps::route_of(const Transfer& transfer) const {
  if (transfer.peer == gpu.rank()) return Route::kLaunched;
  if (gpu.policy().carries(*this, transfer.peer)) return Route::kByPolicy;
  const bool is_polled =
      (capture() == 0 && gpu.is_local_host_rank(transfer.peer)) ||
      (group->wants_request && streams.empty() && !gpu.launcher().order().is_replayed(transfer.queue(gpu.rank())));
  return is_polled ? Route::kPolled : Route::kLaunched;
}

void GpuOps::choose_stream() {
  const auto scope = gpu.at_home();
  GpuLauncher& launcher = gpu.launcher();
  if (!group->side_by_side) group->side_by_side = group_runs_side_by_side();
  if (!streams.empty()) {
    on_side_stream_ = *group->side_by_side;
    target = on_side_stream_ ? launcher.side_streams().take(streams.front()) : streams.front();
  } else if (std::ranges::all_of(transfers, [&](const Transfer& each) { return route_of(each) == Route::kPolled; })) {
    target = launcher.stream(of_transfers ? GpuLauncher::kTransfers : GpuLauncher::kCollectives);
  } else {
    on_side_stream_ = true;
    target = launcher.side_streams().take({});
  }
  for (const StreamState& stream : streams) {
    if (stream.stream != target.stream) launcher.pools().record(stream)->precede(target);
  }
  if (has_streamless) launcher.follow_default_stream(target);
}

void GpuOps::start() {
  const auto scope = gpu.at_home();
  for (std::span<Task> rest = collectives(); !rest.empty();) {
    const std::span<Task> batch = rest.first(batch_length(rest));
    rest = rest.subspan(batch.size());
    for (Task& task : batch) enter(task);
    if (batch.size() > 1) {
      end = gpu.enqueue_batch(batch, target);
      continue;
    }
    // A request must return at once, and the other members of a group must not wait behind this one.
    if (!group->wants_request && group->members.size() == 1 && capture() == 0) gpu.await_local_host_ranks(batch[0]);
    gpu.policy().start_collective(*this, batch[0]);
  }
  if (of_transfers) start_transfers();
  if (!pending.empty() && !streams.empty()) group->awaits_other_ranks = true;
}

void GpuOps::start_transfers() {
  const auto has = [&](Route route) {
    return std::ranges::any_of(transfers, [&](const Transfer& each) { return route_of(each) == route; });
  };
  const bool any_polled = has(Route::kPolled);
  const bool any_by_policy = has(Route::kByPolicy);
  if (any_polled && !streams.empty()) group->holds_caller = true;  // No stream can wait for those.
  const EventRef ready = any_polled || any_by_policy ? gpu.launcher().pools().record(target) : nullptr;
  if (!any_by_policy) gpu.loader().connect_transfers(transfers);
  std::vector<Transfer> launched;
  std::vector<Transfer> by_policy;
  start_each_queue([&](CallQueue queue, std::span<const Transfer> run) {
    const Route route = route_of(run.front());
    if (route == Route::kByPolicy) {
      by_policy.insert(by_policy.end(), run.begin(), run.end());
    } else if (route == Route::kPolled) {
      Task task = gpu.transfer_task(run, true);
      add_op(queue, std::make_unique<PolledTransfers>(gpu, std::move(enter(task)), ready));
    } else {
      gpu.engine()->drain(queue);
      gpu.monitor().throw_if_stopped();  // These must not take the place of one that failed.
      launched.insert(launched.end(), run.begin(), run.end());
    }
  });
  if (any_by_policy) gpu.policy().start_transfers(*this, by_policy, ready);
  if (launched.empty()) return;
  Task task = gpu.transfer_task(launched);
  end = gpu.enqueue(enter(task), target);
}

void GpuOps::finish() {
  const auto scope = gpu.at_home();
  GpuLauncher& launcher = gpu.launcher();
  const bool is_awaited = group->wants_request || has_streamless;
  if (!streams.empty()) {
    // A stream can only wait for a launch that has happened, so its caller waits for the other ranks.
    EventRef followed;
    for (const auto& launch : pending) {
      IdleTimer idle;
      EventRef done;
      for (Backoff backoff{gpu.engine()->crowded()}; (done = launch->poll(idle.tick())) == nullptr;) backoff.pause();
      if (done != followed) done->precede(target);
      followed = done;
    }
    if (streams.size() == 1 && !on_side_stream_ && !is_awaited) return;
    pending.clear();
    end = launcher.pools().record(target);
    for (const StreamState& stream : streams) end->precede(stream);
  }
  if (on_side_stream_)
    launcher.side_streams().give_back(target, launcher.pools().record(streams.empty() ? target : streams.front()));
  if (is_awaited) add_op(ProgressEngine::kNoQueue, std::make_unique<LaunchWait>(gpu, std::move(pending), end));
}

}  // namespace tutti::exec
