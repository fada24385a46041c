#include <algorithm>
#include <deque>
#include <tuple>

#include "device/kit/detail/notes.hpp"
#include "exec/diagnose/different_calls.hpp"
#include "exec/gpu/gpu_ops.hpp"
#include "exec/shared_gpu/policies.hpp"

namespace tutti::exec {
namespace {

class CallMatcher;

/// A rank's collective or transfer that waits on the host for the ranks that it needs.
struct PendingCall final : PendingLaunch {
  PendingCall(CallMatcher& in, GpuExecutor& of, Task given, EventRef from, const Transfer& posted = {})
      : matcher{in}, executor{of}, task{std::move(given)}, transfer{posted}, ready{std::move(from)} {}

  EventRef poll(std::uint64_t idle_nanoseconds) override;
  void set_launched(const EventRef& end) {
    done = end;
    launched.store(true, std::memory_order_release);
  }

  CallMatcher& matcher;
  GpuExecutor& executor;
  Task task;  ///< Of a transfer, only what a wait needs to be explained.
  Transfer transfer;
  EventRef ready;  ///< Its buffers may be used from here on.
  EventRef done;   ///< Valid once `launched`.
  std::atomic<bool> launched = false;
};
using CallRef = std::shared_ptr<PendingCall>;

/// Holds the pending calls of one communicator's ranks on one GPU, and launches those that match. Thread-safe.
class CallMatcher {
 public:
  explicit CallMatcher(std::span<const std::int32_t> ranks) {
    for (const std::int32_t rank : ranks) collectives_[rank];
  }

  [[nodiscard]] std::size_t size() const { return collectives_.size(); }
  [[nodiscard]] bool has(std::int32_t rank) const { return collectives_.contains(rank); }

  /// A launch that these complete goes on `stream`, which their `ready` is on.
  void add_collective(const CallRef& call, const StreamState& stream);
  void add_transfers(std::span<const CallRef> calls, const StreamState& stream);
  /// Notes for the watchdog whom the call waits for. Returns whether to go on waiting.
  [[nodiscard]] bool keeps_waiting(const PendingCall& call, std::uint64_t idle_nanoseconds);
  void withdraw(std::int32_t rank);

 private:
  using Queue = std::deque<CallRef>;

  [[nodiscard]] auto first_absent() const {
    return std::ranges::find_if(collectives_, [](const auto& entry) { return entry.second.empty(); });
  }

  std::mutex mutex_;
  std::map<std::int32_t, Queue> collectives_;
  /// By sender and receiver. A queue holds sends or receives, never both.
  std::map<std::pair<std::int32_t, std::int32_t>, Queue> transfers_;
};

void CallMatcher::add_collective(const CallRef& call, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  GpuExecutor& executor = call->executor;
  collectives_.at(executor.rank()).push_back(call);
  if (first_absent() != collectives_.end()) return;

  std::vector<CallRef> all;
  std::vector<RankTask> tasks;
  for (auto& [rank, queue] : collectives_) {
    const CallRef& other = all.emplace_back(std::move(queue.front()));
    queue.pop_front();
    tasks.push_back({&other->executor.launcher(), &other->task});
  }
  for (const CallRef& other : all) {
    if (other->task.record.stamp != call->task.record.stamp) {
      throw different_calls(executor.rank(), call->task.record.describe(), other->executor.rank(),
                            other->task.record.describe());
    }
    other->ready->precede(stream);
  }
  const EventRef done = executor.launcher().launch(tasks, stream, executor.policy());
  for (const CallRef& other : all) other->set_launched(done);
}

/// A send that meets its receive becomes a copy.
void CallMatcher::add_transfers(std::span<const CallRef> calls, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  GpuExecutor& executor = calls.front()->executor;
  const std::int32_t rank = executor.rank();
  std::vector<CallRef> matched;
  std::vector<Transfer> copies;
  for (const CallRef& call : calls) {
    const Transfer& own = call->transfer;
    const auto pair = own.sends ? std::pair{rank, own.peer} : std::pair{own.peer, rank};
    Queue& queue = transfers_[pair];
    if (queue.empty() || queue.front()->transfer.sends == own.sends) {
      queue.push_back(call);
      continue;
    }
    const CallRef other = std::move(queue.front());
    queue.pop_front();
    const Transfer& send = own.sends ? own : other->transfer;
    const Transfer& receive = own.sends ? other->transfer : own;
    if (send.bytes != receive.bytes)
      throw different_sizes(pair.first, send.bytes, pair.second, receive.bytes, "a transfer");
    if (matched.empty() || matched.back()->ready != other->ready) other->ready->precede(stream);
    copies.insert(copies.end(),
                  {{rank, true, send.address, send.bytes}, {rank, false, receive.address, receive.bytes}});
    matched.insert(matched.end(), {call, other});
  }
  if (matched.empty()) return;

  // Each copy stands in the queues of its send and its receive, not in that of this rank's copies to itself.
  std::map<GpuLauncher*, std::vector<CallQueue>> queues;
  for (const CallRef& call : matched) {
    std::vector<CallQueue>& own = queues[&call->executor.launcher()];
    const CallQueue queue = call->transfer.queue(call->executor.rank());
    if (std::ranges::find(own, queue) == own.end()) own.push_back(queue);
  }
  Task task = executor.transfer_task(copies);
  task.transfer_queues.clear();
  for (const auto& [launcher, own] : queues) {
    launcher->join_graph(stream);
    launcher->order().before(own, stream);
  }
  const RankTask alone{&executor.launcher(), &task};
  const EventRef done = executor.launcher().launch({&alone, 1}, stream, executor.policy());
  for (const auto& [launcher, own] : queues) launcher->order().after(own, stream, done);
  for (const CallRef& call : matched) call->set_launched(done);
}

bool CallMatcher::keeps_waiting(const PendingCall& call, std::uint64_t idle_nanoseconds) {
  const std::lock_guard lock{mutex_};
  if (call.launched.load(std::memory_order_acquire)) return true;
  Transfer awaited = call.transfer;
  if (!call.task.is_transfer()) {
    const auto absent = first_absent();  // After a failed launch, no rank is absent.
    awaited = {.peer = absent != collectives_.end() ? absent->first : call.executor.rank(),
               .bytes = call.task.call.block_bytes};
  }
  return note_host_wait(call.task.call, awaited.peer, awaited.sends, awaited.bytes, idle_nanoseconds);
}

void CallMatcher::withdraw(std::int32_t rank) {
  const std::lock_guard lock{mutex_};
  collectives_.at(rank).clear();
  for (auto& entry : transfers_)
    std::erase_if(entry.second, [&](const CallRef& call) { return call->executor.rank() == rank; });
}

EventRef PendingCall::poll(std::uint64_t idle_nanoseconds) {
  if (launched.load(std::memory_order_acquire)) return done;
  // After a failure, the thousands of calls of a group must not each wait out their time.
  const bool is_early = idle_nanoseconds < kit::kNoteNanoseconds && !kit::aborted(task.call);
  if (is_early || matcher.keeps_waiting(*this, idle_nanoseconds)) return nullptr;
  matcher.withdraw(executor.rank());
  if (launched.load(std::memory_order_acquire)) return done;
  throw executor.monitor().stop_reason();
}

class JointLaunch final : public SharingPolicy {
 public:
  explicit JointLaunch(const GpuExecutor& executor) : rank_{executor.rank()} {
    const auto ranks = executor.context().topology->ranks_on_gpu(rank_);
    // Machines that a test pretends to have can share a context, and still launch apart.
    const std::tuple key{executor.context().control->identity(), executor.gpu()->context(), ranks.front()};
    matcher_ = shared_in_process<CallMatcher>(key, ranks);
  }

