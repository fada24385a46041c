#include "transport/control/control_thread.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/log.hpp"
#include "base/thread.hpp"

namespace tutti::transport {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{kTickMs};
constexpr int kLeaveStepMs = 1000;

using RunningThreads = ProcessList<ControlThread>;

std::atomic<bool> exits_cleanly = false;

/// A library's destructor runs after the program's exit handlers, which may still make calls. Any other status than 0
/// means that the program has failed, and its peers should hear so at once.
[[gnu::destructor]] void leave_at_exit() {
  if (exits_cleanly) ControlThread::leave_all();
}

}  // namespace

void ControlThread::leave_all() {
  RunningThreads* running = nullptr;
  try {
    running = &process_wide<RunningThreads>();
  } catch (const std::bad_alloc&) {
    return;  // Then there was none.
  }
  // Every wait is bounded, since a signal handler or a callback may have called exit() on a thread that holds a lock.
  const Deadline deadline{3 * kLeaveStepMs};
  const auto lock_in_time = [&](std::mutex& mutex) {
    Lock lock{mutex, std::try_to_lock};
    while (!lock && !deadline.passed() && !lock.try_lock()) std::this_thread::sleep_for(std::chrono::microseconds{100});
    return lock;
  };
  const Lock running_lock = lock_in_time(running->mutex);
  if (!running_lock) return;
  for (ControlThread* thread : running->all) {
    const Lock lock = lock_in_time(thread->mutex_);
    if (!lock) continue;
    thread->leaving_ = thread->exiting_ = true;
    thread->connections_.wake();
  }
  for (ControlThread* thread : running->all) {
    Lock lock = lock_in_time(thread->mutex_);
    while (lock && !thread->has_left_ && !deadline.passed()) thread->changed_.wait_for(lock, deadline.nap());
  }
}

ControlThread::ControlThread(const Ticket& ticket, const Settings& settings, Failure& failure)
    : rank_{ticket.rank},
      failure_{failure},
      connections_{partition_timeout_ms(settings.timeout_ms), kLargestFrame},
      peers_{connections_, ticket.rank, ticket.size, settings.silence_limit_ms()} {
  const bool has_id = std::ranges::any_of(ticket.id.bytes, [](auto byte) { return byte != 0; });
  if (ticket.size != 1 || has_id) info_ = RendezvousInfo::decode(ticket.id);
}

ControlThread::~ControlThread() {
  if (!thread_.joinable()) return;
  {
    auto& running = process_wide<RunningThreads>();
    const std::lock_guard lock{running.mutex};
    running.all.erase(this);
  }
  stop_handlers();
  {
    const Lock lock{mutex_};
    leaving_ = true;
  }
  connections_.wake();
  thread_.join();
}

void ControlThread::start(const Ticket& ticket, const Settings& settings, Deadline deadline) {
  if (!info_) {
    admission_.identity = random_word();
    deliver(kContactsTopic, {0, Writer{}.put(Contact{}).take()});
  } else {
    answers_questions_ = info_->from_launcher;
    if (ticket.hosts_rendezvous) host_.emplace(*info_, settings);
    JoinResult joined = join_rendezvous(connections_, ticket, settings, failure_, deadline);
    admission_ = joined.admission;
    address_ = joined.address;
    rendezvous_ = joined.rendezvous;
    peers_.set_secret(admission_.secret);
    tcp_listener_ = connections_.listen(std::move(joined.tcp_listener), admission_.secret);
    connections_.listen(std::move(joined.local_listener), admission_.secret);
  }
  subscription_.emplace(failure_, [this](const Error& error) { tell_of_failure(error); });
  [[maybe_unused]] static const int once = ::on_exit([](int status, void*) { exits_cleanly = status == 0; }, nullptr);
  auto& running = process_wide<RunningThreads>();
  const std::lock_guard running_lock{running.mutex};
  const Lock lock{mutex_};
  thread_ = start_thread("tutti-control", [this] { serve(); });
  running.all.insert(this);
}

void ControlThread::set_contacts(std::vector<Contact> contacts) {
  const Lock lock{mutex_};
  peers_.set_contacts(std::move(contacts), false);
}

void ControlThread::end_creation(std::vector<Contact> contacts) {
  if (host_) host_->publish(Writer{}.put(admission_.secret).put_bytes(std::as_bytes(std::span{contacts})).take());
  const bool one_machine =
      std::ranges::count(contacts, contacts.front().machine, &Contact::machine) == std::ssize(contacts);
  const Lock lock{mutex_};
  peers_.set_contacts(std::move(contacts), true);
  connections_.send(rendezvous_, {.kind = FrameKind::kJoined});
  connections_.close(std::exchange(rendezvous_, 0));
  if (one_machine && !answers_questions_) connections_.close(tcp_listener_);
}

void ControlThread::tell_of_failure(const Error& error) {
  const bool names_a_rank = std::string_view{error.what()}.find("rank ") != std::string_view::npos;
  const Lock lock{mutex_};
  changed_.notify_all();
  try {
    const Error news = names_a_rank ? error : blame_rank(rank_, error);
    connections_.send(rendezvous_, failure_frame(news));
    peers_.spread_failure(news);
  } catch (...) {
    log(TUTTI_LOG_WARN, rank_, "cannot tell all ranks of the failure: {}", current_error().what());
  }
}

