#include "bindings/nccl/growth.hpp"

#include <bit>
#include <chrono>
#include <thread>

namespace tutti::nccl {
namespace {

tutti_id_t agree_on_id(Comm& parent, const ncclUniqueId& own) {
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
  for (std::size_t i = 0; i < sizeof id; ++i) {
    id.bytes[i] = both.at(i);
    if ((both.at(i) ^ both.at(sizeof id + i)) != UINT8_MAX) {
      refuse(ncclInvalidArgument, "the ranks gave ncclCommGrow no id, or different ones; let one rank pass the id");
    }
  }
  return id;
}

}  // namespace

OwnedComm grow(Comm& parent, const ncclUniqueId& own_id, int size, tutti_comm_config_t config) {
  const tutti_id_t id = agree_on_id(parent, own_id);
  config.flags = TUTTI_NONBLOCKING;
  config.home = parent.home.kind;
  config.device = parent.home.device;
  tutti_comm_t* raw = nullptr;
  check(tutti_comm_create(&id, parent.rank, size, &config, &raw));
  OwnedComm grown{raw};
  while (tutti_comm_status(raw, nullptr, 0) == TUTTI_IN_PROGRESS) {
    // Aborting the parent is the caller's only way to end the wait for a new rank.
    if (parent.state == Comm::State::kRevoked || parent.state == Comm::State::kAborted) tutti_comm_abort(raw);
    std::this_thread::sleep_for(std::chrono::microseconds{500});
  }
  check(tutti_comm_status(raw, nullptr, 0));
  return grown;
}

}  // namespace tutti::nccl
