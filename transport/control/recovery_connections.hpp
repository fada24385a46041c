#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "transport/control/peer_table.hpp"

namespace tutti::transport {

/// The connections over which ranks recover, and what they prove about deaths. Not thread-safe.
///
/// They stand apart from the PeerTable's, which gives a rank up for good on one timeout or on another rank's word. Here
/// only first-hand facts count, and a broken connection is dialled again.
///
/// A death is *proven* only where this rank cannot have missed a FrameKind::kRenounce from the dead rank:
///  - A connection on which it had greeted ends in order. It renounces on every connection, and before it greets.
///  - It ran on this host, and its listener is gone. It leaves its renunciation in the listener of each such rank.
/// A reset or a refusal from afar proves nothing. A firewall sends those too, and so does the machine of a rank that
/// has recovered behind a partition and destroyed this communicator.
class RecoveryConnections {
 public:
  struct Closed {
    std::int32_t rank = 0;
    bool is_proven = false;
  };

  RecoveryConnections(Connections& connections, PeerTable& peers, std::int32_t rank)
      : connections_{connections}, peers_{peers}, rank_{rank} {}

  void start() { has_started_ = true; }
  void send(std::int32_t peer, Bytes body);
  void probe(std::int32_t peer);
  [[nodiscard]] bool renounce(const std::vector<std::int32_t>& peers);
  /// Follows PeerTable::stop_awaiting().
  void stop_awaiting();

  [[nodiscard]] bool wants(const Connections::Event& event) const;
  /// Returns the sender if the event is a message.
  [[nodiscard]] std::optional<std::int32_t> take(const Connections::Event& event);
  /// Call it after all events. It gives nothing before start(), or while a renunciation may be lying unread.
  [[nodiscard]] std::vector<Closed> take_closed();

 private:
  struct Entry {
    std::int32_t rank = 0;
    bool greeted = false;
    bool is_second_try = false;
  };

  [[nodiscard]] bool is_on_this_host(std::int32_t peer) const;
  ConnectionId dial_peer(std::int32_t peer, bool is_second_try);
  void introduce(ConnectionId connection, const Entry& entry);
  void take_end(ConnectionId connection, int error);

  Connections& connections_;
  PeerTable& peers_;
  std::int32_t rank_;
  bool has_started_ = false;
  std::map<ConnectionId, Entry> entries_;
  std::map<std::int32_t, ConnectionId> outbound_;
  std::map<std::int32_t, ConnectionId> renouncing_;  // What carries the renunciation to a rank of this host.
  std::set<std::int32_t> renounced_by_;
  std::vector<Closed> closed_;
};

}  // namespace tutti::transport
