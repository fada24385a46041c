#include "transport/control/join.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "transport/control/dialer.hpp"
#include "transport/control/reception.hpp"
#include "transport/control/whereabouts.hpp"

namespace tutti::transport {
namespace {

constexpr int kArrivalNapMs = 20;
constexpr std::int64_t kQuietWaitMs = 10000;
constexpr std::chrono::milliseconds kAnswerSlack{1000};  // The meeting point's timeout names who is missing.
constexpr std::size_t kLargestAnswer = 32768;

/// Tells the meeting point that this rank will not come.
void give_up_meeting(Hub& hub, const Ticket& ticket, const Settings& settings, const Error& error) {
  if (ticket.hosts_rendezvous) {
    return MeetingHost::announce_failure(Invitation::decode(ticket.id), settings, ticket.size, error);
  }
  const Deadline deadline{settings.timeout_ms < 0 ? kFailureLingerMs : std::min(settings.timeout_ms, kFailureLingerMs)};
  Dialer dialer{hub, ticket};
  std::optional<Dialer::Found> found;
  while (!found && !dialer.verdict() && !deadline.passed()) found = dialer.step();
  if (!found)
    return log(TUTTI_LOG_WARN, ticket.rank, "cannot tell the other ranks of the failure ({})", dialer.obstacles());
  hub.send(found->connection,
           {.kind = FrameKind::kGiveUp, .body = Writer{}.put(ticket.size).put_bytes(encode_error(error)).take()});
  // Its hanging up shows that it has the news, which a retry of this rank's must not overtake.
  while (!deadline.passed()) {
    hub.wait(kArrivalNapMs);
    hub.poll();
    while (const auto event = hub.next_event()) {
      if (event->connection == found->connection) return;
    }
  }
}

class Visit {
 public:
  Visit(Hub& hub, const Ticket& ticket, const Settings& settings, const Failure& failure, Deadline deadline)
      : hub_{hub}, ticket_{ticket}, settings_{settings}, failure_{failure}, deadline_{deadline} {}

  Arrival run() {
    try {
      Dialer dialer{hub_, ticket_};
      while (!say_hello(dialer.invitation(), find_meeting_point(dialer))) {
      }
    } catch (...) {
      if (!known_to_all_) report(current_error());
      throw;
    }
    return std::move(arrival_);
  }

 private:
  /// For an error that the meeting point sent, or that it cannot be told.
  [[noreturn]] void leave_with(const Error& error) {
    known_to_all_ = true;
    throw Error{error};
  }

  void report(const Error& error) noexcept {
    try {
      if (said_hello_) {
        hub_.send(arrival_.meeting, failure_frame(blame_rank(ticket_.rank, error)));
      } else {
        hub_.close(arrival_.meeting);  // Descriptors may be what is short.
        arrival_ = {};
        give_up_meeting(hub_, ticket_, settings_, error);
      }
    } catch (...) {
      log(TUTTI_LOG_WARN, ticket_.rank, "cannot tell the other ranks of the failure");
    }
  }

  [[nodiscard]] Error timeout_error(const Invitation& invitation, const std::string& obstacles) const {
    return {TUTTI_ERROR_TIMEOUT,
            fmt::format("{} did not answer at {} within {} ms ({}); check that it runs, that no rank is given twice, "
                        "and that TUTTI_ROOT and TUTTI_INTERFACE name an address that this machine reaches",
                        invitation.from_launcher ? "rank 0" : "the meeting point", invitation.place(),
                        settings_.timeout_ms, obstacles)};
  }

  Dialer::Found find_meeting_point(Dialer& dialer) {
    for (Deadline quiet{kQuietWaitMs};;) {
      if (const auto found = dialer.step()) return *found;
      if (const auto& verdict = dialer.verdict()) leave_with(*verdict);
      if (failure_.raised()) leave_with(failure_.error());
      if (deadline_.passed()) leave_with(timeout_error(dialer.invitation(), dialer.obstacles()));
      if (quiet.passed()) {
        log(TUTTI_LOG_WARN, ticket_.rank, "still waiting for rank 0 at {} ({})", dialer.invitation().place(),
            dialer.obstacles());
        quiet = Deadline{-1};
      }
    }
  }

