#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "transport/control/join.hpp"
#include "transport/control/peer_table.hpp"
#include "transport/control/recovery_connections.hpp"
#include "transport/control/rendezvous_host.hpp"

namespace tutti::transport {

/// The control plane's own topics follow its users'.
inline constexpr auto kContactsTopic = static_cast<Topic>(static_cast<int>(Topic::kCount));
inline constexpr auto kGatherTopic = static_cast<Topic>(static_cast<int>(Topic::kCount) + 1);
inline constexpr std::size_t kAllTopics = static_cast<std::size_t>(kGatherTopic) + 1;

/// The thread behind a control plane, and its mailboxes. One mutex guards all of it. A failure's listeners take that
/// mutex, so nothing is raised, and no handler runs, while it is held.
class ControlThread {
 public:
  ControlThread(const Ticket& ticket, const Settings& settings, Failure& failure);
  ~ControlThread();

  /// Joins the rendezvous, if the ticket names one, and starts the thread.
  void start(const Ticket& ticket, const Settings& settings, Deadline deadline);
  void set_contacts(std::vector<Contact> contacts);
  /// Creation is over, and the contacts' machines are confirmed.
  void end_creation(std::vector<Contact> contacts);
  [[nodiscard]] std::uint64_t identity() const { return admission_.identity; }
  [[nodiscard]] const Address& address() const { return address_; }

  [[nodiscard]] PeerState state_of(std::int32_t rank) const;
  [[nodiscard]] bool is_silent(std::int32_t rank) const;
  [[nodiscard]] std::vector<std::int32_t> missing_ranks() const;
  [[nodiscard]] bool may_miss_more() const;
  void start_recovery();
  void probe(std::int32_t peer);
  [[nodiscard]] bool renounce(const std::vector<std::int32_t>& peers);
  void stop_awaiting(const std::vector<std::int32_t>& peers);
  void send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file = {});
  void handle(Topic topic, MessageHandler handler);
  /// Nothing if time is up.
  [[nodiscard]] std::optional<Message> receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure);
  void post(std::function<void()> task);
  void on_tick(std::function<void()> task);
  void on_report(std::function<std::string()> report);
  void stop_handlers();

  /// Makes all of the process's ranks leave, as it exits. Their peers may still be finishing calls that these have
  /// finished, and must not take the end of the process for a death.
  static void leave_all();

 private:
  /// A task, or else a message for its topic's handler.
  struct WorkItem {
    std::function<void()> task;
    Topic topic = Topic::kCount;
    Message message;
  };
  struct Callbacks {
    std::array<std::shared_ptr<MessageHandler>, kAllTopics> handlers;
    std::vector<std::function<void()>> ticks;
    std::function<std::string()> report;
    std::list<WorkItem> work;  // An empty list, unlike a deque, needs no memory, and stop_handlers() must not fail.
  };
  using Lock = std::unique_lock<std::mutex>;

  void serve();
  void leave(Lock& lock);
  void poll_once(Lock& lock, int nap_ms);
  void take(Connections::Event event);
  void take_from_rendezvous(Connections::Event event);
  void answer_question(ConnectionId connection);
  void deliver(Topic topic, Message message);
  void run_work(Lock& lock);
  void tell_of_failure(const Error& error);

  std::int32_t rank_;
  Failure& failure_;
  std::optional<RendezvousInfo> info_;  // None for a rank that is alone and has no id.
  std::optional<RendezvousHost> host_;
  Admission admission_;
  Address address_;
  bool answers_questions_ = false;  // Those of ask_job(), which need the TCP listener.

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Connections connections_;
  PeerTable peers_;
  RecoveryConnections recovery_{connections_, peers_, rank_};
  ConnectionId rendezvous_ = 0;
  std::optional<std::int32_t> host_rank_;
  ConnectionId tcp_listener_ = 0;
  std::map<std::pair<Topic, std::int32_t>, std::deque<Message>> mailboxes_;
  std::map<std::int32_t, std::size_t> unhandled_;  // By sender: it has not left until they are handled.
  Callbacks callbacks_;
  std::optional<Error> unraised_;
  Clock::time_point next_tick_ = Clock::now();
  bool item_running_ = false;
  bool handlers_stopped_ = false;
  bool leaving_ = false;
  bool exiting_ = false;
  bool has_left_ = false;

  std::optional<Failure::Subscription> subscription_;
  std::thread thread_;
};

}  // namespace tutti::transport
