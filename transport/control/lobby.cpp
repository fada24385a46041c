#include "transport/control/lobby.hpp"

#include "base/log.hpp"

namespace tutti::transport {

std::vector<Lobby::Newcomer> Lobby::waiting() {
  const std::lock_guard lock{mutex_};
  poll();
  try {
    if (!connections_) {
      const RendezvousInfo& first = address_.hosts.front();
      const Address local = first.host_name.empty() ? first.address : kLoopbackAddress;
      FileDescriptor listener = listen_beside_others((is_public() ? Address{} : local).at_port(first.address.port));
      connections_.emplace(address_.silence_ms, kLargestLobbyFrame).listen(std::move(listener), first.secret);
    }
  } catch (const Error& error) {
    // The job is fine without newcomers, and they may get in at another machine.
    connections_.reset();
    if (!std::exchange(has_warned_, true)) log(TUTTI_LOG_WARN, rank_, "no newcomer can wait here: {}", error.what());
  }
  std::vector<Newcomer> all;
  all.reserve(guests_.size());
  for (const auto& [connection, guest] : guests_) all.push_back(guest.newcomer);
  return all;
}

void Lobby::admit(ConnectionId connection, const Ticket& ticket) {
  const std::lock_guard lock{mutex_};
  const auto guest = guests_.find(connection);
  if (guest == guests_.end() || !connections_) {
    fail(TUTTI_ERROR_PEER_LOST, "the newcomer that was to be rank {} has left the lobby; recover, and ask again",
         ticket.rank);
  }
  guest->second.new_rank = ticket.rank;
  connections_->send(connection, {.kind = FrameKind::kAdmitted,
                                  .body = Writer{}.put(ticket.id).put(ticket.rank).put(ticket.size).take()});
}

std::optional<Error> Lobby::serve() {
  const std::lock_guard lock{mutex_};
  poll();
  return std::exchange(loss_, std::nullopt);
}

void Lobby::close(const std::optional<Error>& cause) noexcept {
  const std::lock_guard lock{mutex_};
  try {
    for (const auto& [connection, guest] : guests_) {
      if (cause && connections_ && guest.new_rank) connections_->send(connection, failure_frame(*cause));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): hanging up tells them too.
  }
  guests_.clear();
  connections_.reset();
  loss_.reset();
}

void Lobby::poll() {
  if (!connections_) return;
  Connections& connections = *connections_;
  try {
    connections.poll();
  } catch (const Error& error) {
    // Callers may have used up the descriptors, and nobody outside the job may fail it.
    if (!std::exchange(has_warned_, true)) log(TUTTI_LOG_WARN, rank_, "the lobby is full: {}", error.what());
  }
  while (const auto event = connections.next_event()) take(*event);
  for (auto next = guests_.begin(); next != guests_.end();) {
    const auto& [connection, guest] = *next++;
    if (guest.silence.passed()) drop(connection, "is stopped or cut off");
  }
}

void Lobby::take(const Connections::Event& event) {
  if (!connections_) return;
  const auto guest = guests_.find(event.connection);
  const FrameKind kind = event.frame ? event.frame->kind : FrameKind::kCount;
  if (guest != guests_.end() && kind == FrameKind::kMessage) {
    guest->second.silence = Deadline{address_.silence_ms};
    connections_->send(event.connection, {.kind = FrameKind::kMessage});
  } else if (guest == guests_.end() && kind == FrameKind::kProbe) {
    connections_->send(event.connection, {.kind = FrameKind::kWelcome});
  } else if (guest == guests_.end() && event.frame && kind == FrameKind::kHello) {
    try {
      take_hello(event.connection, event.frame->body);
    } catch (const Error& error) {
      log(TUTTI_LOG_WARN, rank_, "refused a newcomer: {}", error.what());
      connections_->send(event.connection, failure_frame(error));
    }
  } else {
    drop(event.connection, "died or gave up");
  }
}

void Lobby::take_hello(ConnectionId connection, std::span<const std::byte> body) {
  // The name and the terms come first in every release, since the terms hold the version.
  Reader reader{body};
  std::string name = reader.get_text();
  check_(name, reader.get_bytes());
  const auto former_rank = reader.get<std::int32_t>();
  const Newcomer newcomer{former_rank >= 0 ? former_rank : TUTTI_MAX_RANKS, reader.get<std::uint64_t>(), connection};
  log(TUTTI_LOG_INFO, rank_, "{} waits in the lobby", name);
  guests_.emplace(connection, Guest{newcomer, std::move(name), Deadline{address_.silence_ms}});
}

void Lobby::drop(ConnectionId connection, std::string_view what_happened) {
  if (connections_) connections_->close(connection);
  const auto guest = guests_.extract(connection);
  if (!guest) return;
  const Guest& gone = guest.mapped();
  log(TUTTI_LOG_INFO, rank_, "{} {}", gone.name, what_happened);
  if (!gone.new_rank) return;
  loss_.emplace(TUTTI_ERROR_PEER_LOST,
                fmt::format("{} {} while it joined as rank {}; see its output, and recover to go on without it",
                            gone.name, what_happened, *gone.new_rank));
}

}  // namespace tutti::transport
