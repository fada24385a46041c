#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "transport/control/join.hpp"
#include "transport/control/reception.hpp"
#include "transport/control/roster.hpp"

namespace tutti::transport {

/// The mesh's own topics follow its users'.
inline constexpr auto kCardsTopic = static_cast<Topic>(static_cast<int>(Topic::kCount));
inline constexpr auto kGatherTopic = static_cast<Topic>(static_cast<int>(Topic::kCount) + 1);
inline constexpr std::size_t kAllTopics = static_cast<std::size_t>(kGatherTopic) + 1;

/// The thread behind a mesh, and its mailboxes. One mutex guards all of it. A failure's listeners take that mutex, so
/// nothing is raised, and no handler runs, while it is held.
class Switchboard {
 public:
  Switchboard(const Ticket& ticket, const Settings& settings, Failure& failure);
  Switchboard(const Switchboard&) = delete;
  Switchboard& operator=(const Switchboard&) = delete;
  ~Switchboard();

  /// Gets admitted at the meeting point, if the ticket names one, and starts the thread.
  void start(const Ticket& ticket, const Settings& settings, Deadline deadline);
  void set_cards(std::vector<Card> cards);
  /// Creation is over, and the cards' machines are confirmed.
  void settle(std::vector<Card> cards);
  [[nodiscard]] std::uint64_t identity() const { return admission_.identity; }
  [[nodiscard]] const Address& address() const { return address_; }

  [[nodiscard]] PeerState state_of(std::int32_t rank) const;
  void send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file = {});
  void handle(Topic topic, std::function<void(Message)> handler);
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
  struct Job {
    std::function<void()> task;
    Topic topic = Topic::kCount;
    Message message;
  };
  struct Callbacks {
    std::array<std::shared_ptr<std::function<void(Message)>>, kAllTopics> handlers;
    std::vector<std::function<void()>> ticks;
    std::function<std::string()> report;
    std::list<Job> jobs;  // An empty list, unlike a deque, needs no memory, and stop_handlers() must not fail.
  };
  using Lock = std::unique_lock<std::mutex>;

  void serve();
  void leave(Lock& lock);
  void turn(Lock& lock, int nap_ms);
  void take(Hub::Event event);
  void take_from_meeting(Hub::Event event);
  void answer_question(ConnectionId connection);
  void deliver(Topic topic, Message message);
  void run_jobs(Lock& lock);
  void tell_of_failure(const Error& error);

  std::int32_t rank_;
  Failure& failure_;
  std::optional<Invitation> invitation_;  // None for a rank that is alone and has no id.
  std::optional<MeetingHost> host_;
  Admission admission_;
  Address address_;
  bool answers_questions_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Hub hub_;
  Roster roster_;
  ConnectionId meeting_ = 0;
  std::optional<std::int32_t> meeting_host_;
  ConnectionId tcp_listener_ = 0;
  std::map<std::pair<Topic, std::int32_t>, std::deque<Message>> mailboxes_;
  std::map<std::int32_t, std::size_t> unhandled_;  // By sender: it has not left until they are handled.
  Callbacks callbacks_;
  std::optional<Error> unraised_;
  Clock::time_point next_tick_ = Clock::now();
  bool job_running_ = false;
  bool handlers_stopped_ = false;
  bool leaving_ = false;
  bool exiting_ = false;
  bool has_left_ = false;

  std::optional<Failure::Subscription> subscription_;
  std::thread thread_;
};

}  // namespace tutti::transport
