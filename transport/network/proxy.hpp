#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/deadline.hpp"
#include "transport/network/exit_hook.hpp"
#include "transport/network/gpu_payloads.hpp"
#include "transport/network/protocol.hpp"

namespace tutti::transport {

/// The state of one wait for a finished call's data to leave.
struct Delivery {
  std::uint64_t number = 0;
  std::optional<Deadline> limit;
};

/// Carries a rank's links to other machines. Its thread reads the writer's queues and fills the reader's, so the two
/// ranks see only local memory. It handles Topic::kNetwork. NetworkProtocol does the work; this class decides on which
/// thread, and when.
class Proxy final : public UserBufferService {
 public:
  /// Throws if UCX is missing. It opens no connection. If the rank's place wants GPU-direct, it waits for the context's
  /// kernels and spoils its captures, so no call may make it.
  explicit Proxy(const RankContext& context);
  /// After close(), it touches nothing of the context.
  ~Proxy() override { close(); }

  /// Starts to serve one end, whose zeroed queues live until close() returns. The peer does the same for the other
  /// end, before or after. Returns the GPU memory for its long payloads, or null if they stay in the
  /// queues. One thread at a time may call it.
  std::byte* carry(const LinkEnd& end, std::byte* host_queues);
  /// Does the thread's work once, on the caller's, and returns whether anything moved. While calls keep coming the
  /// thread sleeps, so a CPU that runs a plan makes one after each tile and while it waits. Thread-safe.
  bool progress();
  /// Whether all that was written before the first call with `delivery` will arrive even if the process ends now. Until
  /// then it does the thread's work. If no data moves for the timeout, it fails the communicator and throws.
  /// Thread-safe.
  [[nodiscard]] bool has_delivered(Delivery& delivery);
  /// The news that a rank is lost can overtake its last data. After such news, this takes what has arrived.
  void drain_arrived();
  /// Delivers what was written, for a bounded time, and stops the thread. Call it before ControlPlane::stop_handlers().
  void close() noexcept;

  [[nodiscard]] bool carries(std::int32_t peer) const override { return !topology_->same_machine(rank_, peer); }
  [[nodiscard]] bool needs_registration() const override { return !place_.nic.empty(); }
  [[nodiscard]] std::optional<MemoryRegistration> register_memory(std::span<std::byte> memory) override;
  void deregister_memory(MemoryRegistration registration) override;
  void cancel_transfers() override;

  [[nodiscard]] std::uint64_t gpu_bytes() const { return gpu_payloads_.bytes(); }
  [[nodiscard]] std::uint64_t bytes_sent() const { return protocol_.bytes_sent.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t bytes_received() const {
    return protocol_.bytes_received.load(std::memory_order_relaxed);
  }

 private:
  struct Inbox;

  void serve();
  void nap(std::chrono::microseconds time);
  void note_caller_polls();
  void deliver_at_exit() noexcept;
  void halt() noexcept;
  // These need the mutex.
  template <typename Action>
  void attempt(Action action) noexcept;
  template <typename Condition>
  void pass_until(Condition is_done);
  [[nodiscard]] bool is_running() const;
  bool pass(NetworkProtocol::Pass kind);
  void empty_inbox();
  bool advance(Delivery& delivery, std::int64_t timeout_ms);

  std::shared_ptr<const Topology> topology_;
  std::int32_t rank_;
  const Place& place_;
  Failure& failure_;
  bool on_host_;
  std::int64_t timeout_ms_;
  std::int64_t delivery_ms_;
  GpuPayloads gpu_payloads_;
  ExitHook exit_hook_;  // Before the protocol, since it must cover the start of UCX.

  std::mutex mutex_;  // For the next three.
  NetworkProtocol protocol_;
  bool broken_ = false;
  bool halted_ = false;

  std::shared_ptr<Inbox> inbox_;
  std::atomic<bool> caller_polls_{false};
  std::atomic<bool> sleeping_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace tutti::transport
