#include "transport/control/join.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "transport/control/dialer.hpp"
#include "transport/control/host_identity.hpp"
#include "transport/control/rendezvous_host.hpp"

namespace tutti::transport {
namespace {

constexpr int kJoinNapMs = 20;
constexpr std::int64_t kQuietWaitMs = 10000;
constexpr std::chrono::milliseconds kAnswerSlack{1000};  // The rendezvous server's timeout names who is missing.

/// Tells the rendezvous server that this rank will not come.
void give_up_rendezvous(Connections& connections, const Ticket& ticket, const Settings& settings, const Error& error) {
  if (ticket.hosts_rendezvous) {
    return RendezvousHost::announce_failure(RendezvousInfo::decode(ticket.id), settings, ticket.size, error);
  }
  const Deadline deadline{settings.timeout_ms < 0 ? kFailureLingerMs : std::min(settings.timeout_ms, kFailureLingerMs)};
  Dialer dialer{connections, ticket};
  std::optional<Dialer::Found> found;
  while (!found && !dialer.fatal_error() && !deadline.passed()) found = dialer.step();
  if (!found)
    return log(TUTTI_LOG_WARN, ticket.rank, "cannot tell the other ranks of the failure ({})", dialer.reasons());
  connections.send(found->connection, {.kind = FrameKind::kGiveUp,
                                       .body = Writer{}.put(ticket.size).put_bytes(encode_error(error)).take()});
  // Its hanging up shows that it has the news, which a retry of this rank's must not overtake.
  while (!deadline.passed()) {
    connections.poll(kJoinNapMs);
    while (const auto event = connections.next_event()) {
      if (event->connection == found->connection) return;
    }
  }
}

class RendezvousClient {
 public:
  RendezvousClient(Connections& connections, const Ticket& ticket, const Settings& settings, const Failure& failure,
                   Deadline deadline)
      : connections_{connections}, ticket_{ticket}, settings_{settings}, failure_{failure}, deadline_{deadline} {}

  JoinResult run() {
    try {
      Dialer dialer{connections_, ticket_};
      while (!say_hello(dialer.info(), find_server(dialer))) {
      }
    } catch (...) {
      if (!known_to_all_) report(current_error());
      throw;
    }
    return std::move(result_);
  }

 private:
  /// For an error that the rendezvous server sent, or that it cannot be told.
  [[noreturn]] void fail_unreported(const Error& error) {
    known_to_all_ = true;
    throw Error{error};
  }

  void report(const Error& error) noexcept {
    try {
      if (said_hello_) {
        connections_.send(result_.rendezvous, failure_frame(blame_rank(ticket_.rank, error)));
      } else {
        connections_.close(result_.rendezvous);  // Descriptors may be what is short.
        result_ = {};
        give_up_rendezvous(connections_, ticket_, settings_, error);
      }
    } catch (...) {
      log(TUTTI_LOG_WARN, ticket_.rank, "cannot tell the other ranks of the failure");
    }
  }

  [[nodiscard]] Error timeout_error(const RendezvousInfo& info, const std::string& reasons) const {
    return {
        TUTTI_ERROR_TIMEOUT,
        fmt::format("{} did not answer at {} within {} ms ({}); check that it runs, that no rank is given twice, "
                    "and that TUTTI_ROOT and TUTTI_INTERFACE name an address that this machine reaches",
                    info.from_launcher ? "rank 0" : "the meeting point", info.root(), settings_.timeout_ms, reasons)};
  }

  Dialer::Found find_server(Dialer& dialer) {
    for (Deadline quiet{kQuietWaitMs};;) {
      if (const auto found = dialer.step()) return *found;
      if (const auto& fatal_error = dialer.fatal_error()) fail_unreported(*fatal_error);
      if (failure_.raised()) fail_unreported(failure_.error());
      if (deadline_.passed()) fail_unreported(timeout_error(dialer.info(), dialer.reasons()));
      if (quiet.passed()) {
        log(TUTTI_LOG_WARN, ticket_.rank, "still waiting for rank 0 at {} ({})", dialer.info().root(),
            dialer.reasons());
        quiet = Deadline{-1};
      }
    }
  }

