// Split and shrink: how the members of a new communicator find each other through the old one.
#include <algorithm>
#include <tuple>

#include "core/communicator.hpp"

namespace tutti::core {

/// The first member opens a meeting point and tells the others. `occasion` tells its message from one that an earlier,
/// failed attempt left behind.
transport::Ticket Communicator::gather_members(const std::vector<std::int32_t>& members, std::uint64_t occasion,
                                               const Settings& child_settings, bool despite_failure) {
  transport::Ticket ticket{
      .rank = static_cast<std::int32_t>(std::find(members.begin(), members.end(), rank_) - members.begin()),
      .size = static_cast<std::int32_t>(members.size())};
  if (ticket.rank == 0) {
    const bool same_network = size_ > 1 && child_settings.interface == equipment_.settings.interface;
    ticket.id =
        transport::open_meeting_point(child_settings, same_network ? std::optional{mesh_->address()} : std::nullopt);
    for (const std::int32_t member : std::span{members}.subspan(1)) {
      mesh_->send(member, transport::Topic::kOffspring, Writer{}.put(occasion).put(ticket.id).take());
    }
    return ticket;
  }
  for (const Deadline deadline{child_settings.timeout_ms};;) {
    const transport::Message message =
        mesh_->receive(members.front(), transport::Topic::kOffspring, deadline, despite_failure);
    Reader reader{message.body};
    if (reader.get<std::uint64_t>() != occasion) continue;
    ticket.id = reader.get<tutti_id_t>();
    return ticket;
  }
}

std::optional<transport::Ticket> Communicator::split(std::int32_t color, std::int32_t key,
                                                     const Settings& child_settings) {
  const std::vector<Bytes> wishes = mesh_->all_gather(Writer{}.put(color).put(key).take());
  ++split_count_;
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
  return gather_members(members, split_count_, child_settings, false);
}

transport::Ticket Communicator::shrink(std::span<const std::int32_t> lost, const Settings& child_settings) {
  std::vector<bool> is_lost(static_cast<std::size_t>(size_));
  for (const std::int32_t rank : lost) {
    if (rank < 0 || rank >= size_ || rank == rank_) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "`lost` names rank {}; name only other ranks from 0 to {}, and call it on the survivors", rank, size_ - 1);
    }
    is_lost[rank] = true;
  }
  std::vector<std::int32_t> members;
  std::uint64_t occasion = mix_hash(0, "shrink");
  for (std::int32_t rank = 0; rank < size_; ++rank) {
    if (is_lost[rank]) continue;
    members.push_back(rank);
    occasion = mix_hash(occasion, static_cast<std::uint64_t>(rank));
  }
  return gather_members(members, occasion, child_settings, true);
}

std::vector<std::int32_t> Communicator::lost_ranks() const {
  // A peer that finds a link dead may report that before the dead rank's own connections are seen to close.
  constexpr std::int64_t kNewsMilliseconds = 1000;
  const bool expects_one = failure_.raised() && failure_.error().status() == TUTTI_ERROR_PEER_LOST;
  for (const Deadline deadline{kNewsMilliseconds};; std::this_thread::sleep_for(std::chrono::milliseconds{1})) {
    std::vector<std::int32_t> lost;
    for (std::int32_t rank = 0; rank < size_; ++rank) {
      if (mesh_->state_of(rank) == transport::PeerState::kLost) lost.push_back(rank);
    }
    if (!lost.empty() || !expects_one || deadline.passed()) return lost;
  }
}

}  // namespace tutti::core
