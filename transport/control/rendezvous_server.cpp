#include "transport/control/rendezvous_server.hpp"

#include <algorithm>
#include <thread>

namespace tutti::transport {
namespace {

constexpr int kBusyNapMs = 20;
constexpr int kIdleNapMs = 200;

}  // namespace

RendezvousServer::RendezvousServer(std::vector<FileDescriptor> listeners, const RendezvousInfo& info,
                                   const Settings& settings, std::string advice)
    : connections_{partition_timeout_ms(settings.timeout_ms), kLargestRendezvousFrame},
      info_{info},
      advice_{std::move(advice)},
      unused_until_{settings.timeout_ms < 0 ? -1 : std::max(settings.timeout_ms, Settings{}.timeout_ms)} {
  if (info.host_name.empty()) host_addresses_ = {info.address.at_port(0)};
  connections_.set_refusal(Writer{}.put(info.job).take());
  for (FileDescriptor& listener : listeners) connections_.listen(std::move(listener), info.secret);
}

void RendezvousServer::serve() noexcept {
  std::unique_lock lock{mutex_};
  while (!finished()) {
    const int nap_ms = rounds_.empty() ? kIdleNapMs : kBusyNapMs;
    lock.unlock();
    connections_.wait(nap_ms);
    lock.lock();
    try {
      poll_once();
    } catch (...) {
      fail_rounds();
      // A listener that cannot accept stays ready, so pause rather than spin.
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds{kBusyNapMs});
      lock.lock();
    }
    rounds_.remove_if([](const Rendezvous& round) { return round.over(); });
    // A round that has failed ends by itself, once it has told those who come late.
    if (attempt_ && attempt_->expired() && !rounds_.empty() && rounds_.back().is_open()) {
      unused_until_ = Deadline{kFailureLingerMs};
      attempt_.reset();
    }
  }
}

void RendezvousServer::poll_once() {
  connections_.poll();
  while (const auto event = connections_.next_event()) {
    try {
      take(*event);
    } catch (...) {
      connections_.close(event->connection);  // No answer will come, so the rank must call again.
      throw;
    }
  }
  for (Rendezvous& round : rounds_) round.check_time();
}

void RendezvousServer::fail_rounds() noexcept {
  // A hello of theirs may have been lost. They call again, and hear of the failure.
  for (const auto& [connection, rank] : welcomed_) connections_.close(connection);
  welcomed_.clear();
  try {
    const Error cause = current_error();
    const Error error = info_.from_launcher ? blame_rank(0, cause)
                                            : Error{cause.status(), fmt::format("the id's creator: {}", cause.what())};
    for (Rendezvous& round : rounds_) round.fail(error);
  } catch (...) {
    for (Rendezvous& round : rounds_) round.hang_up();
  }
}

bool RendezvousServer::finished() const {
  if (!info_.from_launcher) return rounds_.empty() || (rounds_.back().empty() && unused_until_.passed());
  return stop_by_ && (stop_by_->passed() || rounds_.empty() || !rounds_.back().has_failure_to_report());
}

void RendezvousServer::stop() {
  const std::lock_guard lock{mutex_};
  try {
    poll_once();  // Rank 0's own failure may have only just been sent.
  } catch (...) {
    fail_rounds();
  }
  stop_by_.emplace(kFailureLingerMs);
  connections_.wake();
}

void RendezvousServer::begin_round() {
  const std::lock_guard lock{mutex_};
  if (rounds_.empty() || !rounds_.back().is_open()) rounds_.emplace_back(connections_, advice_);
}

void RendezvousServer::give_up(std::int32_t size, const Error& error) {
  const std::lock_guard lock{mutex_};
  if (!rounds_.empty()) rounds_.back().give_up(0, size, error);
}

void RendezvousServer::publish(const void* owner, Bytes directory) {
  const std::lock_guard lock{mutex_};
  directories_.emplace_back(owner, std::move(directory));
}

void RendezvousServer::withdraw(const void* owner) {
  const std::lock_guard lock{mutex_};
  directories_.remove_if([&](const auto& entry) { return entry.first == owner; });
}

void RendezvousServer::take(const Connections::Event& event) {
  for (Rendezvous& round : rounds_) {
    if (round.take(event)) return;
  }
  const auto welcomed = welcomed_.extract(event.connection);
  if (!event.frame) return;
  const Frame& frame = *event.frame;
  if (frame.kind == FrameKind::kAsk) {
    answer_question(event.connection);
  } else if (frame.kind == FrameKind::kProbe && frame.body.size() == sizeof(Probe)) {
    answer_probe(event.connection, Reader{frame.body}.get<Probe>());
  } else if (!welcomed || (frame.kind != FrameKind::kHello && frame.kind != FrameKind::kGiveUp)) {
    connections_.send(event.connection, failure_frame(other_protocol()));
  } else if (!lets_in(event.connection, welcomed.mapped())) {
    return;
  } else if (frame.kind == FrameKind::kHello) {
    rounds_.back().hello(event.connection, frame.body);
  } else {
    Reader reader{frame.body};
    const auto size = reader.get<std::int32_t>();
    rounds_.back().give_up(welcomed.mapped(), size, decode_error(reader.get_bytes()));
    connections_.close(event.connection);
  }
}

void RendezvousServer::answer_probe(ConnectionId connection, const Probe& probe) {
  std::optional<bool> meant = probe.job == info_.job;
  if (*meant && probe.root != mix_hash(0, info_.root())) meant = is_meant_by(probe.resolved);
  if (!meant) {
    connections_.close(connection);  // It calls again.
  } else if (!*meant) {
    connections_.send(connection, {.kind = FrameKind::kOtherJob});
  } else if (lets_in(connection, probe.rank)) {
    welcomed_.emplace(connection, probe.rank);
    connections_.send(connection, {.kind = FrameKind::kWelcome});
  }
}

std::optional<bool> RendezvousServer::is_meant_by(const Address& address) {
  if (address.family == AF_UNSPEC) return false;
  if (host_addresses_.empty()) {
    if (!lookup_.valid()) lookup_ = HostAndPort{info_.host_name}.resolve_in_background();
    if (lookup_.wait_for(std::chrono::milliseconds{0}) != std::future_status::ready) return std::nullopt;
    try {
      host_addresses_ = lookup_.get();
    } catch (const Error&) {
      return std::nullopt;
    }
  }
  // A name that means loopback here stands for the whole machine.
  return std::ranges::any_of(host_addresses_, [&](const Address& resolved) {
    return resolved == address || (resolved.is_loopback() && !address.is_loopback());
  });
}

bool RendezvousServer::lets_in(ConnectionId connection, std::int32_t rank) {
  if (!rounds_.empty() && (rounds_.back().is_open() || rounds_.back().owes_failure(rank))) return true;
  if (info_.from_launcher) {
    connections_.close(connection);  // A rank that is early for the next rendezvous tries again.
  } else {
    connections_.send(connection, failure_frame({TUTTI_ERROR_MISMATCH,
                                                 "this id's meeting is over, or two callers claim one rank; an id "
                                                 "serves once, so create one for each communicator"}));
  }
  return false;
}

void RendezvousServer::answer_question(ConnectionId connection) {
  if (!rounds_.empty() && (rounds_.back().is_open() || directories_.empty())) {
    connections_.send(connection, {.kind = FrameKind::kPresence, .body = rounds_.back().presence()});
  } else if (!directories_.empty()) {
    connections_.send(connection, {.kind = FrameKind::kDirectory, .body = directories_.back().second});
  } else {
    connections_.close(connection);
  }
}

}  // namespace tutti::transport
