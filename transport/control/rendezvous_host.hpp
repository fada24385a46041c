#pragma once

#include "transport/control/rendezvous_server.hpp"

namespace tutti::transport {

/// Rank 0's hold on the rendezvous server at a launcher's address. A process's communicators share it.
class RendezvousHost {
 public:
  /// Begins a round there. If that fails, it tries to tell the other ranks.
  RendezvousHost(const RendezvousInfo& info, const Settings& settings);
  /// Only keeps the server open, which another must hold meanwhile.
  explicit RendezvousHost(const RendezvousInfo& info);
  RendezvousHost(RendezvousHost&&) = delete;
  ~RendezvousHost();

  void publish(Bytes directory) { server_->publish(this, std::move(directory)); }
  /// Opens the rendezvous server if need be, only to tell the other ranks of rank 0's error. `size` is 0 if unknown.
  static void announce_failure(const RendezvousInfo& info, const Settings& settings, std::int32_t size,
                               const Error& error) noexcept;

 private:
  RendezvousHost() = default;
  void hold(const RendezvousInfo& info, const Settings& settings);

  std::string key_;
  RendezvousServer* server_ = nullptr;
};

}  // namespace tutti::transport
