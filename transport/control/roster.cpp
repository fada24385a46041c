#include "transport/control/roster.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/log.hpp"
#include "transport/control/tree.hpp"

namespace tutti::transport {
namespace {

constexpr int kTicksOfDoubt = 3;         // Time for a last message, or news of a death, to come by another way.
constexpr int kTicksWithOpenLine = 200;  // A rank that is gone cannot keep a connection open for long.

std::string death_notice(std::int32_t rank) {
  return fmt::format(
      "rank {} died or exited without destroying the communicator; see its output, then restart the job "
      "or call tutti_comm_shrink",
      rank);
}

/// A refused first call may also mean that the address leads to the wrong machine.
std::string silence_notice(std::int32_t rank, const Card& card) {
  return fmt::format(
      "rank {} died or cannot be reached at {}; see its output, and check that TUTTI_INTERFACE names a "
      "network that all ranks are on",
      rank, card.address.text());
}

}  // namespace

Roster::Roster(Hub& hub, std::int32_t rank, std::int32_t size)
    : hub_{hub}, rank_{rank}, peers_(static_cast<std::size_t>(size)) {
  for (const std::int32_t neighbour : tree_neighbours(rank, size)) watched_.emplace(neighbour, 0);
}

void Roster::set_cards(std::vector<Card> cards, bool confirmed) {
  cards_ = std::move(cards);
  confirmed_ = confirmed;
  keep_watch();
}

void Roster::send(std::int32_t rank, Frame frame) {
  if (peer(rank).gone || parted_) return;
  connect(rank);
  hub_.send(peer(rank).outbound, std::move(frame));
}

void Roster::connect(std::int32_t rank) {
  if (peer(rank).outbound != 0 || peer(rank).gone || !has_cards()) return;
  const Card& card = cards_.at(static_cast<std::size_t>(rank));
  const bool near = card.machine == cards_.at(static_cast<std::size_t>(rank_)).machine;
  Dialled dialled = near ? dial_locally(card.local_name) : dial(card.address);
  if (near && !dialled.socket && !confirmed_) dialled = dial(card.address);
  introduce(hub_.open(std::move(dialled), secret_), rank);
}

void Roster::introduce(ConnectionId connection, std::int32_t rank) {
  lines_.emplace(connection, Line{rank});
  if (peer(rank).outbound == 0) peer(rank).outbound = connection;
  hub_.send(connection, frame_of(FrameKind::kGreeting, rank_));
  for (const auto& [kind, body] : alarms_) hub_.send(connection, {.kind = kind, .body = body});
}

std::int32_t Roster::read_rank(Reader& reader) const {
  const auto rank = reader.get<std::int32_t>();
  if (rank < 0 || rank >= size()) {
    fail(TUTTI_ERROR_MISMATCH, "a peer spoke of rank {} of {}; run one release on all ranks", rank, size());
  }
  return rank;
}

std::optional<std::int32_t> Roster::take(const Hub::Event& event) {
  const auto line = lines_.find(event.connection);
  if (!event.frame) {
    if (line != lines_.end()) take_end(event.connection, event.error);
  } else if (event.frame->kind == FrameKind::kGreeting) {
    take_greeting(event.connection, *event.frame);
  } else if (line != lines_.end() && line->second.greeted) {
    if (event.frame->kind == FrameKind::kMessage) return line->second.rank;
    take_news(event.connection, line->second.rank, *event.frame);
  }
  keep_watch();
  return std::nullopt;
}

void Roster::take_greeting(ConnectionId connection, const Frame& frame) {
  Reader reader{frame.body};
  const std::int32_t rank = read_rank(reader);
  if (!lines_.contains(connection)) {
    if (parted_ || rank == rank_ || peer(rank).state == PeerState::kLost) return hub_.close(connection);
    introduce(connection, rank);
  }
  Line& line = lines_.at(connection);
  if (!std::exchange(line.greeted, true)) ++peer(line.rank).open_lines;
  peer(line.rank).met = true;
}

void Roster::take_news(ConnectionId connection, std::int32_t from, const Frame& frame) {
  Reader reader{frame.body};
  if (frame.kind == FrameKind::kFailure) {
    peer(from).knows_failure = true;
    note_failure(decode_error(frame.body));
  } else if (frame.kind == FrameKind::kLost) {
    const std::int32_t rank = read_rank(reader);
    mark_lost(rank, reader.get_text());
  } else if (frame.kind == FrameKind::kLeft) {
    mark_left(read_rank(reader));
  } else if (frame.kind == FrameKind::kGoodbye) {
    drop_line(connection);
    const bool had_the_messages = reader.get<std::uint8_t>() != 0;
    reader.get<std::uint8_t>() != 0 ? mark_exited(from) : mark_left(from);
    if (had_the_messages && peer(from).state == PeerState::kPresent) peer(from).state = PeerState::kLeft;
  }
}

void Roster::take_end(ConnectionId connection, int error) {
  const Line line = lines_.at(connection);
  drop_line(connection);
  const bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE || error == ECONNREFUSED;
  if (!hung_up) {
    const std::string where = has_cards() ? " at " + cards_.at(static_cast<std::size_t>(line.rank)).address.text() : "";
    mark_lost(line.rank, fmt::format("rank {} cannot be reached{} ({}); check its machine, the network between and "
                                     "TUTTI_INTERFACE",
                                     line.rank, where, describe_errno(error)));
  } else if (line.greeted) {
    mark_lost(line.rank, death_notice(line.rank));
  } else {
    mark_gone(line.rank);  // It never took this call, so it owed no goodbye here.
  }
}

void Roster::drop_line(ConnectionId connection) {
  const Line line = lines_.extract(connection).mapped();
  if (line.greeted) --peer(line.rank).open_lines;
  hub_.close(connection);
}

void Roster::mark_gone(std::int32_t rank) {
  if (!std::exchange(peer(rank).gone, true)) doubts_.emplace(rank, 0);
}

void Roster::mark_left(std::int32_t rank) {
  if (rank == rank_ || std::exchange(peer(rank).said_goodbye, true)) return;
  mark_gone(rank);
  leavers_.push_back(rank);
}

void Roster::mark_exited(std::int32_t rank) {
  peer(rank).exited = true;
  failed_ ? mark_lost(rank, death_notice(rank)) : mark_gone(rank);
}

void Roster::mark_lost(std::int32_t rank, const std::string& text) {
  Peer& lost = peer(rank);
  if (rank == rank_ || lost.state == PeerState::kLost || lost.said_goodbye || parted_) return;
  lost.state = PeerState::kLost;
  lost.gone = true;
  log(TUTTI_LOG_WARN, rank_, "{}", text);
  note_failure({TUTTI_ERROR_PEER_LOST, text});
  sound_alarm(FrameKind::kLost, Writer{}.put(rank).put_text(text).take());
  for (const std::int32_t neighbour : tree_neighbours(rank, size())) {
    if (peer(neighbour).state == PeerState::kLeft) doubts_.emplace(neighbour, 0);
  }
}

/// A rank that leaves tells its neighbours, who pass it on. If they were lost, nobody saw whether it went with them.
bool Roster::probably_died(std::int32_t rank) const {
  if (peer(rank).said_goodbye || peer(rank).exited) return false;
  const auto neighbours = tree_neighbours(rank, size());
  return std::any_of(neighbours.begin(), neighbours.end(), [&](std::int32_t neighbour) {
    return neighbour == rank_ ? !peer(rank).met && !failed_ : peer(neighbour).state == PeerState::kLost;
  });
}

void Roster::tick() {
  for (auto [rank, ticks] : std::exchange(doubts_, {})) {
    Peer& doubted = peer(rank);
    if (doubted.state == PeerState::kLost) continue;
    if (++ticks < (doubted.open_lines > 0 ? kTicksWithOpenLine : kTicksOfDoubt)) {
      doubts_.emplace(rank, ticks);
    } else if (probably_died(rank)) {
      mark_lost(rank, confirmed_ || !has_cards() ? death_notice(rank) : silence_notice(rank, cards_.at(rank)));
    } else {
      doubted.state = PeerState::kLeft;
    }
  }
  keep_watch();
}

void Roster::note_failure(const Error& error) {
  if (!std::exchange(noted_failure_, true)) unraised_ = error;
}

void Roster::sound_alarm(FrameKind kind, const Bytes& body) {
  alarms_.emplace_back(kind, body);
  for (const auto& [connection, line] : lines_) hub_.send(connection, {.kind = kind, .body = body});
}

void Roster::spread(const Error& failure) {
  if (std::exchange(failed_, true) || parted_) return;
  sound_alarm(FrameKind::kFailure, encode_error(failure));
  for (std::int32_t rank = 0; rank < size(); ++rank) {
    if (peer(rank).exited) mark_lost(rank, death_notice(rank));
  }
  keep_watch();
}

void Roster::keep_watch() {
  if (parted_) return;
  std::vector<std::int32_t> unvisited;
  unvisited.reserve(watched_.size());
  for (const auto& [rank, told] : watched_) unvisited.push_back(rank);
  while (!unvisited.empty()) {
    const std::int32_t rank = unvisited.back();
    unvisited.pop_back();
    if (!peer(rank).gone) {
      if (failed_) connect(rank);
      for (std::size_t& told = watched_.at(rank); peer(rank).outbound != 0 && told < leavers_.size(); ++told) {
        hub_.send(peer(rank).outbound, frame_of(FrameKind::kLeft, leavers_[told]));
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

bool Roster::news_is_out() const {
  return !failed_ || !has_cards() || std::all_of(watched_.begin(), watched_.end(), [&](const auto& entry) {
    return peer(entry.first).knows_failure;
  });
}

void Roster::say_goodbye(bool exits) {
  parted_ = true;
  for (const auto& [connection, line] : lines_) {
    const auto had_the_messages = static_cast<std::uint8_t>(peer(line.rank).outbound == connection);
    hub_.send(connection,
              frame_of(FrameKind::kGoodbye, std::array{had_the_messages, static_cast<std::uint8_t>(exits)}));
  }
}

}  // namespace tutti::transport
