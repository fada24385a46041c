#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/deadline.hpp"
#include "transport/link_end.hpp"
#include "transport/network/backend.hpp"
#include "transport/network/gpu_payloads.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

/// The state of one wait for a finished call's data to leave.
struct Delivery {
  std::uint64_t number = 0;
  std::optional<Deadline> limit;
};

/// Carries a rank's links to other machines. Its thread reads the writer's queues and fills the reader's, so the two
/// ranks see only local memory. It takes the control plane's Topic::kNetwork.
class Proxy final : public UserBufferService {
 public:
  /// Throws if UCX is missing. It opens no connection. If the rank's place wants GPU-direct, it waits for the context's
  /// kernels and spoils its captures, so no call may make it.
  explicit Proxy(const RankContext& context);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  /// After close(), it touches nothing of the context.
  ~Proxy() override;

  /// Starts to serve one end, whose zeroed queues live until close() returns. The peer does the same for the other
  /// end, before or after. Returns the GPU memory for its long payloads, or null if they stay in the
  /// queues. One thread at a time may call it.
  std::byte* carry(const LinkEnd& end, std::byte* host_queues);
  /// Does the thread's work once, on the caller's, and returns whether anything moved. While calls keep coming the
  /// thread sleeps, so a CPU that runs a plan makes one after each job and while it waits. Thread-safe.
  bool progress();
  /// Whether all that was written before the first call with `delivery` will arrive even if the process ends now. Until
  /// then it does the thread's work. If no data moves for the timeout, it fails the communicator and throws.
  /// Thread-safe.
  [[nodiscard]] bool has_delivered(Delivery& delivery);
  /// The news that a rank is lost can overtake its last data. After such news, this takes what has arrived.
  void drain_arrived();
  /// Delivers what was written, for a bounded time, and stops the thread. Call it before ControlPlane::stop_handlers().
  void close();

  [[nodiscard]] bool carries(std::int32_t peer) const override;
  [[nodiscard]] bool needs_registration() const override { return !place_.nic.empty(); }
  [[nodiscard]] std::optional<MemoryRegistration> register_memory(std::span<std::byte> memory) override;
  void deregister_memory(MemoryRegistration registration) override;
  void cancel_transfers() override;

  [[nodiscard]] std::uint64_t gpu_bytes() const { return gpu_payloads_.bytes(); }
  [[nodiscard]] std::uint64_t bytes_sent() const;
  [[nodiscard]] std::uint64_t bytes_received() const;

 private:
  class Engine;

  std::shared_ptr<const Topology> topology_;
  std::int32_t rank_;
  const Place& place_;
  GpuPayloads gpu_payloads_;
  std::shared_ptr<Engine> engine_;
};

}  // namespace tutti::transport
