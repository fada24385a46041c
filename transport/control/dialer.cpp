#include "transport/control/dialer.hpp"

#include <algorithm>
#include <cerrno>

namespace tutti::transport {
namespace {

using Milliseconds = std::chrono::milliseconds;

constexpr Milliseconds kHeadStart{250};  // Of a candidate over the next, so that the better network wins if it works.
constexpr Milliseconds kFirstAnswerTime{2000};
constexpr Milliseconds kRefusalPause{1000};
constexpr int kDialerNapMs = 20;
constexpr int kMostHangUps = 3;

bool is_hang_up(int error) { return error == 0 || error == ECONNRESET || error == EPIPE; }
/// Of ports or buffers on this machine. It says nothing about the other end, and may pass.
bool is_local_shortage(int error) { return error == EADDRNOTAVAIL || error == ENOBUFS || error == EAGAIN; }

}  // namespace

Error missing_token(const std::string& root) {
  return {TUTTI_ERROR_INVALID_ARGUMENT,
          fmt::format("the meeting point {} is open to other machines, so the job needs a secret; set TUTTI_TOKEN to "
                      "the same long random text on all ranks",
                      root)};
}

Dialer::Dialer(Connections& connections, const Ticket& ticket)
    : connections_{connections}, info_{RendezvousInfo::decode(ticket.id)}, rank_{ticket.rank} {
  const bool named = !info_.host_name.empty();
  if (info_.is_public && ticket.hosts_rendezvous) {
    // Rank 0 knows where its rendezvous server listens, and needs no name for that.
    add_host(!named && is_own_address(info_.address) ? info_.address : kLoopbackAddress, false);
    next_lookup_ = Clock::time_point::max();
    return;
  }
  if (!named) add_host(info_.address, false);
  for (const Address& alternative : info_.alternatives) add_host(alternative, false);
  if (info_.is_public) add_host(kLoopbackAddress, true);
}

void Dialer::add_host(const Address& host, bool is_guess) {
  for (unsigned i = 0; i < info_.ports; ++i) {
    const Address address = host.at_port(static_cast<std::uint16_t>(info_.address.port + i));
    const auto same = [&](const Candidate& other) { return other.address == address && other.is_guess == is_guess; };
    if (std::ranges::any_of(candidates_, same)) continue;
    const auto worse = [&](const Candidate& other) {
      return std::pair{other.address.port, other.is_guess} > std::pair{address.port, is_guess};
    };
    candidates_.insert(std::ranges::find_if(candidates_, worse), {address, is_guess});
  }
}

/// Debian gives a machine's own name 127.0.1.1. Whichever such address a name has, the listener is at 127.0.0.1.
Address Dialer::target_of(const Candidate& candidate) const {
  const bool by_name = !info_.host_name.empty();
  return by_name && candidate.address.is_loopback() ? kLoopbackAddress.at_port(candidate.address.port)
                                                    : candidate.address;
}

/// The name is looked up again and again, since a record may appear or change while the job starts.
void Dialer::follow_name() {
  if (info_.host_name.empty()) return;
  if (!lookup_.valid()) {
    if (Clock::now() < next_lookup_) return;
    lookup_ = HostAndPort{info_.host_name}.resolve_in_background();
    if (lookups_ == 0) lookup_reason_ = "the name servers have not answered";
  }
  if (lookup_.wait_for(Milliseconds{1}) != std::future_status::ready) return;
  next_lookup_ = Clock::now() + Milliseconds{std::min(100 * ++lookups_, 2000)};
  std::vector<Address> hosts;
  try {
    hosts = lookup_.get();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    lookup_reason_ = text.substr(0, text.rfind(';'));
    return;
  }
  lookup_reason_.clear();
  if (!info_.is_public) {
    std::erase_if(hosts, [](const Address& host) { return !host.is_loopback(); });
    if (hosts.empty()) fatal_error_ = missing_token(info_.root());
  }
  std::erase_if(candidates_, [&](const Candidate& candidate) {
    const bool stale = !candidate.is_guess && std::ranges::count(hosts, candidate.address.at_port(0)) == 0;
    if (stale) connections_.close(candidate.connection);
    return stale;
  });
  for (const Address& host : hosts) add_host(host, false);
}

void Dialer::dial_due_candidates() {
  const auto now = Clock::now();
  for (Candidate& candidate : candidates_) {
    // The kernel repeats a dropped call ever more seldom, so a new one is quicker. An id's call is left to fail
    // instead, since its rendezvous server was up before it.
    if (candidate.connection != 0 && now >= candidate.due && (info_.from_launcher || connections_.delivered())) {
      connections_.close(std::exchange(candidate.connection, 0));
      ++candidate.timeouts;
    }
    if (candidate.connection == 0 && now >= candidate.due) {
      Dialled dialled = dial(target_of(candidate));
      if (dialled.socket) candidate.source = local_address(dialled.socket);
      candidate.connection = connections_.open(std::move(dialled), info_.secret);
      candidate.dialled_at = now;
      candidate.due = now + kFirstAnswerTime * (1U << std::min(candidate.timeouts, 4));
      const Probe probe{info_.job, mix_hash(0, info_.root()), rank_,
                        candidate.is_guess ? Address{} : candidate.address.at_port(0)};
      connections_.send(candidate.connection, frame_of(FrameKind::kProbe, probe));
    }
    if (candidate.connection != 0 && candidate.failures == 0 && now < candidate.dialled_at + kHeadStart) return;
  }
}

std::optional<Dialer::Found> Dialer::step() {
  follow_name();
  dial_due_candidates();
  auto nap = Milliseconds{lookup_.valid() ? 1 : kDialerNapMs};
  for (const Candidate& candidate : candidates_) {
    if (candidate.connection == 0 && candidate.failures != 0) {
      nap = std::clamp(std::chrono::ceil<Milliseconds>(candidate.due - Clock::now()), Milliseconds{1}, nap);
    }
  }
  connections_.poll(static_cast<int>(nap.count()));
  while (const auto event = connections_.next_event()) {
    const auto candidate = std::ranges::find(candidates_, event->connection, &Candidate::connection);
    if (candidate == candidates_.end()) continue;
    if (event->frame && event->frame->kind == FrameKind::kWelcome) {
      const Found found{std::exchange(candidate->connection, 0), target_of(*candidate), candidate->source};
      close_all();
      candidate->reason = "it has no meeting open";  // If the search goes on, that is why.
      return found;
    }
    note_failure(*candidate, *event);
  }
  check_for_fatal_error();
  return std::nullopt;
}

void Dialer::note_failure(Candidate& candidate, const Connections::Event& event) {
  connections_.close(std::exchange(candidate.connection, 0));
  const std::string address = candidate.address.text();
  const FrameKind kind = event.frame ? event.frame->kind : FrameKind::kCount;
  candidate.refusal.reset();
  if (event.frame && kind == FrameKind::kFailure) {
    fatal_error_ = decode_error(event.frame->body);
  } else if (event.frame && kind == FrameKind::kRefused) {
    candidate.reason = "it refused this rank's secret: TUTTI_TOKEN differs, or another job has the port";
    candidate.refusal.emplace(
        TUTTI_ERROR_MISMATCH,
        fmt::format("the meeting point at {} refused this rank's {}", address,
                    info_.from_launcher ? "token; give all ranks the same TUTTI_TOKEN, and each job its own TUTTI_ROOT"
                                        : "secret; the id is an old one, so create another"));
    // It is this job's, so no other port will do better.
    const bool own_job = info_.ports > 1 && event.frame->body == Writer{}.put(info_.job).take();
    if (own_job && !candidate.is_guess) fatal_error_ = candidate.refusal;
  } else if (kind == FrameKind::kOtherJob) {
    candidate.reason = "another job has the port";
    candidate.refusal.emplace(
        TUTTI_ERROR_MISMATCH,
        fmt::format("the meeting point at {} belongs to another job; give each "
                    "job its own TUTTI_ROOT, or set TUTTI_RANK and TUTTI_SIZE to join several launches",
                    address));
  } else if (event.frame || event.error == EPROTO) {
    candidate.reason = "another program has the port";
    candidate.refusal.emplace(
        TUTTI_ERROR_SYSTEM,
        fmt::format("the program at {} is not a Tutti meeting point; give TUTTI_ROOT a free port", address));
  } else if (is_hang_up(event.error)) {
    candidate.reason = "it has no meeting open";
    ++candidate.hang_ups;
  } else {
    candidate.reason = describe_errno(event.error);
    if (is_local_shortage(event.error)) ++candidate.hang_ups;
  }
  // Thousands of ranks may wait for rank 0, so only its likeliest place is tried often.
  const bool likely = !candidate.is_guess && candidate.address.port == info_.address.port;
  const Milliseconds pause{std::min(1 + (2 * candidate.failures++), 100) * (likely ? 1 : 10)};
  candidate.due = Clock::now() + (candidate.refusal ? kRefusalPause : pause);
}

void Dialer::check_for_fatal_error() {
  const auto undecided = [&](const Candidate& candidate) {
    // A crowded rendezvous server may hang up on a caller that is slow to show the secret.
    const bool only_hung_up = candidate.failures == candidate.hang_ups && candidate.hang_ups <= kMostHangUps;
    return !candidate.is_guess && only_hung_up;
  };
  if (fatal_error_ || candidates_.empty() || info_.ports > 1 || std::ranges::any_of(candidates_, undecided)) {
    return;
  }
  if (const Candidate& best = candidates_.front(); best.refusal && !best.is_guess) {
    fatal_error_ = best.refusal;
  } else if (!info_.from_launcher) {
    fatal_error_.emplace(
        TUTTI_ERROR_PEER_LOST,
        fmt::format("cannot reach the meeting point at {} ({}); an id serves once and its creator must "
                    "still run, and TUTTI_INTERFACE there must name a network that all ranks reach",
                    info_.root(), reasons()));
  }
}

std::string Dialer::reasons() const {
  std::string text = lookup_reason_;
  for (const Candidate& candidate : candidates_) {
    if (candidate.is_guess || (candidate.address.port != info_.address.port && !candidate.refusal)) continue;
    const std::string address = candidate.address.text();
    text += (text.empty() ? "" : "; ") + (address == info_.root() ? "" : address + ": ") + candidate.reason;
  }
  return text;
}

void Dialer::close_all() {
  for (Candidate& candidate : candidates_) {
    connections_.close(std::exchange(candidate.connection, 0));
    candidate.due = Clock::now() + Milliseconds{1};
  }
}

}  // namespace tutti::transport
