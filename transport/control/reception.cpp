#include "transport/control/reception.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kLargestMeetingFrame = 32768;
constexpr int kBusyNapMs = 20;
constexpr int kIdleNapMs = 200;

struct SharedReception {
  std::unique_ptr<Reception> reception;
  std::thread thread;
  int holders = 0;
};

struct ReceptionTable {
  std::mutex mutex;
  std::map<std::string, SharedReception> by_key;
};

/// A name may lead other machines to any address of this one, and so may an address that is not its own, such as a
/// Kubernetes Service's.
std::unique_ptr<Reception> open_launcher_reception(const Invitation& invitation, const Settings& settings) {
  Address address = invitation.address;
  std::string advice;
  if (!invitation.host_name.empty()) {
    address = invitation.is_public ? Address{} : kLoopbackAddress;
    advice = fmt::format("; {} must lead every rank to the machine of rank 0", invitation.place());
  } else if (!is_own_address(address)) {
    address = {};
    advice =
        fmt::format("; {} is not an address of rank 0's machine, so it must be forwarded there", invitation.place());
    log(TUTTI_LOG_WARN, 0, "listening at all addresses{}", advice);
  }
  std::vector<FileDescriptor> listeners(1);
  for (int tried = 0; !listeners[0]; ++tried) {
    address.port = static_cast<std::uint16_t>(invitation.address.port + tried);
    listeners[0] = tried + 1 < invitation.ports ? listen_if_free(address) : listen_at(address);
  }
  if (address.port != invitation.address.port) {
    log(TUTTI_LOG_INFO, 0, "port {} is taken, so the meeting point has port {}", invitation.address.port, address.port);
  }
  return std::make_unique<Reception>(std::move(listeners), invitation, settings, std::move(advice));
}

/// Any interface may lead nowhere, so an id names as many as it can hold, and each rank finds out for itself.
std::vector<Address> addresses_for_id(const Settings& settings) {
  Invitation all;
  for (const Interface& interface : sort_interfaces(list_interfaces(), settings.interface)) {
    if (all.address.family == AF_UNSPEC) {
      all.address = interface.address;
    } else if (!all.address.is_loopback() && !interface.address.is_loopback()) {
      all.alternatives.push_back(interface.address);
    }
  }
  std::vector<Address> addresses = Invitation::decode(all.encode()).alternatives;
  addresses.insert(addresses.begin(), all.address);
  return addresses;
}

}  // namespace

Reception::Reception(std::vector<FileDescriptor> listeners, const Invitation& invitation, const Settings& settings,
                     std::string advice)
    : hub_{partition_patience_ms(settings.timeout_ms), kLargestMeetingFrame},
      invitation_{invitation},
      advice_{std::move(advice)},
      unused_until_{settings.timeout_ms < 0 ? -1 : std::max(settings.timeout_ms, Settings{}.timeout_ms)} {
  if (invitation.host_name.empty()) meanings_ = {invitation.address.at_port(0)};
  hub_.set_refusal(Writer{}.put(invitation.job).take());
  for (FileDescriptor& listener : listeners) hub_.listen(std::move(listener), invitation.secret);
}

void Reception::serve() noexcept {
  std::unique_lock lock{mutex_};
  while (!finished()) {
    const int nap_ms = meetings_.empty() ? kIdleNapMs : kBusyNapMs;
    lock.unlock();
    hub_.wait(nap_ms);
    lock.lock();
    try {
      turn();
    } catch (...) {
      fail_meetings();
      // A listener that cannot accept stays ready, so pause rather than spin.
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds{kBusyNapMs});
      lock.lock();
    }
    meetings_.remove_if([](const Meeting& meeting) { return meeting.over(); });
  }
}

void Reception::turn() {
  hub_.poll();
  while (const auto event = hub_.next_event()) {
    try {
      take(*event);
    } catch (...) {
      hub_.close(event->connection);  // No answer will come, so the rank must call again.
      throw;
    }
  }
  for (Meeting& meeting : meetings_) meeting.check_time();
}

void Reception::fail_meetings() noexcept {
  // A hello of theirs may have been lost. They call again, and hear of the failure.
  for (const auto& [connection, rank] : welcomed_) hub_.close(connection);
  welcomed_.clear();
  try {
    const Error cause = current_error();
    const Error error = invitation_.from_launcher
                            ? blame_rank(0, cause)
                            : Error{cause.status(), fmt::format("the id's creator: {}", cause.what())};
    for (Meeting& meeting : meetings_) meeting.fail(error);
  } catch (...) {
    for (Meeting& meeting : meetings_) meeting.hang_up();
  }
}

bool Reception::finished() const {
  if (!invitation_.from_launcher) return meetings_.empty() || (meetings_.back().empty() && unused_until_.passed());
  return stop_by_ && (stop_by_->passed() || meetings_.empty() || !meetings_.back().has_news());
}

void Reception::stop() {
  const std::lock_guard lock{mutex_};
  try {
    turn();  // Rank 0's own failure may have only just been sent.
  } catch (...) {
    fail_meetings();
  }
  stop_by_.emplace(kFailureLingerMs);
  hub_.wake();
}

void Reception::begin_meeting() {
  const std::lock_guard lock{mutex_};
  if (meetings_.empty() || !meetings_.back().gathering()) meetings_.emplace_back(hub_, advice_);
}