PeerState ControlThread::state_of(std::int32_t rank) const {
  const Lock lock{mutex_};
  const PeerState state = peers_.state_of(rank);
  return state == PeerState::kLeft && unhandled_.contains(rank) ? PeerState::kPresent : state;
}

bool ControlThread::is_silent(std::int32_t rank) const {
  const Lock lock{mutex_};
  return peers_.is_silent(rank);
}

std::vector<std::int32_t> ControlThread::missing_ranks() const {
  const Lock lock{mutex_};
  return peers_.missing_ranks();
}

bool ControlThread::may_miss_more() const {
  const Lock lock{mutex_};
  return peers_.may_miss_more();
}

void ControlThread::start_recovery() {
  const Lock lock{mutex_};
  recovery_.start();
  connections_.wake();
}

void ControlThread::probe(std::int32_t peer) {
  const Lock lock{mutex_};
  recovery_.probe(peer);
}

bool ControlThread::renounce(const std::vector<std::int32_t>& peers) {
  const Lock lock{mutex_};
  return !leaving_ && recovery_.renounce(peers);  // Its goodbye may have been taken for proof already.
}

void ControlThread::stop_awaiting(const std::vector<std::int32_t>& peers) {
  const Lock lock{mutex_};
  peers_.stop_awaiting(peers);
  recovery_.stop_awaiting();
}

void ControlThread::send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file) {
  const Lock lock{mutex_};
  if (peer == rank_) {
    deliver(topic, {rank_, std::move(body), std::move(file)});
    changed_.notify_all();
    connections_.wake();
  } else if (topic == Topic::kRecovery) {
    recovery_.send(peer, std::move(body));
  } else {
    peers_.send(peer, {FrameKind::kMessage, static_cast<std::uint8_t>(topic), std::move(body), std::move(file)});
  }
}

void ControlThread::deliver(Topic topic, Message message) {
  if (callbacks_.handlers.at(static_cast<std::size_t>(topic))) {
    ++unhandled_[message.from];
    callbacks_.work.push_back({.topic = topic, .message = std::move(message)});
  } else {
    mailboxes_[{topic, message.from}].push_back(std::move(message));
  }
}

void ControlThread::handle(Topic topic, MessageHandler handler) {
  const Lock lock{mutex_};
  if (handlers_stopped_) return;
  callbacks_.handlers.at(static_cast<std::size_t>(topic)) = std::make_shared<MessageHandler>(std::move(handler));
  for (auto box = mailboxes_.lower_bound({topic, 0}); box != mailboxes_.end() && box->first.first == topic;
       box = mailboxes_.erase(box)) {
    for (Message& message : box->second) deliver(topic, std::move(message));
  }
  connections_.wake();
}

std::optional<Message> ControlThread::receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure) {
  Lock lock{mutex_};
  while (true) {
    if (const auto box = mailboxes_.find({topic, peer}); box != mailboxes_.end()) {
      Message message = std::move(box->second.front());
      box->second.pop_front();
      if (box->second.empty()) mailboxes_.erase(box);
      return message;
    }
    if (!despite_failure) failure_.throw_if_raised();
    if (const PeerState state = peers_.state_of(peer); state != PeerState::kPresent) {
      fail(TUTTI_ERROR_PEER_LOST, "rank {} {} while rank {} waited for it; every rank must make the same calls", peer,
           state == PeerState::kLeft ? "left the communicator" : "died or was cut off", rank_);
    }
    if (deadline.passed()) return std::nullopt;
    // The tree may be in pieces, if ranks have left; a connection shows at first hand whether the peer is there.
    if (peer != rank_ && topic < Topic::kCount) peers_.connect(peer);
    changed_.wait_for(lock, deadline.nap());
  }
}

void ControlThread::post(std::function<void()> task) {
  const Lock lock{mutex_};
  if (handlers_stopped_) return;
  callbacks_.work.push_back({.task = std::move(task)});
  connections_.wake();
}

void ControlThread::on_tick(std::function<void()> task) {
  // Shared, so that each tick runs the task itself and not a copy.
  auto shared = std::make_shared<std::function<void()>>(std::move(task));
  const Lock lock{mutex_};
  if (!handlers_stopped_) callbacks_.ticks.emplace_back([shared] { (*shared)(); });
}

void ControlThread::on_report(std::function<std::string()> report) {
  const Lock lock{mutex_};
  if (!handlers_stopped_) std::swap(callbacks_.report, report);
}

void ControlThread::stop_handlers() {
  Callbacks dropped;  // Destroyed after the lock, since what they hold may call the control plane.
  Lock lock{mutex_};
  handlers_stopped_ = true;
  std::swap(dropped, callbacks_);
  unhandled_.clear();
  if (std::this_thread::get_id() != thread_.get_id()) changed_.wait(lock, [&] { return !item_running_; });
}

