#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {

/// Broadcasts rank 0's id for a program that does not, over a short-lived communicator at NCCL_COMM_ID.
///
/// Nobody knows whether the program does, so no failure here is final: the address may be another group's, or of no
/// use at all. A thread tries again and again, until the caller has its communicator one way or the other.
class IdExchange {
 public:
  IdExchange(Settings settings, const std::string& address, const ncclUniqueId& own_id, int rank, int size);

  /// Rank 0's id, once it is known.
  [[nodiscard]] std::optional<ncclUniqueId> id();
  /// Why it is not.
  [[nodiscard]] std::string obstacle();
  /// Leaves the address, without waiting for that.
  void stop() { thread_.request_stop(); }

 private:
  void run(const std::stop_token& stop, ncclUniqueId id) noexcept;
  void attempt(const std::stop_token& stop, ncclUniqueId id);
  /// Returns false if it was stopped.
  bool pause(const std::stop_token& stop, std::chrono::milliseconds time);

  Settings settings_;
  std::mutex mutex_;
  std::condition_variable_any never_notified_;
  std::optional<ncclUniqueId> id_;
  std::string obstacle_ = "not all ranks have come there";
  std::jthread thread_;
};

}  // namespace tutti::nccl
