#include "exec/meeting.hpp"

#include <algorithm>
#include <tuple>

#include "exec/runner.hpp"

namespace tutti::exec {

std::shared_ptr<Meeting> Meeting::of(std::uint64_t communicator, device::Context context,
                                     std::span<const std::int32_t> members) {
  struct Open {
    std::mutex mutex;
    std::map<std::tuple<std::uint64_t, device::Context, std::int32_t>, std::weak_ptr<Meeting>> meetings;
  };
  auto& [mutex, open] = process_wide<Open>();
  const std::lock_guard lock{mutex};
  std::erase_if(open, [](const auto& entry) { return entry.second.expired(); });
  // Pretend machines can share a context, and still meet apart.
  std::weak_ptr<Meeting>& entry = open[{communicator, context, members.front()}];
  std::shared_ptr<Meeting> meeting = entry.lock();
  if (meeting == nullptr) entry = meeting = std::make_shared<Meeting>(members);
  return meeting;
}

Meeting::Meeting(std::span<const std::int32_t> members) {
  for (const std::int32_t rank : members) collectives_[rank];
}

void Meeting::add_collective(const DepositRef& deposit, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  collectives_.at(deposit->runner->rank()).push_back(deposit);
  if (std::any_of(collectives_.begin(), collectives_.end(), [](const auto& entry) { return entry.second.empty(); }))
    return;

  std::vector<DepositRef> all;
  std::vector<Launched> tasks;
  for (auto& [rank, queue] : collectives_) {
    const DepositRef& other = all.emplace_back(std::move(queue.front()));
    queue.pop_front();
    tasks.push_back({&other->runner->launcher(), &other->task});
  }
  for (const DepositRef& other : all) {
    if (other->task.record.stamp != deposit->task.record.stamp) {
      throw transport::different_calls(deposit->runner->rank(), deposit->task.record.describe(), other->runner->rank(),
                                       other->task.record.describe());
    }
    other->ready->precede(stream);
  }
  const MarkerRef done = deposit->runner->launcher().launch(tasks, stream);
  for (const DepositRef& other : all) {
    other->done = done;
    other->launched.store(true, std::memory_order_release);
  }
}

void Meeting::add_transfers(std::span<const DepositRef> deposits, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  Runner& runner = *deposits.front()->runner;
  std::vector<DepositRef> matched;
  std::vector<Transfer> copies;
  for (const DepositRef& deposit : deposits) {
    const Transfer& own = deposit->transfer;
    const auto pair = own.sends ? std::pair{runner.rank(), own.peer} : std::pair{own.peer, runner.rank()};
    Queue& queue = transfers_[pair];
    if (queue.empty() || queue.front()->transfer.sends == own.sends) {
      queue.push_back(deposit);
      continue;
    }
    const DepositRef other = std::move(queue.front());
    queue.pop_front();
    const Transfer& send = own.sends ? own : other->transfer;
    const Transfer& receive = own.sends ? other->transfer : own;
    if (send.bytes != receive.bytes)
      throw different_sizes(pair.first, send.bytes, pair.second, receive.bytes, "a transfer");
    if (matched.empty() || matched.back()->ready != other->ready) other->ready->precede(stream);
    copies.insert(copies.end(), {{runner.rank(), true, send.address, send.bytes},
                                 {runner.rank(), false, receive.address, receive.bytes}});
    matched.insert(matched.end(), {deposit, other});
  }
  if (matched.empty()) return;

  // Each copy stands in the queues of its send and its receive, not in that of this rank's copies to itself.
  std::map<GpuLauncher*, std::vector<CallQueue>> queues;
  for (const DepositRef& deposit : matched) {
    std::vector<CallQueue>& own = queues[&deposit->runner->launcher()];
    const CallQueue queue = deposit->transfer.queue(deposit->runner->rank());
    if (std::find(own.begin(), own.end(), queue) == own.end()) own.push_back(queue);
  }
  Task task = runner.transfer_task(copies);
  task.transfer_queues.clear();
  for (const auto& [launcher, own] : queues) {
    launcher->join_graph(stream);
    launcher->order().before(own, stream);
  }
  const Launched alone{&runner.launcher(), &task};
  const MarkerRef done = runner.launcher().launch({&alone, 1}, stream);
  for (const auto& [launcher, own] : queues) launcher->order().after(own, stream, done);
  for (const DepositRef& deposit : matched) {
    deposit->done = done;
    deposit->launched.store(true, std::memory_order_release);
  }
}

bool Meeting::poll(const Deposit& deposit, std::uint64_t idle_nanoseconds) {
  if (deposit.launched.load(std::memory_order_acquire)) return true;
  if (idle_nanoseconds < 1'000'000) return false;
  Runner& runner = *deposit.runner;
  {
    const std::lock_guard lock{mutex_};
    if (deposit.launched.load(std::memory_order_acquire)) return true;
    Transfer awaited = deposit.transfer;
    if (!deposit.task.is_transfer()) {
      const auto absent = std::find_if(collectives_.begin(), collectives_.end(),
                                       [](const auto& entry) { return entry.second.empty(); });
      // Nobody is absent if the launch has failed.
      awaited = {.peer = absent != collectives_.end() ? absent->first : runner.rank(),
                 .bytes = deposit.task.call.block_bytes};
    }
    if (note_host_wait(deposit.task.call, awaited.peer, awaited.sends, awaited.bytes, idle_nanoseconds)) return false;
  }
  leave(runner.rank());
  if (deposit.launched.load(std::memory_order_acquire)) return true;
  throw runner.stop_reason();
}

void Meeting::leave(std::int32_t rank) {
  const std::lock_guard lock{mutex_};
  collectives_.at(rank).clear();
  for (auto& entry : transfers_) {
    std::erase_if(entry.second, [&](const DepositRef& deposit) { return deposit->runner->rank() == rank; });
  }
}

}  // namespace tutti::exec