void Reception::give_up(std::int32_t size, const Error& error) {
  const std::lock_guard lock{mutex_};
  if (!meetings_.empty()) meetings_.back().give_up(0, size, error);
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
  const auto welcomed = welcomed_.extract(event.connection);
  if (!event.frame) return;
  const Frame& frame = *event.frame;
  if (frame.kind == FrameKind::kAsk) {
    answer_question(event.connection);
  } else if (frame.kind == FrameKind::kKnock && frame.body.size() == sizeof(Knock)) {
    answer_knock(event.connection, Reader{frame.body}.get<Knock>());
  } else if (!welcomed || (frame.kind != FrameKind::kHello && frame.kind != FrameKind::kGiveUp)) {
    hub_.send(event.connection,
              failure_frame(
                  {TUTTI_ERROR_MISMATCH, "the meeting point speaks another protocol; run one release on all ranks"}));
  } else if (!lets_in(event.connection, welcomed.mapped())) {
    return;
  } else if (frame.kind == FrameKind::kHello) {
    meetings_.back().hello(event.connection, frame.body);
  } else {
    Reader reader{frame.body};
    const auto size = reader.get<std::int32_t>();
    meetings_.back().give_up(welcomed.mapped(), size, decode_error(reader.get_bytes()));
    hub_.close(event.connection);
  }
}

void Reception::answer_knock(ConnectionId connection, const Knock& knock) {
  std::optional<bool> meant = knock.job == invitation_.job;
  if (*meant && knock.place != mix_hash(0, invitation_.place())) meant = is_meant_by(knock.meaning);
  if (!meant) {
    hub_.close(connection);  // It calls again.
  } else if (!*meant) {
    hub_.send(connection, {.kind = FrameKind::kOtherJob});
  } else if (lets_in(connection, knock.rank)) {
    welcomed_.emplace(connection, knock.rank);
    hub_.send(connection, {.kind = FrameKind::kWelcome});
  }
}

std::optional<bool> Reception::is_meant_by(const Address& address) {
  if (address.family == AF_UNSPEC) return false;
  if (meanings_.empty()) {
    if (!lookup_.valid()) lookup_ = HostAndPort{invitation_.host_name}.resolve_in_background();
    if (lookup_.wait_for(std::chrono::milliseconds{0}) != std::future_status::ready) return std::nullopt;
    try {
      meanings_ = lookup_.get();
    } catch (const Error&) {
      return std::nullopt;
    }
  }
  // A name that means loopback here stands for the whole machine.
  return std::any_of(meanings_.begin(), meanings_.end(), [&](const Address& meaning) {
    return meaning == address || (meaning.is_loopback() && !address.is_loopback());
  });
}

bool Reception::lets_in(ConnectionId connection, std::int32_t rank) {
  if (!meetings_.empty() && (meetings_.back().gathering() || meetings_.back().owes_news(rank))) return true;
  if (invitation_.from_launcher) {
    hub_.close(connection);  // A rank that is early for the next meeting tries again.
  } else {
    hub_.send(connection, failure_frame({TUTTI_ERROR_MISMATCH,
                                         "this id's meeting is over, or two callers claim one rank; an id "
                                         "serves once, so create one for each communicator"}));
  }
  return false;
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

MeetingHost::MeetingHost(const Invitation& invitation, const Settings& settings) {
  try {
    hold(invitation, settings);
  } catch (...) {
    announce_failure(invitation, settings, 0, current_error());
    throw;
  }
}

void MeetingHost::announce_failure(const Invitation& invitation, const Settings& settings, std::int32_t size,
                                   const Error& error) noexcept {
  try {
    MeetingHost host;
    host.hold(invitation, settings);
    host.reception_->give_up(size, error);
  } catch (...) {
    log(TUTTI_LOG_WARN, 0, "cannot tell the other ranks of the failure");
  }
}

void MeetingHost::hold(const Invitation& invitation, const Settings& settings) {
  key_ = fmt::format("{} {} {}", invitation.place(), invitation.secret.words[0], invitation.job);
  auto& table = process_wide<ReceptionTable>();
  const std::lock_guard lock{table.mutex};
  // The entry comes first, since nothing may fail once the thread runs.
  SharedReception& shared = table.by_key[key_];
  try {
    if (shared.holders == 0) shared.reception = open_launcher_reception(invitation, settings);
    shared.reception->begin_meeting();
    if (shared.holders == 0) {
      shared.thread = start_thread("tutti-meeting", [serving = shared.reception.get()] { serving->serve(); });
    }
  } catch (...) {
    if (shared.holders == 0) table.by_key.erase(key_);
    throw;
  }
  reception_ = shared.reception.get();
  ++shared.holders;
}

MeetingHost::~MeetingHost() {
  if (reception_ == nullptr) return;
  reception_->withdraw(this);
  auto& table = process_wide<ReceptionTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.by_key.find(key_);
  if (--found->second.holders > 0) return;
  reception_->stop();
  found->second.thread.join();
  table.by_key.erase(found);
}

tutti_id_t open_rendezvous(const Settings& settings, const std::optional<Address>& proven) {
  const std::vector<Address> addresses = proven ? std::vector{*proven} : addresses_for_id(settings);
  Invitation invitation{.secret = Secret::random()};
  std::vector<FileDescriptor> listeners;
  for (const Address& address : addresses) {
    const bool last_hope = listeners.empty() && &address == &addresses.back();
    FileDescriptor listener = (last_hope ? listen_at : listen_if_free)(address.at_port(invitation.address.port));
    if (!listener) continue;
    (listeners.empty() ? invitation.address : invitation.alternatives.emplace_back()) = local_address(listener);
    listeners.push_back(std::move(listener));
  }
  const tutti_id_t id = invitation.encode();
  auto reception = std::make_shared<Reception>(std::move(listeners), invitation, settings);
  reception->begin_meeting();
  log(TUTTI_LOG_INFO, -1, "meeting point at {} and {} other addresses", invitation.place(),
      invitation.alternatives.size());
  // An id has no destroy function, so the thread owns the meeting point.
  start_thread("tutti-meeting", [reception = std::move(reception)] { reception->serve(); }).detach();
  return id;
}

}  // namespace tutti::transport
