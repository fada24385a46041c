#include "transport/control/reception.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "transport/control/mesh.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kLargestMeetingFrame = 32768;

struct SharedReception {
  std::unique_ptr<Reception> reception;
  std::thread thread;
  int holders = 0;
};

struct ReceptionTable {
  std::mutex mutex;
  std::map<std::string, SharedReception> by_key;
};

/// Never destroyed, since a process may exit with communicators alive.
ReceptionTable& reception_table() {
  static auto* const table = new ReceptionTable;
  return *table;
}

}  // namespace

Reception::Reception(FileDescriptor listener, const Invitation& invitation, const Settings& settings)
    : hub_{partition_patience_ms(settings.timeout_ms), kLargestMeetingFrame},
      from_launcher_{invitation.from_launcher},
      unused_until_{settings.timeout_ms < 0 ? -1 : std::max(settings.timeout_ms, Settings{}.timeout_ms)} {
  hub_.listen(std::move(listener), invitation.secret);
}

void Reception::serve() {
  std::unique_lock lock{mutex_};
  while (!finished()) {
    const int nap_ms = meetings_.empty() ? 1000 : 20;
    lock.unlock();
    hub_.wait(nap_ms);
    lock.lock();
    try {
      hub_.poll();
      while (const auto event = hub_.next_event()) take(*event);
    } catch (...) {
      for (Meeting& meeting : meetings_) meeting.fail(current_error());
      // A listener that cannot accept stays ready, so pause rather than spin.
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
      lock.lock();
    }
    for (Meeting& meeting : meetings_) meeting.check_time();
    meetings_.remove_if([](const Meeting& meeting) { return meeting.over(); });
  }
}

bool Reception::finished() const {
  if (!from_launcher_) return meetings_.empty() || (meetings_.back().empty() && unused_until_.passed());
  return stop_by_ && (stop_by_->passed() || meetings_.empty() || !meetings_.back().found_mismatch());
}

void Reception::stop() {
  const std::lock_guard lock{mutex_};
  stop_by_.emplace(1000);  // Late ranks learn of a mismatch, rather than look for rank 0 until their timeout.
  hub_.wake();
}

void Reception::begin_meeting() {
  const std::lock_guard lock{mutex_};
  if (meetings_.empty() || !meetings_.back().gathering()) meetings_.emplace_back(hub_);
}

void Reception::publish(const void* owner, Bytes directory) {
  const std::lock_guard lock{mutex_};
  directories_.emplace_back(owner, std::move(directory));
}

void Reception::withdraw(const void* owner) {
  const std::lock_guard lock{mutex_};
  directories_.remove_if([&](const auto& entry) { return entry.first == owner; });
}

void Reception::take(const Hub::Event& event) {
  for (Meeting& meeting : meetings_) {
    if (meeting.take(event)) return;
  }
  if (!event.frame) return;
  const Frame& frame = *event.frame;
  if (frame.kind == FrameKind::kAsk) {
    answer_question(event.connection);
  } else if (frame.kind == FrameKind::kHello && !meetings_.empty() &&
             (meetings_.back().gathering() || meetings_.back().owes_news(frame.body))) {
    meetings_.back().hello(event.connection, frame.body);
  } else if (frame.kind == FrameKind::kHello && !from_launcher_) {
    hub_.send(event.connection, failure_frame({TUTTI_ERROR_MISMATCH,
                                               "this id's meeting is over, or two callers claim one rank; an id "
                                               "serves once, so create one for each communicator"}));
  } else {
    hub_.close(event.connection);  // A rank that is early for the next meeting tries again.
  }
}

void Reception::answer_question(ConnectionId connection) {
  if (!meetings_.empty() && (meetings_.back().gathering() || directories_.empty())) {
    hub_.send(connection, {.kind = FrameKind::kAttendance, .body = meetings_.back().attendance()});
  } else if (!directories_.empty()) {
    hub_.send(connection, {.kind = FrameKind::kDirectory, .body = directories_.back().second});
  } else {
    hub_.close(connection);
  }
}

MeetingHost::MeetingHost(const Invitation& invitation, const Settings& settings)
    : key_{fmt::format("{} {} {}", ::getpid(), invitation.address.text(), invitation.secret.words[0])} {
  ReceptionTable& table = reception_table();
  const std::lock_guard lock{table.mutex};
  auto found = table.by_key.find(key_);
  if (found == table.by_key.end()) {
    Address address = invitation.address;
    if (invitation.any_address) address.host = {};
    auto reception = std::make_unique<Reception>(listen_at(address), invitation, settings);
    reception->begin_meeting();
    std::thread thread = start_thread("tutti-meeting", [serving = reception.get()] { serving->serve(); });
    found = table.by_key.emplace(key_, SharedReception{std::move(reception), std::move(thread)}).first;
  }
  reception_ = found->second.reception.get();
  reception_->begin_meeting();
  ++found->second.holders;
}

MeetingHost::~MeetingHost() {
  reception_->withdraw(this);
  ReceptionTable& table = reception_table();
  const std::lock_guard lock{table.mutex};
  const auto found = table.by_key.find(key_);
  if (--found->second.holders > 0) return;
  reception_->stop();
  found->second.thread.join();
  table.by_key.erase(found);
}

tutti_id_t open_meeting_point(const Settings& settings, const std::optional<Address>& proven) {
  FileDescriptor listener =
      listen_at(proven ? *proven : choose_interface(list_interfaces(), settings.interface).address);
  const Invitation invitation{local_address(listener), Secret::random()};
  auto reception = std::make_shared<Reception>(std::move(listener), invitation, settings);
  reception->begin_meeting();
  log(TUTTI_LOG_INFO, -1, "meeting point at {}", invitation.address.text());
  // An id has no destroy function, so the thread owns the meeting point.
  start_thread("tutti-meeting", [reception = std::move(reception)] { reception->serve(); }).detach();
  return invitation.encode();
}

}  // namespace tutti::transport
