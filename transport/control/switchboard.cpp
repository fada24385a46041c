#include "transport/control/switchboard.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/log.hpp"
#include "base/thread.hpp"

namespace tutti::transport {
namespace {

constexpr auto kTickPeriod = std::chrono::milliseconds{50};
constexpr int kLeaveStepMs = 1000;

struct RunningBoards {
  std::mutex mutex;
  std::set<Switchboard*> all;
};

std::atomic<bool> exits_cleanly = false;

/// A library's destructor runs after the program's exit handlers, which may still make calls. Any other status than 0
/// means that the program has failed, and its peers should hear so at once.
[[gnu::destructor]] void leave_at_exit() {
  if (exits_cleanly) Switchboard::leave_all();
}

}  // namespace

void Switchboard::leave_all() {
  RunningBoards* boards = nullptr;
  try {
    boards = &process_wide<RunningBoards>();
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
  const Lock boards_lock = lock_in_time(boards->mutex);
  if (!boards_lock) return;
  for (Switchboard* board : boards->all) {
    const Lock lock = lock_in_time(board->mutex_);
    if (!lock) continue;
    board->leaving_ = board->exiting_ = true;
    board->hub_.wake();
  }
  for (Switchboard* board : boards->all) {
    Lock lock = lock_in_time(board->mutex_);
    while (lock && !board->has_left_ && !deadline.passed()) board->changed_.wait_for(lock, deadline.nap());
  }
}

Switchboard::Switchboard(const Ticket& ticket, const Settings& settings, Failure& failure)
    : rank_{ticket.rank},
      failure_{failure},
      hub_{partition_patience_ms(settings.timeout_ms), kLargestFrame},
      roster_{hub_, ticket.rank, ticket.size} {
  const bool has_id =
      std::any_of(std::begin(ticket.id.bytes), std::end(ticket.id.bytes), [](auto b) { return b != 0; });
  if (ticket.size != 1 || has_id) invitation_ = Invitation::decode(ticket.id);
}

Switchboard::~Switchboard() {
  if (!thread_.joinable()) return;
  {
    auto& boards = process_wide<RunningBoards>();
    const std::lock_guard lock{boards.mutex};
    boards.all.erase(this);
  }
  stop_handlers();
  {
    const Lock lock{mutex_};
    leaving_ = true;
  }
  hub_.wake();
  thread_.join();
}

void Switchboard::start(const Ticket& ticket, const Settings& settings, Deadline deadline) {
  if (!invitation_) {
    admission_.identity = random_word();
    deliver(kCardsTopic, {0, Writer{}.put(Card{}).take()});
  } else {
    answers_questions_ = invitation_->from_launcher;
    if (ticket.hosts_rendezvous) host_.emplace(*invitation_, settings);
    Arrival arrival = arrive(hub_, ticket, settings, failure_, deadline);
    admission_ = arrival.admission;
    address_ = arrival.address;
    meeting_ = arrival.meeting;
    roster_.set_secret(admission_.secret);
    tcp_listener_ = hub_.listen(std::move(arrival.tcp_listener), admission_.secret);
    hub_.listen(std::move(arrival.local_listener), admission_.secret);
  }
  subscription_.emplace(failure_, [this](const Error& error) { tell_of_failure(error); });
  [[maybe_unused]] static const int once = ::on_exit([](int status, void*) { exits_cleanly = status == 0; }, nullptr);
  auto& boards = process_wide<RunningBoards>();
  const std::lock_guard boards_lock{boards.mutex};
  const Lock lock{mutex_};
  thread_ = start_thread("tutti-control", [this] { serve(); });
  boards.all.insert(this);
}

void Switchboard::set_cards(std::vector<Card> cards) {
  const Lock lock{mutex_};
  roster_.set_cards(std::move(cards), false);
}

void Switchboard::settle(std::vector<Card> cards) {
  if (host_) host_->publish(Writer{}.put(admission_.secret).put_bytes(encode_cards(cards)).take());
  const bool one_machine =
      std::all_of(cards.begin(), cards.end(), [&](const Card& card) { return card.machine == cards.front().machine; });
  const Lock lock{mutex_};
  roster_.set_cards(std::move(cards), true);
  hub_.send(meeting_, {.kind = FrameKind::kJoined});
  hub_.close(std::exchange(meeting_, 0));
  if (one_machine && !answers_questions_) hub_.close(tcp_listener_);
}

void Switchboard::tell_of_failure(const Error& error) {
  const bool names_a_rank = std::string_view{error.what()}.find("rank ") != std::string_view::npos;
  const Lock lock{mutex_};
  changed_.notify_all();
  try {
    const Error news = names_a_rank ? error : Error{error.status(), fmt::format("rank {}: {}", rank_, error.what())};
    hub_.send(meeting_, failure_frame(news));
    roster_.spread(news);
  } catch (...) {
    log(TUTTI_LOG_WARN, rank_, "cannot tell all ranks of the failure: {}", current_error().what());
  }
}

PeerState Switchboard::state_of(std::int32_t rank) const {
  const Lock lock{mutex_};
  const PeerState state = roster_.state_of(rank);
  return state == PeerState::kLeft && unhandled_.contains(rank) ? PeerState::kPresent : state;
}

void Switchboard::send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file) {
  const Lock lock{mutex_};
  if (peer == rank_) {
    deliver(topic, {rank_, std::move(body), std::move(file)});
    changed_.notify_all();
    hub_.wake();
  } else {
    roster_.send(peer, {FrameKind::kMessage, static_cast<std::uint8_t>(topic), std::move(body), std::move(file)});
  }
}

void Switchboard::deliver(Topic topic, Message message) {
  if (callbacks_.handlers.at(static_cast<std::size_t>(topic))) {
    ++unhandled_[message.from];
    callbacks_.jobs.push_back({.topic = topic, .message = std::move(message)});
  } else {
    mailboxes_[{topic, message.from}].push_back(std::move(message));
  }
}

void Switchboard::handle(Topic topic, std::function<void(Message)> handler) {
  const Lock lock{mutex_};
  if (handlers_stopped_) return;
  callbacks_.handlers.at(static_cast<std::size_t>(topic)) =
      std::make_shared<std::function<void(Message)>>(std::move(handler));
  for (auto box = mailboxes_.lower_bound({topic, 0}); box != mailboxes_.end() && box->first.first == topic;
       box = mailboxes_.erase(box)) {
    for (Message& message : box->second) deliver(topic, std::move(message));
  }
  hub_.wake();
}

std::optional<Message> Switchboard::receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure) {
  Lock lock{mutex_};
  while (true) {
    if (const auto box = mailboxes_.find({topic, peer}); box != mailboxes_.end()) {
      Message message = std::move(box->second.front());
      box->second.pop_front();
      if (box->second.empty()) mailboxes_.erase(box);
      return message;
    }
    if (!despite_failure) failure_.throw_if_raised();
    if (const PeerState state = roster_.state_of(peer); state != PeerState::kPresent) {
      fail(TUTTI_ERROR_PEER_LOST, "rank {} {} while rank {} waited for it; every rank must make the same calls", peer,
           state == PeerState::kLeft ? "left the communicator" : "died or was cut off", rank_);
    }
    if (deadline.passed()) return std::nullopt;
    // The tree may be in pieces, if ranks have left; a connection shows at first hand whether the peer is there.
    if (peer != rank_ && topic < Topic::kCount) roster_.connect(peer);
    changed_.wait_for(lock, deadline.nap());
  }
}

