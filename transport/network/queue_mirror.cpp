#include "transport/network/queue_mirror.hpp"

#include <algorithm>
#include <atomic>

namespace tutti::transport {
namespace {

// Assumes that a GPU sees these stores to pinned memory in order, and that 8-byte ones are not torn over PCIe.
std::uint64_t acquire_word(std::uint64_t& word) { return std::atomic_ref{word}.load(std::memory_order_acquire); }
void release_word(std::uint64_t& word, std::uint64_t value) {
  std::atomic_ref{word}.store(value, std::memory_order_release);
}

}  // namespace

QueueMirror::QueueMirror(const NetworkBuffer& queues, const NetworkBuffer& gpu_payloads, const kit::QueueShape& shape,
                         std::uint64_t counter_start)
    : queues_{queues.bytes.data()},
      registration_{queues.registration},
      gpu_payloads_{gpu_payloads},
      shape_{shape},
      counter_start_{counter_start},
      lanes_(shape.lanes) {}

std::uint64_t* QueueMirror::credit_word(std::uint32_t lane) const {
  return &reinterpret_cast<kit::QueueControl*>(queues_ + (lane * shape_.lane_bytes()))->credit;
}

kit::Line* QueueMirror::slot(const LaneUpdate& message) const {
  const std::size_t offset = kit::kControlBytes + ((message.count & (shape_.depth - 1)) * shape_.slot_bytes);
  return reinterpret_cast<kit::Line*>(queues_ + (message.lane * shape_.lane_bytes()) + offset);
}

std::size_t QueueMirror::network_bytes(const LaneUpdate& message) const {
  const std::size_t bytes = kit::header_wire_bytes(message.header_value);
  return flagged() ? bytes / sizeof(kit::Line) * sizeof(kit::Line::value) : bytes;
}

std::span<std::byte> QueueMirror::payload(const LaneUpdate& message) const {
  const std::uint32_t bytes = kit::header_wire_bytes(message.header_value);
  if (message.lane >= shape_.lanes || message.count - lanes_[message.lane].credited >= shape_.depth ||
      kit::payload_offset(bytes) + bytes > shape_.slot_bytes) {
    fail(TUTTI_ERROR_INTERNAL, "message {} of {} bytes does not fit lane {} of a network link; please report this",
         message.count, bytes, message.lane);
  }
  return {reinterpret_cast<std::byte*>(slot(message)) + kit::payload_offset(bytes), bytes};
}

NetworkBuffer QueueMirror::buffer(const LaneUpdate& message) const {
  const std::span<std::byte> near = payload(message);
  if (gpu_payloads_.bytes.empty()) return {near, registration_};
  return {gpu_payloads_.bytes.subspan(near.data() - queues_, near.size()), gpu_payloads_.registration, true};
}

UserBufferTransfer* QueueMirror::transfer(const LaneUpdate& message) const {
  UserBufferTransfer& wanted = UserBufferTransfer::of_slot(reinterpret_cast<std::byte*>(slot(message)));
  const bool applies = wanted.number.load(std::memory_order_acquire) == number(message) &&
                       wanted.header_value.load(std::memory_order_relaxed) == message.header_value &&
                       wanted.header_flag.load(std::memory_order_relaxed) == message.header_flag;
  return applies ? &wanted : nullptr;
}

std::span<kit::Line> QueueMirror::lines(const LaneUpdate& message) const {
  const auto bytes = payload(message);
  return {reinterpret_cast<kit::Line*>(bytes.data()), bytes.size() / sizeof(kit::Line)};
}

bool QueueMirror::next_message(LaneUpdate& update) const {
  update.count = lanes_[update.lane].moved;
  kit::Line& header = *slot(update);
  update.header_flag = acquire_word(header.flag);
  if (!kit::header_is(update.header_flag, number(update))) return false;
  update.header_value = acquire_word(header.value);
  if (!flagged()) return true;
  const auto all = lines(update);
  // The last lines come last, so an unfinished message costs few loads.
  return std::all_of(all.rbegin(), all.rend(),
                     [&](kit::Line& line) { return acquire_word(line.flag) == number(update); });
}

void QueueMirror::pack(const LaneUpdate& message, std::byte* destination) const {
  if (flagged()) {
    for (const kit::Line& line : lines(message)) {
      std::memcpy(destination, &line.value, sizeof line.value);
      destination += sizeof line.value;
    }
  } else {
    const auto bytes = payload(message);
    std::copy(bytes.begin(), bytes.end(), destination);
  }
}

void QueueMirror::unpack(const LaneUpdate& message, const std::byte* source) const {
  if (flagged()) {
    // A GPU may be polling the lines before their header comes.
    for (kit::Line& line : lines(message)) {
      std::memcpy(&line.value, source, sizeof line.value);
      release_word(line.flag, number(message));
      source += sizeof line.value;
    }
  } else {
    const auto bytes = payload(message);
    std::copy_n(source, bytes.size(), bytes.begin());
  }
}

void QueueMirror::publish(const LaneUpdate& message) {
  kit::Line& header = *slot(message);
  release_word(header.value, message.header_value);
  release_word(header.flag, message.header_flag);
  ++lanes_[message.lane].moved;
}

void QueueMirror::take_credit(const LaneUpdate& credit) {
  Counts& counts = lanes_.at(credit.lane);
  if (credit.count <= counts.credited) return;  // Overtaken by a later one.
  counts.credited = credit.count;
  release_word(*credit_word(credit.lane), counter_start_ + credit.count);
}

bool QueueMirror::next_credit(LaneUpdate& update, bool all_credit) {
  Counts& counts = lanes_[update.lane];
  if (counts.moved == counts.credited) return false;
  const std::uint64_t word = acquire_word(*credit_word(update.lane));
  update.count = word == 0 ? 0 : word - counter_start_;
  if (update.count == counts.credited) return false;
  const bool writer_is_short = counts.moved - counts.credited >= shape_.depth;
  if (!all_credit && !writer_is_short && update.count - counts.credited < shape_.depth / 2) return false;
  counts.credited = update.count;
  return true;
}

}  // namespace tutti::transport
