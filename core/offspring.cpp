// Split and shrink: how the members of a new communicator find each other through the old one.
#include <algorithm>
#include <tuple>

#include "core/communicator.hpp"
#include "transport/control/join.hpp"

namespace tutti::core {

namespace {

transport::Ticket ticket_among(const std::vector<std::int32_t>& members, std::int32_t rank) {
  return {.rank = static_cast<std::int32_t>(std::find(members.begin(), members.end(), rank) - members.begin()),
          .size = static_cast<std::int32_t>(members.size())};
}

}  // namespace

/// The members are known to reach this rank where they do now. The machine's best-looking interface may lead nowhere.
tutti_id_t Communicator::open_child_meeting_point(const Settings& child_settings) const {
  const bool same_network = size_ > 1 && child_settings.interface == equipment_.settings.interface;
  return transport::open_rendezvous(child_settings, same_network ? std::optional{control_->address()} : std::nullopt);
}

tutti_id_t Communicator::receive_child_id(std::int32_t leader, const Deadline& deadline) {
  transport::Message message;
  try {
    message = control_->receive(leader, transport::Topic::kMembership, deadline);
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_ABORTED) throw;
    try {
      message = control_->receive(leader, transport::Topic::kMembership, Deadline{kSplitGraceMs}, true);
    } catch (const Error&) {
      throw failure_->error();
    }
  }
  return Reader{message.body}.get<tutti_id_t>();
}

std::optional<Entry> Communicator::split(std::int32_t color, std::int32_t key, const Settings& child_settings) {
  const exec::Runner::ControlCall call{*runner_, "split"};
  const std::vector<Bytes> wishes = control_->all_gather(Writer{}.put(color).put(key).take(), call.label());
  if (color == TUTTI_NO_COLOR) return std::nullopt;
  std::vector<std::pair<std::int32_t, std::int32_t>> keyed;
  for (std::int32_t rank = 0; rank < size_; ++rank) {
    Reader reader{wishes[rank]};
    if (reader.get<std::int32_t>() == color) keyed.emplace_back(reader.get<std::int32_t>(), rank);
  }
  std::sort(keyed.begin(), keyed.end());
  std::vector<std::int32_t> members;
  members.reserve(keyed.size());
  for (const auto& entry : keyed) members.push_back(entry.second);

  Entry entry{ticket_among(members, rank_), failure_, join_watch_->watch(members, true)};
  if (entry.ticket.rank != 0) {
    entry.ticket.id = receive_child_id(members.front(), Deadline{child_settings.timeout_ms});
    return entry;
  }
  entry.ticket.id = open_child_meeting_point(child_settings);
  try {
    for (const std::int32_t member : std::span{members}.subspan(1))
      control_->send(member, transport::Topic::kMembership, Writer{}.put(entry.ticket.id).take());
  } catch (...) {
    transport::report_failed_join(entry.ticket, child_settings, current_error());  // Or the meeting point would stay.
    throw;
  }
  return entry;
}

Entry Communicator::shrink(std::span<const std::int32_t> lost, const Settings& child_settings) {
  std::vector<bool> is_lost(static_cast<std::size_t>(size_));
  for (const std::int32_t rank : lost) {
    if (rank < 0 || rank >= size_ || rank == rank_) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "`lost` names rank {}; name only other ranks from 0 to {}, and call it on the survivors", rank, size_ - 1);
    }
    is_lost[rank] = true;
  }
  Shrinker::Ranks sorted;
  Shrinker::Ranks survivors;
  for (std::int32_t rank = 0; rank < size_; ++rank) (is_lost[rank] ? sorted : survivors).push_back(rank);
  Entry entry{.ticket = ticket_among(survivors, rank_), .stranded = join_watch_->watch(survivors, false)};
  entry.ticket.id = shrinker_->meet(sorted, survivors, Deadline{child_settings.timeout_ms},
                                    [&] { return open_child_meeting_point(child_settings); });
  return entry;
}

std::vector<std::int32_t> Communicator::lost_ranks() const {
  // A peer that finds a link dead may report that before the dead rank's own connections are seen to close.
  constexpr std::int64_t kNewsMilliseconds = 1000;
  const bool expects_one = failure_->status() == TUTTI_ERROR_PEER_LOST;
  for (const Deadline deadline{kNewsMilliseconds};; std::this_thread::sleep_for(std::chrono::milliseconds{1})) {
    std::vector<std::int32_t> lost;
    for (std::int32_t rank = 0; rank < size_; ++rank) {
      if (control_->state_of(rank) == transport::PeerState::kLost) lost.push_back(rank);
    }
    if (!lost.empty() || !expects_one || deadline.passed()) return lost;
  }
}

}  // namespace tutti::core
