#include "core/membership.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/log.hpp"
#include "transport/control/join.hpp"
#include "transport/control/supervisor.hpp"

namespace tutti::core {

namespace {

/// How long a split goes on after its parent was aborted. A rank that is through with the split may well abort the
/// parent; but the abort may also have thrown a member out, for whom the others would wait.
constexpr std::int64_t kSplitGraceMs = 5000;

/// Who hears of an error that stops a rank before it knows its place.
enum class EarlyErrors : std::uint8_t {
  kAlwaysTold,       ///< There is no parent, so even a bad setting would leave the others waiting.
  kToldIfNoRefusal,  ///< The parent may have failed already, and carries no news then.
  kLeftToParent      ///< They fail the parent, which the others watch.
};

/// `find_entry` takes the new communicator's settings, and gives an Entry or nothing.
template <typename FindEntry>
OwnedComm join(const tutti_comm_config_t& config, const CommResources* parent, EarlyErrors early,
               const FindEntry& find_entry) {
  const bool in_background = (config.flags & TUTTI_NONBLOCKING) != 0;
  bool has_searched = false;
  std::optional<Entry> entry;
  OwnedComm comm;
  try {
    CommResources resources = CommResources::of(config, parent);
    has_searched = true;
    entry = find_entry(resources.settings);
    if (!entry) return nullptr;
    comm = std::make_unique<tutti_comm_t>(*entry, std::move(resources));
    comm->start(in_background);
  } catch (...) {
    // The others have not heard of this, and must not wait for this rank until their timeout.
    const Error error = current_error();
    const bool searches = early == EarlyErrors::kAlwaysTold ||
                          (early == EarlyErrors::kToldIfNoRefusal && !has_searched && !is_refusal(error.status()));
    try {
      const Settings settings =
          parent != nullptr ? parent->settings : Settings::load_the_good({config.settings, config.setting_count});
      if (!entry && searches) entry = find_entry(settings);
      if (entry) transport::report_failed_join(entry->ticket, settings, error);
    } catch (...) {  // NOLINT(bugprone-empty-catch): this rank cannot find the others.
    }
    throw;
  }
  if (!in_background) comm->await_creation();
  return comm;
}

}  // namespace

OwnedComm create_comm(const tutti_comm_config_t& config, const std::optional<transport::Ticket>& ticket) {
  return join(config, nullptr, EarlyErrors::kAlwaysTold, [&](const Settings& settings) {
    if (!ticket && settings.newcomer) return Entry{.from_lobby = true};
    return Entry{ticket ? *ticket : transport::ticket_from_environment(settings)};
  });
}

void renounce_ranks(transport::ControlPlane& control, const std::vector<std::int32_t>& ranks) noexcept try {
  constexpr std::int64_t kRenounceMs = 1000;
  for (const Deadline deadline{kRenounceMs}; !control.renounce(ranks) && !deadline.passed();)
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
} catch (...) {
  log(TUTTI_LOG_WARN, control.rank(), "cannot renounce the other ranks: {}", current_error().what());
}

OwnedComm Membership::split(const tutti_comm_config_t& config, std::int32_t color, std::int32_t key) {
  return join(config, &parent_.resources(), EarlyErrors::kLeftToParent,
              [&](const Settings& settings) { return entry_by_split(color, key, settings); });
}

OwnedComm Membership::shrink(const tutti_comm_config_t& config, std::span<const std::int32_t> lost) {
  return supervised([&](LeftBehind& left_behind) {
    OwnedComm child = join(config, &parent_.resources(), EarlyErrors::kToldIfNoRefusal,
                           [&](const Settings& settings) { return entry_by_shrink(lost, settings, left_behind); });
    if (left_behind) return child;
    // The program may have heard of a death before the parent did.
    std::vector<std::int32_t> dead{lost.begin(), lost.end()};
    std::erase_if(dead, [&](std::int32_t rank) { return control_.state_of(rank) != transport::PeerState::kLost; });
    if (!dead.empty()) left_behind = std::move(dead);
    return child;
  });
}

OwnedComm Membership::grow(const tutti_comm_config_t& config, const std::optional<tutti_id_t>& id, std::int32_t count) {
  return growth_.grow(id, count, [&](const Growth::FindEntry& find_entry) {
    return join(config, &parent_.resources(), EarlyErrors::kLeftToParent, find_entry);
  });
}

OwnedComm Membership::recover(const tutti_comm_config_t& config) {
  return supervised([&](LeftBehind& left_behind) {
    const std::shared_ptr<const void> attempt = std::make_shared<char>();
    OwnedComm child = recovery_.run(config, [this, attempt = std::weak_ptr{attempt}](const Settings& settings) {
      return open_child_rendezvous(settings, attempt);
    });
    left_behind = recovery_.lost_ranks();
    return child;
  });
}

OwnedComm Membership::supervised(const std::function<OwnedComm(LeftBehind&)>& make_child) const {
  using transport::SupervisorEvent;
  const auto tell = [&](SupervisorEvent event, const std::vector<std::int32_t>& ranks) {
    transport::tell_supervisor(parent_.resources().settings, event, control_.identity(), ranks);
  };
  tell(SupervisorEvent::kRecovering, {});
  try {
    LeftBehind left_behind;
    OwnedComm child = make_child(left_behind);
    tell(left_behind ? SupervisorEvent::kRecovered : SupervisorEvent::kReturned,
         left_behind.value_or(std::vector<std::int32_t>{}));
    return child;
  } catch (...) {
    tell(SupervisorEvent::kReturned, {});
    throw;
  }
}

void Membership::start() {
  shrinker_.start();
  recovery_.start();
  growth_.start();
  control_.on_tick([this] {
    const std::lock_guard lock{mutex_};
    std::erase_if(joining_, [](const Joining& child) { return child.obstacle.expired(); });
    for (Joining& child : joining_) {
      const std::shared_ptr<Failure> obstacle = child.obstacle.lock();
      if (const std::optional<Error> error = obstacle_to(child); error && obstacle != nullptr) obstacle->raise(*error);
    }
  });
}

Entry Membership::entry_among(const std::vector<std::int32_t>& members, bool of_split) {
  const auto place = static_cast<std::int32_t>(std::ranges::find(members, control_.rank()) - members.begin());
  Entry entry{.ticket = {.rank = place, .size = static_cast<std::int32_t>(members.size())},
              .parent_failure = of_split ? failure_ : nullptr,
              .obstacle = std::make_shared<Failure>(),
              .parent_ranks = members,
              .attempt = std::make_shared<char>()};
  entry.descent = parent_.descent(of_split ? "split" : "shrink");
  const std::lock_guard lock{mutex_};
  joining_.push_back({entry.obstacle, members, of_split});
  return entry;
}

std::optional<Error> Membership::obstacle_to(Joining& child) const {
  if (!failure_->raised()) return std::nullopt;
  for (const std::int32_t member : child.members) {
    const bool is_lost = control_.state_of(member) == transport::PeerState::kLost;
    if (!is_lost && !control_.is_silent(member)) continue;
    return Error{TUTTI_ERROR_PEER_LOST,
                 fmt::format("rank {} of the parent {}, so it cannot join; recover the parent, or shrink it without "
                             "that rank",
                             member, is_lost ? "is gone" : "does not answer")};
  }
  if (!child.of_split) return std::nullopt;
  if (!child.grace) child.grace.emplace(kSplitGraceMs);
  return child.grace->passed() ? std::optional{failure_->error()} : std::nullopt;
}

/// The members are known to reach this rank where they do now. The machine's best-looking interface may lead nowhere.
tutti_id_t Membership::open_child_rendezvous(const Settings& settings, std::weak_ptr<const void> attempt) const {
  const bool same_network = control_.size() > 1 && settings.interface == parent_.resources().settings.interface;
  return transport::open_rendezvous(settings, same_network ? std::optional{control_.address()} : std::nullopt,
                                    std::move(attempt));
}

tutti_id_t Membership::receive_child_id(std::int32_t leader, const Deadline& deadline) {
  transport::Message message;
  try {
    message = control_.receive(leader, transport::Topic::kMembership, deadline);
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_ABORTED) throw;
    try {
      message = control_.receive(leader, transport::Topic::kMembership, Deadline{kSplitGraceMs}, true);
    } catch (const Error&) {
      throw failure_->error();
    }
  }
  return Reader{message.body}.get<tutti_id_t>();
}