void ControlThread::serve() {
  Lock lock{mutex_};
  poll_once(lock, 0);
  while (!leaving_) {
    const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(next_tick_ - Clock::now()).count();
    poll_once(lock, callbacks_.work.empty() ? static_cast<int>(std::max<std::int64_t>(until_tick, 0)) : 0);
  }
  leave(lock);
  has_left_ = true;
  changed_.notify_all();
}

void ControlThread::leave(Lock& lock) {
  for (const Deadline limit{kLeaveStepMs}; !peers_.failure_is_known() && !limit.passed();) poll_once(lock, 10);
  try {
    peers_.say_goodbye(exiting_);
  } catch (...) {
    log(TUTTI_LOG_WARN, rank_, "cannot say goodbye: {}", current_error().what());
  }
  // Closing a socket with unread input throws its unsent output away.
  for (const Deadline limit{kLeaveStepMs}; !connections_.delivered() && !limit.passed();) poll_once(lock, 1);
}

void ControlThread::poll_once(Lock& lock, int nap_ms) {
  lock.unlock();
  connections_.wait(nap_ms);
  lock.lock();
  bool threw = false;
  try {
    connections_.poll();
    while (auto event = connections_.next_event()) take(std::move(*event));
    for (const auto& [rank, is_proven] : recovery_.take_closed())
      deliver(Topic::kClosed, {rank, Bytes(is_proven ? 1 : 0)});
    if (Clock::now() >= next_tick_) {
      next_tick_ = Clock::now() + kTickPeriod;
      peers_.tick();
      for (const auto& tick : callbacks_.ticks) callbacks_.work.push_back({.task = tick});
    }
  } catch (...) {
    threw = true;
    if (!unraised_) unraised_ = current_error();
  }
  if (!unraised_) unraised_ = peers_.take_failure();
  if (const auto error = std::exchange(unraised_, std::nullopt)) {
    lock.unlock();
    failure_.raise(*error);
    if (threw) std::this_thread::sleep_for(kTickPeriod / 5);  // A listener that cannot accept stays ready.
    lock.lock();
  }
  changed_.notify_all();
  run_work(lock);
}

void ControlThread::run_work(Lock& lock) {
  for (std::size_t budget = callbacks_.work.size(); budget > 0 && !callbacks_.work.empty(); --budget) {
    std::optional<std::int32_t> sender;
    {
      WorkItem item = std::move(callbacks_.work.front());
      callbacks_.work.pop_front();
      const auto handler = item.task ? nullptr : callbacks_.handlers.at(static_cast<std::size_t>(item.topic));
      if (handler) sender = item.message.from;
      item_running_ = true;
      lock.unlock();
      try {
        handler ? (*handler)(std::move(item.message)) : item.task();
      } catch (...) {
        failure_.raise(current_error());
      }
    }
    lock.lock();
    item_running_ = false;
    if (handlers_stopped_) {
      changed_.notify_all();
    } else if (sender && --unhandled_.at(*sender) == 0) {
      unhandled_.erase(*sender);
    }
  }
}

void ControlThread::take(Connections::Event event) {
  if (event.connection == rendezvous_) {
    take_from_rendezvous(std::move(event));
  } else if (event.frame && event.frame->kind == FrameKind::kAsk) {
    answer_question(event.connection);
  } else if (recovery_.wants(event)) {
    if (const auto sender = recovery_.take(event); sender && event.frame)
      deliver(Topic::kRecovery, {*sender, std::move(event.frame->body)});
  } else if (const auto from = peers_.take(event); from && event.frame && event.frame->topic < kAllTopics) {
    deliver(static_cast<Topic>(event.frame->topic),
            {*from, std::move(event.frame->body), std::move(event.frame->file)});
  }
}

void ControlThread::take_from_rendezvous(Connections::Event event) {
  if (!event.frame) {
    // A rank that has the contacts can do without it, and its process may end as soon as all ranks have them.
    if (peers_.has_contacts() || unraised_) return;
    unraised_ = server_lost(host_rank_ ? fmt::format("rank {}", *host_rank_) : "the id's creator");
  } else if (event.frame->kind == FrameKind::kContacts) {
    deliver(kContactsTopic, {0, std::move(event.frame->body)});
  } else if (event.frame->kind == FrameKind::kHost) {
    host_rank_ = Reader{event.frame->body}.get<std::int32_t>();
  } else if (event.frame->kind == FrameKind::kFailure && !unraised_) {
    unraised_ = decode_error(event.frame->body);
  }
}

void ControlThread::answer_question(ConnectionId connection) {
  const auto answer = [this, connection](std::string_view text) {
    connections_.send(connection, {.kind = FrameKind::kReport, .body = Writer{}.put_text(text).take()});
  };
  if (!callbacks_.report) return answer(handlers_stopped_ ? "is leaving" : "is creating the communicator");
  callbacks_.work.push_back({.task = [this, answer, report = callbacks_.report] {
    const std::string text = report();
    const Lock lock{mutex_};
    answer(text);
  }});
}

}  // namespace tutti::transport
