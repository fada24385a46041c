#include "bindings/nccl/comm.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace tutti::nccl {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Comm>> live;
};

/// Never destroyed: a program may exit with communicators open, after the driver has shut down.
Handles& handles() {
  static auto* const all = new Handles;
  return *all;
}

}  // namespace

ncclComm_t Comm::publish() {
  const std::lock_guard lock{handles().mutex};
  handles().live.emplace(this, shared_from_this());
  return reinterpret_cast<ncclComm_t>(this);
}

void Comm::withdraw() {
  const std::lock_guard lock{handles().mutex};
  handles().live.erase(this);
}

std::shared_ptr<Comm> Comm::find(ncclComm_t handle) {
  const std::lock_guard lock{handles().mutex};
  const auto found = handles().live.find(handle);
  if (found == handles().live.end()) {
    refuse(ncclInvalidArgument, "the communicator is {}", handle == nullptr ? "NULL" : "destroyed, or not Tutti's");
  }
  return found->second;
}

void Comm::run_in_background(std::function<void()> work) {
  settle();
  const std::lock_guard lock{mutex_};
  // The thread holds no share, so that it never is the one to destroy; the destructor waits for it.
  std::thread{[this, work = std::move(work)]() mutable {
    const ncclResult_t result = guarded([&] {
      std::exchange(work, nullptr)();
      return ncclSuccess;
    });
    const std::lock_guard finishing{mutex_};
    if (result != ncclSuccess && !background_failure_) background_failure_.emplace(result, ncclGetLastError(nullptr));
    busy_ = false;
    settled_.notify_all();
  }}.detach();
  busy_ = true;
}

void Comm::settle() {
  std::unique_lock lock{mutex_};
  settled_.wait(lock, [&] { return !busy_; });
}

ncclResult_t Comm::poll() {
  {
    const std::lock_guard lock{mutex_};
    if (busy_) return ncclInProgress;
    if (background_failure_) throw Failure{*background_failure_};
  }
  const tutti_status_t status = tutti_comm_status(raw(), nullptr, 0);
  if (status == TUTTI_IN_PROGRESS) return ncclInProgress;
  if (status == TUTTI_OK || phase == Phase::kRevoked) return ncclSuccess;
  throw diagnosis(status);
}

void Comm::check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  if (status == tutti_comm_status(raw(), nullptr, 0) && status != TUTTI_IN_PROGRESS) throw diagnosis(status);
  nccl::check(status);
}

Failure Comm::diagnosis(tutti_status_t status) {
  // A mismatch that a kernel found gains the other rank's values a moment later, and PyTorch reads the text only once.
  constexpr std::chrono::milliseconds kTimeToCompareNotes{100};
  if (status == TUTTI_ERROR_MISMATCH && !failure_reported_) std::this_thread::sleep_for(kTimeToCompareNotes);
  failure_reported_ = true;
  std::array<char, 2048> text{};
  tutti_comm_status(raw(), text.data(), text.size());
  return failure_of(status, text.data());
}

ncclRedOp_t Comm::add_factor(const Factor& factor) {
  // Numbered across communicators, so that one refuses another's op.
  static std::atomic<unsigned> made{0};
  const std::lock_guard lock{mutex_};
  while (true) {
    const auto op = static_cast<ncclRedOp_t>(ncclNumOps + (made++ % (INT_MAX - ncclNumOps)));
    if (factors_.emplace(op, factor).second) return op;
  }
}

Factor Comm::factor(ncclRedOp_t op) {
  const std::lock_guard lock{mutex_};
  const auto found = factors_.find(op);
  if (found == factors_.end()) {
    refuse(ncclInvalidArgument, "op {} is not a live PreMulSum op of this communicator", static_cast<int>(op));
  }
  return found->second;
}

void Comm::remove_factor(ncclRedOp_t op) {
  static_cast<void>(factor(op));
  const std::lock_guard lock{mutex_};
  factors_.erase(op);
}

ncclWindow_t Comm::add_window(const Window& window) {
  const std::lock_guard lock{mutex_};
  return reinterpret_cast<ncclWindow_t>(&windows_.emplace_back(window));
}

Window Comm::remove_window(ncclWindow_t handle) {
  const std::lock_guard lock{mutex_};
  const auto is_it = [&](Window& window) { return reinterpret_cast<ncclWindow_t>(&window) == handle; };
  const auto found = std::find_if(windows_.begin(), windows_.end(), is_it);
  if (found == windows_.end()) refuse(ncclInvalidArgument, "the window is not registered with this communicator");
  const Window window = *found;
  windows_.erase(found);
  return window;
}

tutti_window_t* Comm::window_of(const void* data, std::size_t bytes) {
  const std::lock_guard lock{mutex_};
  for (const Window& window : windows_) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(data) - window.first;
    if (window.symmetric != nullptr && offset < window.bytes && bytes <= window.bytes - offset) return window.symmetric;
  }
  return nullptr;
}

}  // namespace tutti::nccl
