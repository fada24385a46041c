#include "exec/gpu/deferred_free.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "exec/gpu/stream_order.hpp"

namespace tutti::exec {
namespace {

struct Deferred {
  std::mutex mutex;
  std::vector<std::shared_ptr<const void>> all;
};

}  // namespace

void defer_free(std::shared_ptr<const void> thing) noexcept try {
  auto& [mutex, all] = process_wide<Deferred>();
  const std::lock_guard lock{mutex};
  if (thing != nullptr && std::find(all.begin(), all.end(), thing) == all.end()) all.push_back(std::move(thing));
  thing.reset();  // Under the lock, so that this is never its last owner.
} catch (...) {   // NOLINT(bugprone-empty-catch): with no memory to keep it, it goes now.
}

void free_deferred() noexcept try {
  constexpr std::int64_t kStuckMilliseconds = 100;
  auto& [mutex, all] = process_wide<Deferred>();
  std::unique_lock lock{mutex};
  if (all.empty()) return;
  lock.unlock();
  if (!StreamOrder::all_launches_end(Deadline{kStuckMilliseconds})) return;
  lock.lock();
  std::vector<std::shared_ptr<const void>> freed = std::exchange(all, {});
  lock.unlock();
  for (auto& thing : freed) thing.reset();
} catch (...) {  // NOLINT(bugprone-empty-catch): they stay for the next time.
}

}  // namespace tutti::exec
