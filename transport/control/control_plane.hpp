#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/deadline.hpp"
#include "base/failure.hpp"
#include "base/file_descriptor.hpp"
#include "base/settings.hpp"
#include "transport/control/address.hpp"

namespace tutti::transport {

class ControlThread;
struct Contact;

/// What a rank needs to join.
struct Ticket {
  tutti_id_t id{};
  std::int32_t rank = 0;
  std::int32_t size = 1;
  bool hosts_rendezvous = false;  ///< This rank opens the rendezvous server at the id's address.
};

/// Opens a rendezvous server in this process: a listener at which ranks find each other. It closes once all have. It
/// listens at `proven`, an address that those ranks are known to reach, or else on the best interface. If no rank
/// comes, it closes after the timeout, or soon after `attempt` has expired.
[[nodiscard]] tutti_id_t open_rendezvous(const Settings& settings, const std::optional<Address>& proven = {},
                                         std::optional<std::weak_ptr<const void>> attempt = {});
/// Reads the launcher's variables.
[[nodiscard]] Ticket ticket_from_environment(const Settings& settings);
/// Asks every rank of a running job for its report. Ranks that do not answer in time have none. It returns as
/// soon as a report `is_enough`. If a status server answers in place of the rendezvous server, there is only its
/// report.
[[nodiscard]] std::vector<std::optional<std::string>> ask_job(
    const std::string& address, const std::string& token, std::int32_t timeout_ms,
    const std::function<bool(const std::string&)>& is_enough = {});

enum class Topic : std::uint8_t {
  kLinks,
  kNetwork,
  kWindows,
  kQuestion,
  kAnswer,
  kMembership,
  kShrink,
  kSymmetric,
  kBuffers,
  kMulticast,
  kCommit,
  kRecovery,  ///< On connections of its own. Its messages may be lost, and are sent to ranks that seem lost too.
  kClosed,  ///< From the control plane itself, during a recovery: the sender's sockets are closed. See proves_death().
  kInquiry,
  kCount
};

struct Message {
  std::int32_t from = 0;
  Bytes body;
  FileDescriptor file;
};
using MessageHandler = std::function<void(Message)>;

/// For a message of Topic::kClosed: whether the sender is certain to be gone, and has not renounced this rank.
[[nodiscard]] inline bool proves_death(const Message& closed) { return !closed.body.empty(); }

/// What a rank is doing when it gathers.
struct GatherLabel {
  std::string name = "create";
  std::uint64_t number = 0;  ///< Among the rank's collectives; 0 if the ranks may count those differently.
};

[[nodiscard]] Error different_calls(std::int32_t rank, const std::string& call, std::int32_t peer,
                                    const std::string& peer_call);

/// After a timeout, a rank has had its time, so it counts as silent sooner than after another failure.
inline constexpr std::int64_t kSilenceAfterTimeoutMs = 700;
/// For the news of a missing rank to reach all others.
inline constexpr std::int64_t kNewsMs = 500;

enum class PeerState : std::uint8_t { kPresent, kLeft, kLost };

/// A communicator's control plane: bootstrap, messages between any two ranks, and news of failures. One control thread
/// runs all handlers, which must not wait for another rank; what they throw is raised on `failure`.
///
/// The first failure goes to every rank, and a rank that vanishes without leaving is one. A process that exits with
/// status 0 leaves, but counts as lost once there is a failure. Messages still flow after a
/// failure. All functions are thread-safe.
class ControlPlane {
 public:
  /// Returns when all ranks have joined. Raising `failure` cancels it.
  ControlPlane(const Ticket& ticket, const Settings& settings, Failure& failure);
  /// Leaves: sends what is queued, for a bounded time, and needs no other rank.
  ~ControlPlane();

  [[nodiscard]] std::int32_t rank() const { return rank_; }
  [[nodiscard]] std::int32_t size() const { return size_; }
  /// The same on all ranks, and different for each communicator.
  [[nodiscard]] std::uint64_t identity() const;
  /// Numbered from 0 in order of lowest rank, alike on all ranks. Ranks of one machine can pass descriptors.
  [[nodiscard]] std::int32_t machine_of(std::int32_t rank) const { return machines_.at(rank); }
  /// Likewise, over all machines.
  [[nodiscard]] std::int32_t process_of(std::int32_t rank) const { return processes_.at(rank); }
  /// The address of this rank's interface towards other machines, without a port.
  [[nodiscard]] Address address() const;
  /// A rank has left only once its last message has been handled.
  [[nodiscard]] PeerState state_of(std::int32_t rank) const;
  /// Whether a rank has not answered the news of the failure, as a stopped one cannot. It may still do so.
  [[nodiscard]] bool is_silent(std::int32_t rank) const;
  /// Those that are lost or silent, in rising order.
  [[nodiscard]] std::vector<std::int32_t> missing_ranks() const;
  /// Whether a rank has been cut off, and those that went with it may not have shown yet. That ends by itself.
  [[nodiscard]] bool may_miss_more() const;

  /// From here on, Topic::kClosed tells of peers that have ended, earlier ones too.
  void start_recovery();
  /// Looks for proof of a peer's death, if this rank is placed to get any.
  void probe(std::int32_t peer);
  /// Keeps `peers` from taking this rank's end for proof of its death. Call it again until it returns true.
  [[nodiscard]] bool renounce(const std::vector<std::int32_t>& peers);
  /// This rank will leave without waiting for `peers` to hear anything. They replace those of an earlier call.
  void stop_awaiting(const std::vector<std::int32_t>& peers);

  /// Never blocks or throws for the peer's sake. Ordered per peer; `peer` may be this rank.
  void send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file = {});
  /// Messages that came before the handler are delivered to it.
  void handle(Topic topic, MessageHandler handler);
  /// For topics with no handler. Throws if `peer` is gone or time is up; and on a failure, unless told not to.
  [[nodiscard]] Message receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure = false);
  /// Collective and blocking; one at a time. Throws on a failure, after the timeout, or if the ranks' labels differ.
  [[nodiscard]] std::vector<Bytes> all_gather(Bytes mine, const GatherLabel& label = {});

  /// Runs `task` on the control thread.
  void post(std::function<void()> task);
  /// Runs `task` there about every 50 ms.
  void on_tick(std::function<void()> task);
  /// Gives this rank's answer to ask_job().
  void on_report(std::function<std::string()> report);
  /// Once this returns, no handler, task or report is running or will run, so their owners can go.
  void stop_handlers();

 private:
  void join(const Ticket& ticket, const Settings& settings);
  bool confirm_machines(std::vector<Contact>& contacts);
  Bytes gather_and_fetch(const Bytes& mine, const GatherLabel& label);
  void send_down(Topic topic, const Bytes& body);
  [[nodiscard]] Deadline deadline_with(std::int64_t slack_ms) const;

  std::int32_t rank_;
  std::int32_t size_;
  Failure& failure_;
  std::int64_t timeout_ms_;
  std::vector<std::int32_t> children_;
  std::vector<std::int32_t> machines_;
  std::vector<std::int32_t> processes_;
  std::unique_ptr<ControlThread> thread_;
};

}  // namespace tutti::transport
