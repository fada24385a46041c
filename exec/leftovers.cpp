#include "exec/leftovers.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "exec/stream_order.hpp"

namespace tutti::exec {
namespace {

struct Leftovers {
  std::mutex mutex;
  std::vector<std::shared_ptr<const void>> all;
};

Leftovers& leftovers() {
  static auto* const instance = new Leftovers;  // CUDA may destroy graphs after static destructors.
  return *instance;
}

}  // namespace

void leave_over(std::shared_ptr<const void> thing) {
  const std::lock_guard lock{leftovers().mutex};
  auto& all = leftovers().all;
  if (thing != nullptr && std::find(all.begin(), all.end(), thing) == all.end()) all.push_back(std::move(thing));
  thing.reset();  // Under the lock, so that this is never its last owner.
}

void free_leftovers() {
  constexpr std::int64_t kStuckMilliseconds = 100;
  std::unique_lock lock{leftovers().mutex};
  if (leftovers().all.empty()) return;
  lock.unlock();
  if (!StreamOrder::all_launches_end(Deadline{kStuckMilliseconds})) return;
  lock.lock();
  std::vector<std::shared_ptr<const void>> freed = std::exchange(leftovers().all, {});
  lock.unlock();
  for (auto& thing : freed) thing.reset();
}

}  // namespace tutti::exec