  /// A rank listens at `address`, which is known to work, unless TUTTI_INTERFACE prefers another interface.
  void open_listeners(Address address) {
    if (!settings_.interface.empty())
      address = choose_interface(list_interfaces(), settings_.interface, address).address;
    result_.tcp_listener = listen_at(address.at_port(0));
    result_.address = local_address(result_.tcp_listener);
    contact_.address = result_.address;
    if (!result_.local_listener) result_.local_listener = listen_locally(contact_.local_name);
  }

  [[nodiscard]] std::int32_t time_left_ms() const {
    if (settings_.timeout_ms < 0) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_.end() - Clock::now()).count();
    return static_cast<std::int32_t>(std::clamp<std::int64_t>(left, 0, INT32_MAX));
  }

  /// Returns false if the rendezvous server hung up before it took the hello.
  bool say_hello(const RendezvousInfo& info, const Dialer::Found& found) {
    result_.rendezvous = found.connection;
    if (contact_.local_name == 0) contact_ = {random_word(), machine_key(settings_), process_key()};
    // A call within one machine proves nothing about the network, so such a rank asks how the others got there.
    const bool has_choice = !info.alternatives.empty() || (info.is_public && found.dialled.host != info.address.host);
    const bool is_here = is_own_address(found.dialled);
    const Address own_address = is_here && !found.dialled.is_loopback() ? found.dialled : found.source;
    contact_.address = {};
    if (!is_here || !has_choice) open_listeners(own_address);

    std::optional<Frame> answer = exchange_hello(info, found);
    if (answer && answer->kind == FrameKind::kListenAt) {
      const auto address = Reader{answer->body}.get<Address>();
      open_listeners(address.family == AF_UNSPEC ? own_address : address);
      answer = exchange_hello(info, found);
    }
    if (!answer) {
      said_hello_ = false;
      if (hello_taken_) fail_unreported(server_lost(info.from_launcher ? "rank 0" : "the id's creator"));
      return false;
    }
    if (answer->kind == FrameKind::kFailure) fail_unreported(decode_error(answer->body));
    if (answer->kind != FrameKind::kAdmitted) throw other_protocol();
    result_.admission = Reader{answer->body}.get<Admission>();
    if (result_.admission.stay == 0) connections_.close(std::exchange(result_.rendezvous, 0));
    return true;
  }

  /// Gives nothing if the connection ends.
  std::optional<Frame> exchange_hello(const RendezvousInfo& info, const Dialer::Found& found) {
    connections_.send(result_.rendezvous, frame_of(FrameKind::kHello, Hello{TUTTI_VERSION, ticket_.rank, ticket_.size,
                                                                            time_left_ms(), contact_, found.dialled}));
    said_hello_ = true;
    while (true) {
      while (auto event = connections_.next_event()) {
        if (event->connection != result_.rendezvous) continue;
        if (!event->frame) return std::nullopt;
        hello_taken_ = true;
        // The rendezvous's host is named again with the admission.
        if (event->frame->kind != FrameKind::kHost && event->frame->kind != FrameKind::kWelcome) {
          return std::move(event->frame);
        }
      }
      failure_.throw_if_raised();
      if (Clock::now() - kAnswerSlack >= deadline_.end()) throw timeout_error(info, "no reply to the hello");
      connections_.poll(kJoinNapMs);
    }
  }

  Connections& connections_;
  const Ticket& ticket_;
  const Settings& settings_;
  const Failure& failure_;
  Deadline deadline_;
  bool said_hello_ = false;
  bool hello_taken_ = false;
  bool known_to_all_ = false;
  Contact contact_;
  JoinResult result_;
};

}  // namespace

JoinResult join_rendezvous(Connections& connections, const Ticket& ticket, const Settings& settings,
                           const Failure& failure, Deadline deadline) {
  return RendezvousClient{connections, ticket, settings, failure, deadline}.run();
}

void report_failed_join(const Ticket& ticket, const Settings& settings, const Error& error) noexcept {
  if (ticket.size == 1 && ticket.rank == 0) return;
  try {
    Connections connections{partition_timeout_ms(settings.timeout_ms), kLargestRendezvousFrame};
    give_up_rendezvous(connections, ticket, settings, error);
  } catch (...) {
    log(TUTTI_LOG_WARN, ticket.rank, "cannot tell the other ranks of the failure");
  }
}

}  // namespace tutti::transport
