#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "core/communicator.hpp"
#include "core/consensus.hpp"

namespace tutti::core {

/// tutti_comm_recover(): runs a Consensus over the control plane, and makes the children that it asks for. The control
/// thread answers the other ranks at any time. The caller's thread only makes children and waits.
class Recovery : private Consensus::Host {
 public:
  using OpenRendezvous = std::function<tutti_id_t(const Settings&)>;

  /// It must live until the control plane's handlers are stopped.
  Recovery(Communicator& parent, transport::ControlPlane& control, Failure& failure)
      : parent_{parent}, control_{control}, failure_{failure}, consensus_{*this, control.rank(), control.size()} {}
  void start();

  [[nodiscard]] OwnedComm run(const tutti_comm_config_t& config, const OpenRendezvous& open);
  /// Nothing until the ranks have decided.
  [[nodiscard]] std::optional<std::vector<std::int32_t>> lost_ranks() const;

 private:
  struct Candidate {
    Proposal proposal;
    OwnedComm child;
  };
  using Lock = std::unique_lock<std::mutex>;

  Clock::time_point now() override { return Clock::now(); }
  void send(std::int32_t peer, const Bytes& message) override;
  void probe(std::int32_t peer) override { control_.probe(peer); }
  bool renounce(const std::vector<std::int32_t>& peers) override { return control_.renounce(peers); }
  Bytes open_rendezvous() override { return Writer{}.put(open_()).take(); }

  void receive(const transport::Message& message);
  template <typename Action>
  void with_consensus(Action action) noexcept;
  void activate();
  void pass_on_doubts();
  [[nodiscard]] Proposal decide(const tutti_comm_config_t& config, const Settings& settings, const OpenRendezvous& open,
                                std::vector<Candidate>& candidates);
  void make_child(Lock& lock, const tutti_comm_config_t& config, std::vector<Candidate>& candidates);
  [[nodiscard]] bool has_begun() const;
  /// Destroys a child that nobody will use, without waiting for any other rank.
  static void discard(OwnedComm child) noexcept;

  Communicator& parent_;
  transport::ControlPlane& control_;
  Failure& failure_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Consensus consensus_;
  std::function<tutti_id_t()> open_;
  std::optional<Error> own_error_;  // What the control thread could not do for the current call.
  bool is_active_ = false;          // Some rank has called.
  bool has_succeeded_ = false;
};

}  // namespace tutti::core