  /// A rank listens at `route`, which is known to work, unless TUTTI_INTERFACE prefers another interface.
  void open_listeners(Address route) {
    if (!settings_.interface.empty()) route = choose_interface(list_interfaces(), settings_.interface, route).address;
    arrival_.tcp_listener = listen_at(route.at_port(0));
    arrival_.address = local_address(arrival_.tcp_listener);
    card_.address = arrival_.address;
    if (!arrival_.local_listener) arrival_.local_listener = listen_locally(card_.local_name);
  }

  [[nodiscard]] std::int32_t patience_left_ms() const {
    if (settings_.timeout_ms < 0) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_.end() - Clock::now()).count();
    return static_cast<std::int32_t>(std::clamp<std::int64_t>(left, 0, INT32_MAX));
  }

  /// Returns false if the meeting point hung up before it took the hello.
  bool say_hello(const Invitation& invitation, const Dialer::Found& found) {
    arrival_.meeting = found.connection;
    if (card_.local_name == 0) card_ = {random_word(), machine_key(settings_), process_key()};
    // A call within one machine proves nothing about the network, so such a rank asks how the others got there.
    const bool has_choice =
        !invitation.alternatives.empty() || (invitation.is_public && found.dialled.host != invitation.address.host);
    const bool is_here = is_own_address(found.dialled);
    const Address own_route = is_here && !found.dialled.is_loopback() ? found.dialled : found.source;
    card_.address = {};
    if (!is_here || !has_choice) open_listeners(own_route);

    std::optional<Frame> answer = exchange_hello(invitation, found);
    if (answer && answer->kind == FrameKind::kRoute) {
      const auto route = Reader{answer->body}.get<Address>();
      open_listeners(route.family == AF_UNSPEC ? own_route : route);
      answer = exchange_hello(invitation, found);
    }
    if (!answer) {
      said_hello_ = false;
      if (hello_taken_) {
        leave_with({TUTTI_ERROR_PEER_LOST,
                    fmt::format("{}, which holds the meeting point, died or was cut off before all ranks had joined; "
                                "see its output",
                                invitation.from_launcher ? "rank 0" : "the id's creator")});
      }
      return false;
    }
    if (answer->kind == FrameKind::kFailure) leave_with(decode_error(answer->body));
    if (answer->kind != FrameKind::kAdmitted) {
      fail(TUTTI_ERROR_MISMATCH, "the meeting point speaks another protocol; run one release on all ranks");
    }
    arrival_.admission = Reader{answer->body}.get<Admission>();
    if (arrival_.admission.stay == 0) hub_.close(std::exchange(arrival_.meeting, 0));
    return true;
  }

  /// Gives nothing if the connection ends.
  std::optional<Frame> exchange_hello(const Invitation& invitation, const Dialer::Found& found) {
    hub_.send(arrival_.meeting, frame_of(FrameKind::kHello, Hello{TUTTI_VERSION, ticket_.rank, ticket_.size,
                                                                  patience_left_ms(), card_, found.dialled}));
    said_hello_ = true;
    while (true) {
      while (auto event = hub_.next_event()) {
        if (event->connection != arrival_.meeting) continue;
        if (!event->frame) return std::nullopt;
        hello_taken_ = true;
        // The meeting's host is named again with the admission.
        if (event->frame->kind != FrameKind::kHost && event->frame->kind != FrameKind::kWelcome) {
          return std::move(event->frame);
        }
      }
      failure_.throw_if_raised();
      if (Clock::now() - kAnswerSlack >= deadline_.end()) throw timeout_error(invitation, "no reply to the hello");
      hub_.wait(kArrivalNapMs);
      hub_.poll();
    }
  }

  Hub& hub_;
  const Ticket& ticket_;
  const Settings& settings_;
  const Failure& failure_;
  Deadline deadline_;
  bool said_hello_ = false;
  bool hello_taken_ = false;
  bool known_to_all_ = false;
  Card card_;
  Arrival arrival_;
};

}  // namespace

Arrival arrive(Hub& hub, const Ticket& ticket, const Settings& settings, const Failure& failure, Deadline deadline) {
  return Visit{hub, ticket, settings, failure, deadline}.run();
}

void report_failed_join(const Ticket& ticket, const Settings& settings, const Error& error) noexcept {
  if (ticket.size == 1 && ticket.rank == 0) return;
  try {
    Hub hub{partition_patience_ms(settings.timeout_ms), kLargestAnswer};
    give_up_meeting(hub, ticket, settings, error);
  } catch (...) {
    log(TUTTI_LOG_WARN, ticket.rank, "cannot tell the other ranks of the failure");
  }
}

}  // namespace tutti::transport