  [[nodiscard]] bool launches_alone() const override { return false; }

  [[nodiscard]] Overlap overlap(const GpuOps& ops) const override {
    const bool waits_for_nobody = matcher_->size() == ops.gpu.loader().blank_call().rank_count && joins(ops);
    return waits_for_nobody ? Overlap::kNotNeeded : Overlap::kIfBlocksFit;
  }

  void start_collective(GpuOps& ops, Task& task) override {
    if (!joins(ops)) return SharingPolicy::start_collective(ops, task);
    const auto call = std::make_shared<PendingCall>(*matcher_, ops.gpu, std::move(task),
                                                    ops.gpu.launcher().pools().record(ops.target));
    ops.pending.push_back(call);
    matcher_->add_collective(call, ops.target);
  }

  [[nodiscard]] bool carries(const GpuOps& ops, std::int32_t peer) const override {
    return matcher_->has(peer) && joins(ops);
  }

  void start_transfers(GpuOps& ops, std::span<const Transfer> transfers, const EventRef& ready) override {
    Task awaited{.call = ops.gpu.loader().blank_call(),
                 .record = {.collective = transfers.front().sends ? "send" : "recv", .count = ops.transfers.size()}};
    awaited.call.flags = kit::kTransfer;
    if (transfers.front().peer == transfers.back().peer) awaited.record.root = transfers.front().peer;
    for (const Transfer& transfer : transfers) awaited.record.bytes += transfer.bytes;
    ops.enter(awaited);
    std::vector<CallRef> calls;
    for (const Transfer& transfer : transfers)
      calls.push_back(std::make_shared<PendingCall>(*matcher_, ops.gpu, awaited, ready, transfer));
    ops.pending.insert(ops.pending.end(), calls.begin(), calls.end());
    matcher_->add_transfers(calls, ops.target);
  }

  void withdraw() override { matcher_->withdraw(rank_); }

 private:
  /// Graphs are replayed without the host, so ranks share a captured launch only if one group holds them all.
  [[nodiscard]] bool joins(const GpuOps& ops) const {
    const auto is_partner = [&](const std::unique_ptr<RankOps>& other) {
      return other->of_transfers == ops.of_transfers && other->capture() == ops.capture() &&
             other->executor.context().control->identity() == ops.gpu.context().control->identity() &&
             matcher_->has(other->executor.rank());
    };
    return ops.capture() == 0 ||
           std::cmp_equal(std::ranges::count_if(ops.group->members, is_partner), matcher_->size());
  }

  std::int32_t rank_;
  std::shared_ptr<CallMatcher> matcher_;
};

}  // namespace

std::unique_ptr<SharingPolicy> make_joint_launch(GpuExecutor& executor) {
  return std::make_unique<JointLaunch>(executor);
}

}  // namespace tutti::exec