void Switchboard::post(std::function<void()> task) {
  const Lock lock{mutex_};
  if (handlers_stopped_) return;
  callbacks_.jobs.push_back({.task = std::move(task)});
  hub_.wake();
}

void Switchboard::on_tick(std::function<void()> task) {
  // Shared, so that each tick runs the task itself and not a copy.
  auto shared = std::make_shared<std::function<void()>>(std::move(task));
  const Lock lock{mutex_};
  if (!handlers_stopped_) callbacks_.ticks.emplace_back([shared] { (*shared)(); });
}

void Switchboard::on_report(std::function<std::string()> report) {
  const Lock lock{mutex_};
  if (!handlers_stopped_) std::swap(callbacks_.report, report);
}

void Switchboard::stop_handlers() {
  Callbacks dropped;  // Destroyed after the lock, since what they hold may call the mesh.
  Lock lock{mutex_};
  handlers_stopped_ = true;
  std::swap(dropped, callbacks_);
  unhandled_.clear();
  if (std::this_thread::get_id() != thread_.get_id()) changed_.wait(lock, [&] { return !job_running_; });
}

void Switchboard::serve() {
  Lock lock{mutex_};
  turn(lock, 0);
  while (!leaving_) {
    const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(next_tick_ - Clock::now()).count();
    turn(lock, callbacks_.jobs.empty() ? static_cast<int>(std::max<std::int64_t>(until_tick, 0)) : 0);
  }
  leave(lock);
  has_left_ = true;
  changed_.notify_all();
}