std::optional<Entry> Membership::entry_by_split(std::int32_t color, std::int32_t key, const Settings& settings) {
  const exec::Monitor::ControlCall call{parent_.executor().monitor(), "split"};
  const std::vector<Bytes> colors = control_.all_gather(Writer{}.put(color).put(key).take(), call.label());
  if (color == TUTTI_NO_COLOR) return std::nullopt;
  std::vector<std::pair<std::int32_t, std::int32_t>> keyed;
  for (std::int32_t rank = 0; rank < control_.size(); ++rank) {
    Reader reader{colors[rank]};
    if (reader.get<std::int32_t>() == color) keyed.emplace_back(reader.get<std::int32_t>(), rank);
  }
  std::sort(keyed.begin(), keyed.end());
  std::vector<std::int32_t> members;
  members.reserve(keyed.size());
  for (const auto& entry : keyed) members.push_back(entry.second);

  Entry entry = entry_among(members, true);
  if (entry.ticket.rank != 0) {
    entry.ticket.id = receive_child_id(members.front(), Deadline{settings.timeout_ms});
    return entry;
  }
  entry.ticket.id = open_child_rendezvous(settings, entry.attempt);
  try {
    for (const std::int32_t member : std::span{members}.subspan(1))
      control_.send(member, transport::Topic::kMembership, Writer{}.put(entry.ticket.id).take());
  } catch (...) {
    transport::report_failed_join(entry.ticket, settings, current_error());  // For members that have the id.
    throw;
  }
  return entry;
}

