#include "transport/control/recovery_connections.hpp"

#include <algorithm>
#include <cerrno>

namespace tutti::transport {

/// Ranks on pretend machines, or in sandboxes that share a network, differ in their machine but not in their address.
bool RecoveryConnections::is_on_this_host(std::int32_t peer) const {
  const Contact& own = peers_.contact(rank_);
  const Contact& other = peers_.contact(peer);
  return own.machine == other.machine || own.address.at_port(0) == other.address.at_port(0);
}

ConnectionId RecoveryConnections::dial_peer(std::int32_t peer, bool is_second_try) {
  const Contact& contact = peers_.contact(peer);
  Dialled dialled = is_on_this_host(peer) ? dial_locally(contact.local_name) : Dialled{.error = ECONNREFUSED};
  if (dialled.error == ECONNREFUSED && contact.machine != peers_.contact(rank_).machine)
    dialled = dial(contact.address);
  const ConnectionId connection = connections_.open(std::move(dialled), peers_.secret());
  introduce(connection, {.rank = peer, .is_second_try = is_second_try});
  return connection;
}

void RecoveryConnections::introduce(ConnectionId connection, const Entry& entry) {
  entries_.emplace(connection, entry);
  outbound_[entry.rank] = connection;  // The newest is the likeliest to work.
  connections_.set_awaited(connection, peers_.is_awaited(entry.rank));
  if (peers_.has_renounced(entry.rank)) connections_.send(connection, frame_of(FrameKind::kRenounce, rank_));
  connections_.send(connection, frame_of(FrameKind::kRecovery, rank_));
}

void RecoveryConnections::send(std::int32_t peer, Bytes body) {
  const auto found = outbound_.find(peer);
  connections_.send(found != outbound_.end() ? found->second : dial_peer(peer, false), {.body = std::move(body)});
}

void RecoveryConnections::probe(std::int32_t peer) {
  if (is_on_this_host(peer) && !outbound_.contains(peer)) dial_peer(peer, false);
}

bool RecoveryConnections::renounce(const std::vector<std::int32_t>& peers) {
  auto existing = peers_.renounce(peers);
  for (const auto& [connection, entry] : entries_) {
    if (peers_.has_renounced(entry.rank)) existing.emplace_back(connection, entry.rank);
  }
  for (const auto& [connection, peer] : existing) {
    if (is_on_this_host(peer)) continue;
    connections_.send(connection, frame_of(FrameKind::kRenounce, rank_));
    // What the kernel has not taken would be lost with this process, and the connection would still end in order.
    if (!connections_.has_written(connection)) connections_.reset(connection);
  }
  // A new connection has room even if the peer has been stopped for long.
  for (const std::int32_t peer : peers) {
    if (is_on_this_host(peer) && !renouncing_.contains(peer)) renouncing_.emplace(peer, dial_peer(peer, true));
  }
  return std::ranges::none_of(renouncing_, [&](const auto& notice) {
    return entries_.contains(notice.second) && !connections_.has_written(notice.second);
  });
}

void RecoveryConnections::stop_awaiting() {
  for (const auto& [connection, entry] : entries_) connections_.set_awaited(connection, peers_.is_awaited(entry.rank));
}

bool RecoveryConnections::wants(const Connections::Event& event) const {
  return entries_.contains(event.connection) ||
         (event.frame && (event.frame->kind == FrameKind::kRecovery || event.frame->kind == FrameKind::kRenounce));
}

std::optional<std::int32_t> RecoveryConnections::take(const Connections::Event& event) {
  // Whoever refuses the secret has taken over the port.
  if (!event.frame || event.frame->kind == FrameKind::kRefused) {
    take_end(event.connection, event.frame ? ECONNREFUSED : event.error);
    return std::nullopt;
  }
  Reader reader{event.frame->body};
  if (event.frame->kind == FrameKind::kRenounce) {
    renounced_by_.insert(peers_.read_rank(reader));
  } else if (event.frame->kind == FrameKind::kRecovery) {
    if (!entries_.contains(event.connection)) introduce(event.connection, {peers_.read_rank(reader)});
    entries_.at(event.connection).greeted = true;
  } else if (event.frame->kind == FrameKind::kMessage) {
    return entries_.at(event.connection).rank;
  }
  return std::nullopt;
}

void RecoveryConnections::take_end(ConnectionId connection, int error) {
  const Entry entry = entries_.extract(connection).mapped();
  connections_.close(connection);
  if (const auto found = outbound_.find(entry.rank); found != outbound_.end() && found->second == connection)
    outbound_.erase(found);
  if (error == 0 && entry.greeted) {
    closed_.push_back({entry.rank, true});
  } else if (error == ECONNREFUSED) {
    closed_.push_back({entry.rank, is_on_this_host(entry.rank)});
  } else if ((error == 0 || error == ECONNRESET || error == EPIPE) && (entry.greeted || !entry.is_second_try)) {
    dial_peer(entry.rank, true);  // A process that dies with unread input resets its connections.
  } else if (!entry.greeted) {
    // If this was a renunciation, it may never have left.
    std::erase_if(renouncing_, [&](const auto& notice) { return notice.second == connection; });
  }
}

std::vector<RecoveryConnections::Closed> RecoveryConnections::take_closed() {
  if (!has_started_) return {};
  for (const auto& [rank, in_order] : peers_.take_hang_ups()) {
    if (in_order) closed_.push_back({rank, true});
    if (!in_order) probe(rank);
  }
  if (closed_.empty() || !connections_.is_drained()) return {};
  for (Closed& closed : closed_) closed.is_proven = closed.is_proven && !renounced_by_.contains(closed.rank);
  return std::exchange(closed_, {});
}

}  // namespace tutti::transport