void Switchboard::leave(Lock& lock) {
  for (const Deadline limit{kLeaveStepMs}; !roster_.news_is_out() && !limit.passed();) turn(lock, 10);
  try {
    roster_.say_goodbye(exiting_);
  } catch (...) {
    log(TUTTI_LOG_WARN, rank_, "cannot say goodbye: {}", current_error().what());
  }
  // Closing a socket with unread input throws its unsent output away.
  for (const Deadline limit{kLeaveStepMs}; !hub_.delivered() && !limit.passed();) turn(lock, 1);
}

void Switchboard::turn(Lock& lock, int nap_ms) {
  lock.unlock();
  hub_.wait(nap_ms);
  lock.lock();
  bool stumbled = false;
  try {
    hub_.poll();
    while (auto event = hub_.next_event()) take(std::move(*event));
    if (Clock::now() >= next_tick_) {
      next_tick_ = Clock::now() + kTickPeriod;
      roster_.tick();
      for (const auto& tick : callbacks_.ticks) callbacks_.jobs.push_back({.task = tick});
    }
  } catch (...) {
    stumbled = true;
    if (!unraised_) unraised_ = current_error();
  }
  if (!unraised_) unraised_ = roster_.take_failure();
  if (const auto error = std::exchange(unraised_, std::nullopt)) {
    lock.unlock();
    failure_.raise(*error);
    if (stumbled) std::this_thread::sleep_for(kTickPeriod / 5);  // A listener that cannot accept stays ready.
    lock.lock();
  }
  changed_.notify_all();
  run_jobs(lock);
}

void Switchboard::run_jobs(Lock& lock) {
  for (std::size_t budget = callbacks_.jobs.size(); budget > 0 && !callbacks_.jobs.empty(); --budget) {
    std::optional<std::int32_t> sender;
    {
      Job job = std::move(callbacks_.jobs.front());
      callbacks_.jobs.pop_front();
      const auto handler = job.task ? nullptr : callbacks_.handlers.at(static_cast<std::size_t>(job.topic));
      if (handler) sender = job.message.from;
      job_running_ = true;
      lock.unlock();
      try {
        handler ? (*handler)(std::move(job.message)) : job.task();
      } catch (...) {
        failure_.raise(current_error());
      }
    }
    lock.lock();
    job_running_ = false;
    if (handlers_stopped_) {
      changed_.notify_all();
    } else if (sender && --unhandled_.at(*sender) == 0) {
      unhandled_.erase(*sender);
    }
  }
}

void Switchboard::take(Hub::Event event) {
  if (event.connection == meeting_) {
    take_from_meeting(std::move(event));
  } else if (event.frame && event.frame->kind == FrameKind::kAsk) {
    answer_question(event.connection);
  } else if (const auto from = roster_.take(event); from && event.frame && event.frame->topic < kAllTopics) {
    deliver(static_cast<Topic>(event.frame->topic),
            {*from, std::move(event.frame->body), std::move(event.frame->file)});
  }
}

void Switchboard::take_from_meeting(Hub::Event event) {
  if (!event.frame) {
    // A rank that has the cards can do without it, and its process may end as soon as all ranks have them.
    if (roster_.has_cards() || unraised_) return;
    unraised_.emplace(TUTTI_ERROR_PEER_LOST,
                      fmt::format("{}, which holds the meeting point, died or was cut off before all ranks had joined; "
                                  "see its output",
                                  meeting_host_ ? fmt::format("rank {}", *meeting_host_) : "the id's creator"));
  } else if (event.frame->kind == FrameKind::kCards) {
    deliver(kCardsTopic, {0, std::move(event.frame->body)});
  } else if (event.frame->kind == FrameKind::kHost) {
    meeting_host_ = Reader{event.frame->body}.get<std::int32_t>();
  } else if (event.frame->kind == FrameKind::kFailure && !unraised_) {
    unraised_ = decode_error(event.frame->body);
  }
}

void Switchboard::answer_question(ConnectionId connection) {
  const auto answer = [this, connection](std::string_view text) {
    hub_.send(connection, {.kind = FrameKind::kReport, .body = Writer{}.put_text(text).take()});
  };
  if (!callbacks_.report) return answer(handlers_stopped_ ? "is leaving" : "is creating the communicator");
  callbacks_.jobs.push_back({.task = [this, answer, report = callbacks_.report] {
    const std::string text = report();
    const Lock lock{mutex_};
    answer(text);
  }});
}

}  // namespace tutti::transport
