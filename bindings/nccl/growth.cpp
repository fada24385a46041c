#include "bindings/nccl/growth.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <thread>

namespace tutti::nccl {
namespace {

/// Nothing if no rank has one.
std::optional<tutti_id_t> agree_on_id(Comm& parent, const ncclUniqueId& own) {
  // The largest byte and the largest complement agree only if all who gave an id gave the same one.
  const bool given = own.bytes != ncclUniqueId{}.bytes;
  auto id = std::bit_cast<tutti_id_t>(own);
  std::array<std::uint8_t, 2 * sizeof id> both{};
  for (std::size_t i = 0; given && i < sizeof id; ++i) {
    both.at(i) = id.bytes[i];
    both.at(sizeof id + i) = ~id.bytes[i];
  }
  parent.check(
      tutti_all_reduce(parent.raw(), both.data(), both.data(), both.size(), TUTTI_U8, TUTTI_MAX, nullptr, nullptr));
  if (std::ranges::max(both) == 0) return std::nullopt;
  for (std::size_t i = 0; i < sizeof id; ++i) {
    id.bytes[i] = both.at(i);
    if ((both.at(i) ^ both.at(sizeof id + i)) != UINT8_MAX)
      refuse(ncclInvalidArgument, "the ranks gave ncclCommGrow different ids; let one rank pass the id");
  }
  return id;
}

}  // namespace

OwnedComm grow(Comm& parent, const ncclUniqueId& given_id, int size, const tutti_comm_config_t& config) {
  const ncclUniqueId made_id = std::exchange(parent.growth_id, {});
  tutti_comm_t* raw = nullptr;
  std::optional<tutti_id_t> id;
  try {
    id = agree_on_id(parent, given_id);
    if (!id) id = agree_on_id(parent, made_id);
    if (!id) refuse(ncclInvalidArgument, "the ranks gave ncclCommGrow no id; let one pass that of ncclCommGetUniqueId");
    // A growth that fails takes its communicator with it, but NCCL's leaves the parent usable. So a copy grows.
    parent.check(tutti_comm_split(parent.raw(), 0, 0, &config, &raw));
  } catch (...) {
    // On a failed communicator this only tells the new ranks why nobody comes.
    const auto own = std::bit_cast<tutti_id_t>(given_id.bytes != ncclUniqueId{}.bytes ? given_id : made_id);
    if (tutti_comm_status(parent.raw(), nullptr, 0) != TUTTI_OK)
      tutti_comm_grow(parent.raw(), &own, size - parent.size, nullptr, &raw);
    throw;
  }
  const OwnedComm copy{raw};
  // Aborting the parent is the caller's only way to end the wait for a new rank.
  const std::jthread watcher{[&](const std::stop_token& stop) {
    while (!stop.stop_requested() && parent.state != Comm::State::kRevoked && parent.state != Comm::State::kAborted)
      std::this_thread::sleep_for(std::chrono::microseconds{500});
    if (!stop.stop_requested()) tutti_comm_abort(copy.get());
  }};
  check(tutti_comm_grow(copy.get(), &*id, size - parent.size, nullptr, &raw));
  return OwnedComm{raw};
}

}  // namespace tutti::nccl
