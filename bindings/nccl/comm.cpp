#include "bindings/nccl/comm.hpp"

#include <chrono>
#include <thread>

namespace tutti::nccl {

void Comm::replace_creation(OwnedComm other) {
  const std::lock_guard lock{mutex_};
  if (!aborted_ && tutti_comm_status(raw(), nullptr, 0) != TUTTI_OK) raw_.swap(other);
}

void Comm::abort() {
  const std::lock_guard lock{mutex_};
  aborted_ = true;
  tutti_comm_abort(raw());
}

void Comm::run_in_background(std::function<void()> work) {
  await_background();
  const std::lock_guard lock{mutex_};
  // The thread holds no share, so that it never is the one to destroy; the destructor waits for it.
  std::thread{[this, work = std::move(work)]() mutable {
    std::exception_ptr failure;
    try {
      std::exchange(work, nullptr)();
    } catch (...) {
      failure = std::current_exception();
      static_cast<void>(remember_exception());
    }
    const std::lock_guard finishing{mutex_};
    if (!background_failure_) background_failure_ = std::move(failure);
    busy_ = false;
    background_ended_.notify_all();
  }}.detach();
  busy_ = true;
}

void Comm::await_background() {
  std::unique_lock lock{mutex_};
  background_ended_.wait(lock, [&] { return !busy_; });
}

ncclResult_t Comm::poll() {
  {
    const std::lock_guard lock{mutex_};
    if (busy_) return ncclInProgress;
    if (background_failure_) std::rethrow_exception(background_failure_);
  }
  const tutti_status_t status = tutti_comm_status(raw(), nullptr, 0);
  if (status == TUTTI_IN_PROGRESS) return ncclInProgress;
  if (status == TUTTI_OK || state == State::kRevoked) return ncclSuccess;
  throw diagnosis(status);
}

void Comm::check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  if (status == tutti_comm_status(raw(), nullptr, 0) && status != TUTTI_IN_PROGRESS) throw diagnosis(status);
  nccl::check(status);
}

Error Comm::diagnosis(tutti_status_t status) {
  // A mismatch that a kernel found gains the other rank's values a moment later, and PyTorch reads the text only once.
  constexpr std::chrono::milliseconds kTimeToCompareNotes{100};
  if (status == TUTTI_ERROR_MISMATCH && !failure_reported_) std::this_thread::sleep_for(kTimeToCompareNotes);
  failure_reported_ = true;
  std::array<char, 2048> text{};
  tutti_comm_status(raw(), text.data(), text.size());
  return error_of(status, (text.data() + creation_advice).c_str());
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

void* Comm::add_registration(void* data, std::size_t bytes) {
  if (seeking) await_background();
  tutti_registration_t* registration = nullptr;
  check(tutti_buffer_register(raw(), data, bytes, &registration));
  const std::lock_guard lock{mutex_};
  return *registrations_.insert(registration).first;
}

void Comm::remove_registration(void* which) {
  if (const std::lock_guard lock{mutex_}; registrations_.erase(which) == 0) return;
  check(tutti_buffer_deregister(static_cast<tutti_registration_t*>(which)));
}

ncclWindow_t Comm::add_window(const Window& window) {
  // A number, not an address, so that the handle of a window that is gone names no later one.
  static std::atomic<std::uintptr_t> made{0};
  const std::lock_guard lock{mutex_};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nobody follows it.
  return reinterpret_cast<ncclWindow_t>(windows_.emplace(++made, window).first->first);
}

Window Comm::find_window(ncclWindow_t which) {
  const std::lock_guard lock{mutex_};
  const auto found = windows_.find(reinterpret_cast<std::uintptr_t>(which));
  if (found == windows_.end()) refuse(ncclInvalidArgument, "the window is not registered with this communicator");
  return found->second;
}

void Comm::set_retiring(ncclWindow_t which, bool retiring) noexcept {
  const std::lock_guard lock{mutex_};
  const auto found = windows_.find(reinterpret_cast<std::uintptr_t>(which));
  if (found != windows_.end()) found->second.retiring = retiring;
}

Window Comm::remove_window(ncclWindow_t which) {
  const Window window = find_window(which);
  const std::lock_guard lock{mutex_};
  windows_.erase(reinterpret_cast<std::uintptr_t>(which));
  return window;
}

tutti_window_t* Comm::window_of(const void* data, std::size_t bytes) {
  const std::lock_guard lock{mutex_};
  for (const auto& [number, window] : windows_) {
    if (window.symmetric == nullptr || window.retiring) continue;
    const auto offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(window.data);
    if (offset < window.bytes && bytes <= window.bytes - offset) return window.symmetric;
  }
  return nullptr;
}

}  // namespace tutti::nccl
