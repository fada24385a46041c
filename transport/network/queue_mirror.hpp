/// @file
/// A link between machines is two sets of queues, one at each end, which the proxies keep alike. Messages go from the
/// writer's to the same slot of the reader's, and the reader's credit goes back. So the writer sees the reader's real
/// room: whatever it writes can be delivered at once, and no link waits behind another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "device/kit/abi/queue.hpp"
#include "transport/network/backend.hpp"

namespace tutti::transport {

/// One lane's message or credit, on the network. Which of them follows from the end that it is for.
struct LaneUpdate {
  static constexpr std::uint32_t kNoLane = ~0U;  ///< Of an update that carries only its acknowledgement.

  std::uint64_t key = 0;  ///< The recipient's own random word, which shuts out other senders.
  std::uint32_t end = 0;  ///< As the recipient numbers them.
  std::uint32_t lane = 0;
  std::uint64_t count = 0;  ///< Messages before this one, or those that the reader has finished with.
  std::uint64_t header_value = 0;
  std::uint64_t header_flag = 0;
  std::uint64_t ack = 0;  ///< Bytes from the recipient, on all links, that have arrived at the sender.
};

/// Whether a link's slots can hold a payload that is too long for an eager message.
[[nodiscard]] inline bool has_bulk_messages(const kit::QueueShape& shape) {
  return shape.flagged == 0 && shape.slot_bytes > kit::kSlotOverhead + kit::kLongestNearPayload;
}

/// The proxy's side of one end's queues. Not thread-safe.
class QueueMirror {
 public:
  /// `gpu_payloads` is empty unless long payloads lie there.
  QueueMirror(const NetworkBuffer& queues, const NetworkBuffer& gpu_payloads, const kit::QueueShape& shape,
              std::uint64_t counter_start);

  [[nodiscard]] std::uint32_t lanes() const { return shape_.lanes; }
  [[nodiscard]] bool flagged() const { return shape_.flagged != 0; }
  /// Bytes that travel with a message. Lines travel without their flags.
  [[nodiscard]] std::size_t network_bytes(const LaneUpdate& message) const;
  /// Whether the message travels as a bulk message. Up to that length, a copy into an eager message costs less.
  [[nodiscard]] bool is_bulk(const LaneUpdate& message) const {
    return !flagged() && network_bytes(message) > kit::kLongestNearPayload;
  }
  /// The message's room in host memory. Throws unless the lane has any.
  [[nodiscard]] std::span<std::byte> payload(const LaneUpdate& message) const;
  /// Where the queues keep a bulk message's payload: there, or on the GPU.
  [[nodiscard]] NetworkBuffer buffer(const LaneUpdate& message) const;
  /// Where the rank wants a bulk message's payload taken from or put instead, if anywhere.
  [[nodiscard]] UserBufferTransfer* transfer(const LaneUpdate& message) const;

  // At the writer's end.
  /// Fills in the next message of `update.lane`, if all of it has been written.
  [[nodiscard]] bool next_message(LaneUpdate& update) const;
  void pack(const LaneUpdate& message, std::byte* destination) const;
  void mark_sent(const LaneUpdate& message) { ++lanes_[message.lane].moved; }
  void take_credit(const LaneUpdate& credit);

  // At the reader's end.
  void unpack(const LaneUpdate& message, const std::byte* source) const;
  /// Shows the reader a message whose payload is in place.
  void publish(const LaneUpdate& message);
  /// Fills in the new credit of `update.lane`. Unless `all_credit`, it holds back credit that the writer can do
  /// without.
  [[nodiscard]] bool next_credit(LaneUpdate& update, bool all_credit);

 private:
  struct Counts {
    std::uint64_t moved = 0;
    std::uint64_t credited = 0;
  };

  [[nodiscard]] std::uint64_t* credit_word(std::uint32_t lane) const;
  [[nodiscard]] kit::Line* slot(const LaneUpdate& message) const;
  [[nodiscard]] std::span<kit::Line> lines(const LaneUpdate& message) const;
  [[nodiscard]] std::uint64_t number(const LaneUpdate& message) const { return counter_start_ + message.count + 1; }

  std::byte* queues_;
  MemoryRegistration registration_;
  NetworkBuffer gpu_payloads_;
  kit::QueueShape shape_;
  std::uint64_t counter_start_;
  std::vector<Counts> lanes_;
};

}  // namespace tutti::transport
