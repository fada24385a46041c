#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.hpp"

namespace tutti::transport {

/// Moves messages between machines, reliably but in no order. One thread at a time may use it.
class Courier {
 public:
  /// Hears from progress(). A parcel is a small label, and a payload that travels from and to its own memory.
  class Recipient {
   public:
    virtual void take_letter(std::span<const std::byte> letter) = 0;
    /// Where a parcel's payload goes; null to drop it.
    [[nodiscard]] virtual std::byte* place_parcel(std::span<const std::byte> label, std::size_t bytes) = 0;
    virtual void take_parcel(std::span<const std::byte> label) = 0;
    virtual void lose_route(std::int32_t peer, const std::string& cause) = 0;
    virtual ~Recipient() = default;
  };

  struct Options {
    std::int32_t rank = 0;
    std::string library;    ///< Empty for the system's.
    std::string interface;  ///< For TCP.
    std::string nic;        ///< An RDMA port, or empty.
  };

  /// Throws if UCX is missing or finds no device.
  [[nodiscard]] static std::unique_ptr<Courier> over_ucx(const Options& options, Recipient& recipient);
  /// Drops what is under way. Afterwards no payload is touched.
  virtual ~Courier() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  virtual void connect(std::int32_t peer, std::span<const std::byte> address) = 0;
  /// Leaves `letter` empty, with its capacity if it can.
  virtual void send_letter(std::int32_t peer, Bytes& letter) = 0;
  /// The payload must stay until the peer has taken it.
  virtual void send_parcel(std::int32_t peer, Bytes label, std::span<const std::byte> payload) = 0;
  /// Returns whether anything happened.
  virtual bool progress() = 0;
};

}  // namespace tutti::transport
