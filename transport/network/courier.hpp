#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "device/gpu.hpp"
#include "transport/control/address.hpp"
#include "transport/network/user_buffer.hpp"

namespace tutti::transport {

/// The memory that a parcel's payload leaves from or goes to.
struct Cargo {
  std::span<std::byte> bytes;
  MemoryRegistration registration = nullptr;
  bool on_gpu = false;
  UserBufferTransfer* detour = nullptr;  ///< Set if the memory is the caller's.
};

/// Moves messages between machines, reliably but in no order. One thread at a time may use it.
class Courier {
 public:
  /// Hears from the courier's calls. A parcel is a small label, and a payload that travels from and to its own memory.
  class Recipient {
   public:
    virtual void take_letter(std::span<const std::byte> letter) = 0;
    /// Where a parcel's payload goes; nothing to drop it.
    [[nodiscard]] virtual std::optional<Cargo> place_parcel(std::span<const std::byte> label, std::size_t bytes) = 0;
    virtual void take_parcel(std::span<const std::byte> label) = 0;
    virtual void lose_parcel(std::span<const std::byte> label, const std::string& cause) = 0;
    /// The courier is done with a detour's memory, whether or not the payload got through.
    virtual void end_detour(UserBufferTransfer& detour) = 0;
    /// The route that connect() began is open. Only now may that peer send.
    virtual void take_route(std::int32_t peer) = 0;
    virtual void lose_route(std::int32_t peer, const std::string& cause) = 0;
    virtual ~Recipient() = default;
  };

  struct Options {
    std::int32_t rank = 0;
    std::string library;               ///< Empty for the system's.
    Interface interface;               ///< For TCP.
    std::string nic;                   ///< An RDMA port, or empty.
    std::shared_ptr<device::Gpu> gpu;  ///< Whose memory it should take if it can, or null.
  };

  /// Throws if UCX is missing, finds no device, or would run out of descriptors or threads.
  [[nodiscard]] static std::unique_ptr<Courier> over_ucx(const Options& options, Recipient& recipient);
  /// Drops what is under way, and waits for no peer. Afterwards no payload is touched.
  virtual ~Courier() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  [[nodiscard]] virtual bool takes_gpu_memory() const = 0;
  /// Whether enrolling the same memory again is cheap.
  [[nodiscard]] virtual bool caches_enrolments() const = 0;
  /// Nothing if the memory is refused. An enrolment ends with the courier at the latest.
  [[nodiscard]] virtual std::optional<MemoryRegistration> register_memory(std::span<std::byte> memory, bool on_gpu) = 0;
  virtual void deregister_memory(MemoryRegistration registration) = 0;

  virtual void connect(std::int32_t peer, std::span<const std::byte> address) = 0;
  /// Ends the detours of parcels to a peer that takes nothing more.
  virtual void abandon(std::int32_t peer) = 0;
  /// Leaves `letter` empty, with some capacity if it can.
  virtual void send_letter(std::int32_t peer, Bytes& letter) = 0;
  /// The cargo must stay until the peer has taken it, or its detour has ended.
  virtual void send_parcel(std::int32_t peer, std::span<const std::byte> label, const Cargo& cargo) = 0;
  /// Whether something for `peer` has not been handed to the kernel or the card yet.
  [[nodiscard]] virtual bool holds_mail_for(std::int32_t peer) const = 0;
  /// Returns whether anything happened.
  virtual bool progress() = 0;
};

}  // namespace tutti::transport
