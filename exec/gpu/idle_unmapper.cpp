#include "exec/gpu/idle_unmapper.hpp"

#include <utility>

#include "base/process.hpp"
#include "base/thread.hpp"
#include "exec/gpu/stream_order.hpp"

namespace tutti::exec {
namespace {

struct LaunchGate {
  std::shared_mutex mutex;
  std::shared_ptr<const void> unseen_starts = std::make_shared<char>();
  std::shared_ptr<const void> unseen_ends = std::make_shared<char>();
};

}  // namespace

std::shared_lock<std::shared_mutex> IdleUnmapper::launching() {
  return std::shared_lock{process_wide<LaunchGate>().mutex};
}

std::shared_ptr<const void> IdleUnmapper::launching_unseen(bool sees_them_end) {
  const auto& gate = process_wide<LaunchGate>();
  return sees_them_end ? gate.unseen_starts : gate.unseen_ends;
}

void IdleUnmapper::add(std::shared_ptr<const void> mapping, bool waits) {
  const std::lock_guard lock{mutex_};
  (waits ? mappings_ : harmless_).push_back(std::move(mapping));
  if (!stops_ && !thread_.joinable()) thread_ = start_thread("tutti-unmap", [this] { run(); });
  changed_.notify_all();
}

void IdleUnmapper::run() {
  // A busy job's gaps between calls are short.
  constexpr std::chrono::milliseconds kNap{2};
  for (std::unique_lock lock{mutex_}; !stops_;) {
    changed_.wait(lock, [this] { return stops_ || !mappings_.empty() || !harmless_.empty(); });
    changed_.wait_for(lock, kNap, [this] { return stops_ || !harmless_.empty(); });
    if (stops_) return;
    std::vector<std::shared_ptr<const void>> dropped = std::exchange(harmless_, {});
    lock.unlock();
    dropped.clear();
    unmap(false);
    lock.lock();
  }
}

void IdleUnmapper::unmap(bool by_caller) {
  if (const std::lock_guard lock{mutex_}; mappings_.empty()) return;
  auto& gate = process_wide<LaunchGate>();
  const auto may_miss_a_kernel = [&] {
    return gate.unseen_ends.use_count() > 1 || (!by_caller && gate.unseen_starts.use_count() > 1);
  };
  if (may_miss_a_kernel()) return;
  const std::unique_lock closed{gate.mutex, std::try_to_lock};
  if (!closed || may_miss_a_kernel() || !StreamOrder::all_launches_end(Deadline{0})) return;
  std::unique_lock lock{mutex_};
  std::vector<std::shared_ptr<const void>> dropped = std::exchange(mappings_, {});
  lock.unlock();
  dropped.clear();
}

void IdleUnmapper::stop() noexcept {
  {
    const std::lock_guard lock{mutex_};
    stops_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

}  // namespace tutti::exec
