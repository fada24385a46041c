#include "transport/control/arrival.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/log.hpp"
#include "transport/control/whereabouts.hpp"

namespace tutti::transport {
namespace {

using std::chrono::milliseconds;

constexpr int kArrivalNapMs = 20;
constexpr int kMostHangUps = 3;

class Visit {
 public:
  Visit(Hub& hub, const Ticket& ticket, const Settings& settings, const Failure& failure, Deadline deadline)
      : hub_{hub},
        ticket_{ticket},
        settings_{settings},
        failure_{failure},
        deadline_{deadline},
        invitation_{Invitation::decode(ticket.id)},
        place_{invitation_.address.text()} {}

  Arrival run() {
    for (int attempt = 0;; ++attempt) {
      Dialled dialled = connect();
      if (dialled.socket && say_hello(std::move(dialled))) return std::move(arrival_);
      if (!invitation_.from_launcher && (!reached_ || attempt >= kMostHangUps)) {
        fail(TUTTI_ERROR_PEER_LOST,
             "cannot reach the meeting point at {} ({}); an id serves once and its creator must still run, and "
             "TUTTI_INTERFACE there must name a network that all ranks reach",
             place_, obstacle_);
      }
      if (attempt == 100) log(TUTTI_LOG_WARN, ticket_.rank, "still waiting for rank 0 at {} ({})", place_, obstacle_);
      std::this_thread::sleep_for(milliseconds{std::min(1 + (attempt * 2), 100)});
      check_patience();
    }
  }

 private:
  void check_patience() const {
    failure_.throw_if_raised();
    if (!deadline_.passed()) return;
    fail(TUTTI_ERROR_TIMEOUT,
         "{} did not answer at {} within {} ms ({}); check that it runs, that no rank is given twice, and that "
         "TUTTI_ROOT and TUTTI_INTERFACE name an address that this machine reaches",
         invitation_.from_launcher ? "rank 0" : "the meeting point", place_, settings_.timeout_ms, obstacle_);
  }

  Dialled connect() {
    Dialled dialled = dial(invitation_.address);
    if (dialled.socket) {
      tune_connection(dialled.socket, partition_patience_ms(settings_.timeout_ms));
      pollfd waiting{.fd = dialled.socket.get(), .events = POLLOUT};
      while (::poll(&waiting, 1, kArrivalNapMs) <= 0) check_patience();
      socklen_t length = sizeof dialled.error;
      ::getsockopt(dialled.socket.get(), SOL_SOCKET, SO_ERROR, &dialled.error, &length);
    }
    reached_ = dialled.error == 0;
    if (reached_) return dialled;
    obstacle_ = describe_errno(dialled.error);
    return {};
  }

  /// Unless told otherwise, a rank listens where its route to the meeting point starts: that network is known to work.
  void open_listeners(const FileDescriptor& socket) {
    Address address = local_address(socket);
    if (!settings_.interface.empty()) address = choose_interface(list_interfaces(), settings_.interface).address;
    address.port = 0;
    arrival_.tcp_listener = listen_at(address);
    arrival_.address = local_address(arrival_.tcp_listener);
    card_ = {random_word(), machine_key(settings_), process_key(), arrival_.address};
    arrival_.local_listener = listen_locally(card_.local_name);
  }

  [[nodiscard]] std::int32_t patience_left_ms() const {
    if (settings_.timeout_ms < 0) return -1;
    const auto left = std::chrono::ceil<milliseconds>(deadline_.end() - Clock::now()).count();
    return static_cast<std::int32_t>(std::clamp<std::int64_t>(left, 0, INT32_MAX));
  }

  /// Returns false if the meeting point hung up.
  bool say_hello(Dialled dialled) {
    if (!arrival_.tcp_listener) open_listeners(dialled.socket);
    arrival_.meeting = hub_.open(std::move(dialled), invitation_.secret);
    hub_.send(arrival_.meeting,
              frame_of(FrameKind::kHello, Hello{TUTTI_VERSION, ticket_.rank, ticket_.size, patience_left_ms(), card_}));
    const Hub::Event answer = await_answer();
    if (!answer.frame && answer.error != EPROTO) {
      obstacle_ = "it has no meeting open";
      return false;
    }
    const FrameKind kind = answer.frame ? answer.frame->kind : FrameKind::kCount;
    if (answer.frame && kind == FrameKind::kFailure) throw decode_error(answer.frame->body);
    if (kind == FrameKind::kRefused) {
      fail(TUTTI_ERROR_MISMATCH, "the meeting point at {} refused this rank's {}", place_,
           invitation_.from_launcher ? "token; give all ranks the same TUTTI_TOKEN, and each job its own TUTTI_ROOT"
                                     : "secret; the id is an old one, so create another");
    }
    if (!answer.frame || kind != FrameKind::kAdmitted) {
      fail(TUTTI_ERROR_SYSTEM, "the program at {} is not a Tutti meeting point; give TUTTI_ROOT a free port", place_);
    }
    arrival_.admission = Reader{answer.frame->body}.get<Admission>();
    if (arrival_.admission.stay == 0) hub_.close(std::exchange(arrival_.meeting, 0));
    return true;
  }

  Hub::Event await_answer() {
    while (true) {
      hub_.wait(kArrivalNapMs);
      hub_.poll();
      if (auto event = hub_.next_event()) return std::move(*event);
      try {
        check_patience();
      } catch (const Error& error) {
        hub_.send(arrival_.meeting, failure_frame(error));  // Or the others would hear that this rank died.
        throw;
      }
    }
  }

  Hub& hub_;
  const Ticket& ticket_;
  const Settings& settings_;
  const Failure& failure_;
  Deadline deadline_;
  Invitation invitation_;
  std::string place_;
  std::string obstacle_ = "no reply";
  bool reached_ = false;
  Card card_;
  Arrival arrival_;
};

}  // namespace

Arrival arrive(Hub& hub, const Ticket& ticket, const Settings& settings, const Failure& failure, Deadline deadline) {
  return Visit{hub, ticket, settings, failure, deadline}.run();
}

}  // namespace tutti::transport
