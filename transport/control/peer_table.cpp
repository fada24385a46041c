#include "transport/control/peer_table.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/log.hpp"
#include "transport/control/tree.hpp"

namespace tutti::transport {
namespace {

constexpr int kSuspectTicks = 3;  // Time for a last message, or news of a death, to come by another way.
constexpr int kSuspectTicksWhileConnected = 200;  // A rank that is gone cannot keep a connection open for long.

std::string death_text(std::int32_t rank) {
  return fmt::format(
      "rank {} died or exited without destroying the communicator; see its output, then restart the job "
      "or call tutti_comm_recover",
      rank);
}

/// A refused first call may also mean that the address leads to the wrong machine.
std::string unreachable_text(std::int32_t rank, const Contact& contact) {
  return fmt::format(
      "rank {} died or cannot be reached at {}; see its output, and check that TUTTI_INTERFACE names a "
      "network that all ranks are on",
      rank, contact.address.text());
}

}  // namespace

PeerTable::PeerTable(Connections& connections, std::int32_t rank, std::int32_t size, std::int64_t silence_ms)
    : connections_{connections}, rank_{rank}, silence_ms_{silence_ms}, peers_(static_cast<std::size_t>(size)) {
  for (const std::int32_t neighbour : tree_neighbours(rank, size)) watched_.emplace(neighbour, 0);
}

void PeerTable::set_contacts(std::vector<Contact> contacts, bool confirmed) {
  contacts_ = std::move(contacts);
  confirmed_ = confirmed;
  update_watches();
}

void PeerTable::send(std::int32_t rank, Frame frame) {
  if (peer(rank).gone || has_left_) return;
  connect(rank);
  connections_.send(peer(rank).outbound, std::move(frame));
}

void PeerTable::connect(std::int32_t rank) {
  if (peer(rank).outbound != 0 || peer(rank).gone || !has_contacts()) return;
  const Contact& contact = contacts_.at(static_cast<std::size_t>(rank));
  const bool near = contact.machine == contacts_.at(static_cast<std::size_t>(rank_)).machine;
  Dialled dialled = near ? dial_locally(contact.local_name) : dial(contact.address);
  if (near && !dialled.socket && !confirmed_) dialled = dial(contact.address);
  introduce(connections_.open(std::move(dialled), secret_), rank);
}

void PeerTable::introduce(ConnectionId connection, std::int32_t rank) {
  by_connection_.emplace(connection, PeerConnection{rank});
  if (peer(rank).outbound == 0) peer(rank).outbound = connection;
  connections_.set_awaited(connection, is_awaited(rank));
  if (peer(rank).renounced) connections_.send(connection, frame_of(FrameKind::kRenounce, rank_));
  connections_.send(connection, frame_of(FrameKind::kGreeting, rank_));
  for (const auto& [kind, body] : broadcasts_) connections_.send(connection, {.kind = kind, .body = body});
}

std::int32_t PeerTable::read_rank(Reader& reader) const {
  const auto rank = reader.get<std::int32_t>();
  if (rank < 0 || rank >= size()) {
    fail(TUTTI_ERROR_MISMATCH, "a peer spoke of rank {} of {}; run one release on all ranks", rank, size());
  }
  return rank;
}

std::optional<std::int32_t> PeerTable::take(const Connections::Event& event) {
  const auto entry = by_connection_.find(event.connection);
  if (!event.frame) {
    if (entry != by_connection_.end()) take_end(event.connection, event.error);
  } else if (event.frame->kind == FrameKind::kGreeting) {
    take_greeting(event.connection, *event.frame);
  } else if (entry != by_connection_.end() && entry->second.greeted) {
    if (event.frame->kind == FrameKind::kMessage) return entry->second.rank;
    take_status(event.connection, entry->second.rank, *event.frame);
  }
  update_watches();
  return std::nullopt;
}

void PeerTable::take_greeting(ConnectionId connection, const Frame& frame) {
  Reader reader{frame.body};
  const std::int32_t rank = read_rank(reader);
  if (!by_connection_.contains(connection)) {
    if (has_left_ || rank == rank_ || peer(rank).state == PeerState::kLost) return connections_.close(connection);
    introduce(connection, rank);
  }
  PeerConnection& entry = by_connection_.at(connection);
  if (!std::exchange(entry.greeted, true)) ++peer(entry.rank).open_connections;
  peer(entry.rank).met = true;
}

void PeerTable::take_status(ConnectionId connection, std::int32_t from, const Frame& frame) {
  Reader reader{frame.body};
  if (frame.kind == FrameKind::kFailure) {
    peer(from).knows_failure = true;
    note_failure(decode_error(frame.body));
  } else if (frame.kind == FrameKind::kLost) {
    const std::int32_t rank = read_rank(reader);
    const std::string text = reader.get_text();
    mark_lost(rank, text, reader.get<std::uint8_t>() != 0);
  } else if (frame.kind == FrameKind::kLeft) {
    mark_left(read_rank(reader));
  } else if (frame.kind == FrameKind::kSilent || frame.kind == FrameKind::kAwake) {
    const std::int32_t rank = read_rank(reader);
    note_voice(rank, frame.kind == FrameKind::kSilent && rank != rank_ ? Voice::kSilent : Voice::kAwake);
  } else if (frame.kind == FrameKind::kGoodbye) {
    drop_connection(connection);
    hang_ups_.push_back({from, true});
    const bool had_the_messages = reader.get<std::uint8_t>() != 0;
    reader.get<std::uint8_t>() != 0 ? mark_exited(from) : mark_left(from);
    if (had_the_messages && peer(from).state == PeerState::kPresent) peer(from).state = PeerState::kLeft;
  }
}

void PeerTable::take_end(ConnectionId connection, int error) {
  const PeerConnection entry = by_connection_.at(connection);
  drop_connection(connection);
  const bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE || error == ECONNREFUSED;
  if (hung_up) hang_ups_.push_back({entry.rank, entry.greeted && error == 0});
  if (!hung_up) {
    const std::string where =
        has_contacts() ? " at " + contacts_.at(static_cast<std::size_t>(entry.rank)).address.text() : "";
    mark_lost(entry.rank,
              fmt::format("rank {} cannot be reached{} ({}); check its machine, the network between and "
                          "TUTTI_INTERFACE",
                          entry.rank, where, describe_errno(error)),
              true);
  } else if (entry.greeted) {
    mark_lost(entry.rank, death_text(entry.rank));
  } else {
    mark_gone(entry.rank);  // It never took this call, so it owed no goodbye here.
  }
}

void PeerTable::drop_connection(ConnectionId connection) {
  const PeerConnection entry = by_connection_.extract(connection).mapped();
  if (entry.greeted) --peer(entry.rank).open_connections;
  connections_.close(connection);
}

void PeerTable::mark_gone(std::int32_t rank) {
  if (!std::exchange(peer(rank).gone, true)) suspects_.emplace(rank, 0);
}

void PeerTable::mark_left(std::int32_t rank) {
  if (rank == rank_ || std::exchange(peer(rank).said_goodbye, true)) return;
  mark_gone(rank);
  leavers_.push_back(rank);
}

void PeerTable::mark_exited(std::int32_t rank) {
  peer(rank).exited = true;
  failed_ ? mark_lost(rank, death_text(rank)) : mark_gone(rank);
}

void PeerTable::mark_lost(std::int32_t rank, const std::string& text, bool is_cut_off) {
  Peer& lost = peer(rank);
  if (rank == rank_ || lost.state == PeerState::kLost || lost.said_goodbye || has_left_) return;
  lost.state = PeerState::kLost;
  lost.gone = true;
  has_cut_off_ranks_ = has_cut_off_ranks_ || is_cut_off;
  quiet_ticks_ = 0;
  log(TUTTI_LOG_WARN, rank_, "{}", text);
  note_failure({TUTTI_ERROR_PEER_LOST, text});
  broadcast(FrameKind::kLost, Writer{}.put(rank).put_text(text).put<std::uint8_t>(is_cut_off ? 1 : 0).take());
  for (const std::int32_t neighbour : tree_neighbours(rank, size())) {
    if (peer(neighbour).state == PeerState::kLeft) suspects_.emplace(neighbour, 0);
  }
}

void PeerTable::note_voice(std::int32_t rank, Voice voice) {
  if (voice <= peer(rank).voice || has_left_) return;
  peer(rank).voice = voice;
  quiet_ticks_ = 0;
  if (voice == Voice::kSilent) log(TUTTI_LOG_WARN, rank_, "rank {} does not answer; it is stopped or cut off", rank);
  broadcast(voice == Voice::kSilent ? FrameKind::kSilent : FrameKind::kAwake, Writer{}.put(rank).take());
}

std::vector<std::int32_t> PeerTable::missing_ranks() const {
  std::vector<std::int32_t> missing;
  for (std::int32_t rank = 0; rank < size(); ++rank) {
    if (peer(rank).state == PeerState::kLost || is_silent(rank)) missing.push_back(rank);
  }
  return missing;
}

bool PeerTable::may_miss_more() const {
  return has_cut_off_ranks_ && !has_left_ && quiet_ticks_ * kTickMs < silence_ms_ + kNewsMs;
}

/// A rank that leaves tells its neighbours, who pass it on. If they were lost, nobody saw whether it went with them.
bool PeerTable::probably_died(std::int32_t rank) const {
  if (peer(rank).said_goodbye || peer(rank).exited) return false;
  const auto neighbours = tree_neighbours(rank, size());
  return std::ranges::any_of(neighbours, [&](std::int32_t neighbour) {
    return neighbour == rank_ ? !peer(rank).met && !failed_ : peer(neighbour).state == PeerState::kLost;
  });
}

void PeerTable::tick() {
  ++quiet_ticks_;
  for (auto [rank, ticks] : std::exchange(suspects_, {})) {
    Peer& suspect = peer(rank);
    if (suspect.state == PeerState::kLost) continue;
    if (++ticks < (suspect.open_connections > 0 ? kSuspectTicksWhileConnected : kSuspectTicks)) {
      suspects_.emplace(rank, ticks);
    } else if (probably_died(rank)) {
      mark_lost(rank, confirmed_ || !has_contacts() ? death_text(rank) : unreachable_text(rank, contacts_.at(rank)));
    } else {
      suspect.state = PeerState::kLeft;
    }
  }
  // Every rank passes the news of a failure on, back to its source too.
  for (const auto& [rank, told] : watched_) {
    Peer& watched = peer(rank);
    if (!failed_ || !confirmed_ || watched.knows_failure || watched.gone) continue;
    if (++watched.unanswered_ticks * kTickMs >= silence_ms_) note_voice(rank, Voice::kSilent);
  }
  update_watches();
}

void PeerTable::note_failure(const Error& error) {
  if (!std::exchange(noted_failure_, true)) unraised_ = error;
}

void PeerTable::broadcast(FrameKind kind, const Bytes& body) {
  broadcasts_.emplace_back(kind, body);
  for (const auto& [connection, entry] : by_connection_) connections_.send(connection, {.kind = kind, .body = body});
}

void PeerTable::spread_failure(const Error& failure) {
  if (std::exchange(failed_, true) || has_left_) return;
  quiet_ticks_ = 0;
  if (failure.status() == TUTTI_ERROR_TIMEOUT) silence_ms_ = std::min(silence_ms_, kSilenceAfterTimeoutMs);
  broadcast(FrameKind::kFailure, encode_error(failure));
  for (std::int32_t rank = 0; rank < size(); ++rank) {
    if (peer(rank).exited) mark_lost(rank, death_text(rank));
  }
  update_watches();
}

void PeerTable::update_watches() {
  if (has_left_) return;
  std::vector<std::int32_t> unvisited;
  unvisited.reserve(watched_.size());
  for (const auto& [rank, told] : watched_) unvisited.push_back(rank);
  while (!unvisited.empty()) {
    const std::int32_t rank = unvisited.back();
    unvisited.pop_back();
    if (!peer(rank).gone && !is_silent(rank)) {
      if (failed_) connect(rank);
      for (std::size_t& told = watched_.at(rank); peer(rank).outbound != 0 && told < leavers_.size(); ++told) {
        connections_.send(peer(rank).outbound, frame_of(FrameKind::kLeft, leavers_[told]));
      }
    } else if (failed_) {
      watched_.erase(rank);
      peer(rank).bridged = true;
      for (const std::int32_t next : tree_neighbours(rank, size())) {
        if (next != rank_ && !peer(next).bridged && watched_.emplace(next, 0).second) unvisited.push_back(next);
      }
    }
  }
}

bool PeerTable::failure_is_known() const {
  return !failed_ || !has_contacts() || std::ranges::all_of(watched_, [&](const auto& entry) {
    return peer(entry.first).knows_failure || !is_awaited(entry.first);
  });
}

std::vector<std::pair<ConnectionId, std::int32_t>> PeerTable::renounce(const std::vector<std::int32_t>& ranks) {
  for (const std::int32_t rank : ranks) peer(rank).renounced = true;
  std::vector<std::pair<ConnectionId, std::int32_t>> existing;
  for (const auto& [connection, entry] : by_connection_) {
    if (has_renounced(entry.rank)) existing.emplace_back(connection, entry.rank);
  }
  return existing;
}

void PeerTable::stop_awaiting(const std::vector<std::int32_t>& ranks) {
  for (Peer& one : peers_) one.awaited = true;
  for (const std::int32_t rank : ranks) peer(rank).awaited = false;
  for (const auto& [connection, entry] : by_connection_) connections_.set_awaited(connection, is_awaited(entry.rank));
}

void PeerTable::say_goodbye(bool exits) {
  has_left_ = true;
  for (const auto& [connection, entry] : by_connection_) {
    const auto had_the_messages = static_cast<std::uint8_t>(peer(entry.rank).outbound == connection);
    connections_.send(connection,
                      frame_of(FrameKind::kGoodbye, std::array{had_the_messages, static_cast<std::uint8_t>(exits)}));
  }
}

}  // namespace tutti::transport
