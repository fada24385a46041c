#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/home.hpp"
#include "bindings/nccl/id_exchange.hpp"
#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {

struct DestroyComm {
  void operator()(tutti_comm_t* comm) const { tutti_comm_destroy(comm); }
};
using OwnedComm = std::unique_ptr<tutti_comm_t, DestroyComm>;

/// The factor of a PreMulSum op.
struct Factor {
  tutti_dtype_t dtype = TUTTI_F32;
  const void* on_device = nullptr;
  std::uint64_t immediate = 0;
};

struct Window {
  void* data = nullptr;
  std::size_t bytes = 0;
  tutti_window_t* symmetric = nullptr;  ///< Null if the range works as plain memory.
  bool retiring = false;                ///< An open group will deregister it, so later calls pass it over.
};

/// What an ncclComm_t stands for. Each call holds a share of it, so that another thread may abort it meanwhile.
class Comm {
 public:
  enum class State : std::uint8_t { kOpen, kFinalized, kRevoked, kAborted };

  Comm(OwnedComm raw, Settings given, Home where, int own_rank, int rank_count)
      : settings{std::move(given)}, home{where}, rank{own_rank}, size{rank_count}, raw_{std::move(raw)} {}
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm() { await_background(); }

  /// Background work may replace it, so other threads call await_background() first.
  [[nodiscard]] tutti_comm_t* raw() const { return raw_.get(); }
  /// Gives up the present creation for another, unless it has succeeded or abort() was called.
  void replace_creation(OwnedComm other);
  /// Any thread may call it at any time.
  void abort();

  /// Does nothing if another thread has changed the state meanwhile.
  void change_state(State from, State to) { state.compare_exchange_strong(from, to); }

  /// Ends its calls, on all ranks, without that counting as a failure here.
  void revoke() {
    state = State::kRevoked;
    abort();
  }

  /// Runs `work` on a thread of its own, for a non-blocking communicator. poll() gives its outcome.
  void run_in_background(std::function<void()> work);
  /// Waits for that work.
  void await_background();
  /// Throws the first failure, or says whether anything is still in progress.
  [[nodiscard]] ncclResult_t poll();
  /// As the free function, but with the fullest account of a failure of the communicator itself.
  void check(tutti_status_t status);
  /// Whether the caller has heard of such a failure.
  [[nodiscard]] bool failure_reported() const { return failure_reported_; }

  [[nodiscard]] ncclRedOp_t add_factor(const Factor& factor);
  [[nodiscard]] Factor factor(ncclRedOp_t op);
  void remove_factor(ncclRedOp_t op);

  // PyTorch's allocator calls these from any thread.
  [[nodiscard]] void* add_registration(void* data, std::size_t bytes);
  /// Passes over a handle that it does not know.
  void remove_registration(void* which);

  [[nodiscard]] ncclWindow_t add_window(const Window& window);
  [[nodiscard]] Window find_window(ncclWindow_t which);
  void set_retiring(ncclWindow_t which, bool retiring) noexcept;
  [[nodiscard]] Window remove_window(ncclWindow_t which);
  /// The symmetric window that holds a range, or null.
  [[nodiscard]] tutti_window_t* window_of(const void* data, std::size_t bytes);

  const Settings settings;
  const Home home;
  const int rank;
  const int size;
  std::atomic<State> state{State::kOpen};
  ncclComm_t handle = nullptr;  ///< Set by publish().
  ncclUniqueId growth_id{};     ///< From ncclCommGetUniqueId(), until a growth.

  // For seek_rank_zero().
  std::atomic<bool> seeking{false};
  std::optional<IdExchange> id_exchange;
  std::string creation_advice;  ///< Added to the diagnosis.

 private:
  [[nodiscard]] Error diagnosis(tutti_status_t status);

  OwnedComm raw_;
  std::atomic<bool> failure_reported_{false};
  std::atomic<bool> busy_{false};
  std::mutex mutex_;
  std::condition_variable background_ended_;
  bool aborted_ = false;
  std::exception_ptr background_failure_;
  std::map<ncclRedOp_t, Factor> factors_;
  std::set<void*> registrations_;
  std::map<std::uintptr_t, Window> windows_;  ///< By handle, which is in order of registration.
};

}  // namespace tutti::nccl