Entry Membership::entry_by_shrink(std::span<const std::int32_t> lost, const Settings& settings,
                                  LeftBehind& left_behind) {
  std::vector<bool> is_lost(static_cast<std::size_t>(control_.size()));
  for (const std::int32_t rank : lost) {
    if (rank < 0 || rank >= control_.size() || rank == control_.rank()) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "`lost` names rank {}; name only other ranks from 0 to {}, and call it on the survivors", rank,
           control_.size() - 1);
    }
    is_lost[rank] = true;
  }
  Shrinker::Ranks sorted;
  Shrinker::Ranks survivors;
  for (std::int32_t rank = 0; rank < control_.size(); ++rank) (is_lost[rank] ? sorted : survivors).push_back(rank);
  Entry entry = entry_among(survivors, false);
  entry.ticket.id = shrinker_.agree(sorted, survivors, Deadline{settings.timeout_ms},
                                    [&] { return open_child_rendezvous(settings, entry.attempt); });
  // Not later: a survivor that has its child may abort a healthy parent.
  if (failure_->raised()) {
    renounce_ranks(control_, sorted);
    left_behind = std::move(sorted);
  }
  return entry;
}

std::vector<std::int32_t> Membership::lost_ranks() const {
  if (std::optional<std::vector<std::int32_t>> agreed = recovery_.lost_ranks()) return std::move(*agreed);
  // A peer that finds a link dead may report that before the dead rank's own connections are seen to close. And a
  // stopped rank shows only by not answering, after which those that it hid from the others are asked.
  constexpr std::int64_t kNewsMilliseconds = transport::kSilenceAfterTimeoutMs + transport::kNewsMs;
  const tutti_status_t status = failure_->status();
  std::vector<std::int32_t> lost = control_.missing_ranks();
  for (Deadline quiet{kNewsMilliseconds};
       (status == TUTTI_ERROR_TIMEOUT || (status == TUTTI_ERROR_PEER_LOST && lost.empty())) && !quiet.passed();) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    const std::vector<std::int32_t> before = std::exchange(lost, control_.missing_ranks());
    if (lost != before) quiet = Deadline{kNewsMilliseconds};
  }
  // A machine that drops off the network takes all of its ranks along, but at first only one is missed.
  // The deadline is for a control thread that has stopped counting.
  const std::int64_t longest_ms = 2 * (parent_.resources().settings.silence_limit_ms() + transport::kNewsMs);
  for (Deadline quiet{longest_ms}; control_.may_miss_more() && !quiet.passed();) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    if (const auto before = std::exchange(lost, control_.missing_ranks()); lost != before) quiet = Deadline{longest_ms};
  }
  return control_.missing_ranks();
}

}  // namespace tutti::core
