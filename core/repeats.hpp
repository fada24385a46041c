#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "core/call.hpp"
#include "exec/program/memory_kind.hpp"

namespace tutti::core {

/// The tasks of a host rank's latest collectives, which a call that differs only in where its buffers lie can take as
/// they are. A short call would otherwise spend most of its instructions on making its task again.
class Repeats {
 public:
  /// Whether nothing but the arguments that are compared here shapes the call's task.
  [[nodiscard]] static bool suits(const CallArguments& call, const tutti_options_t& options) {
    return call.collective == call.pattern->name && call.dynamic == nullptr && call.purpose == nullptr &&
           (options.flags | options.param_count | options.operand_count | options.max_blocks) == 0 &&
           options.algorithm == nullptr && options.send_window == nullptr && options.recv_window == nullptr &&
           options.prescale == nullptr;
  }

  /// The call's task, or null. `driver` is null where all memory is the host's.
  [[nodiscard]] exec::Task* find(const CallArguments& call, const device::Driver* driver) {
    const std::array buffers{device::address_of(call.send.data), device::address_of(call.recv.data)};
    for (std::size_t i = 0; i < kCount; ++i) {
      Entry& entry = entries_[(latest_ + kCount - i) % kCount];
      if (!(entry.form == form_of(call)) || entry.placement != placement_of(buffers, entry)) continue;
      if (call.pattern->uneven && !has_blocks(call, entry.task)) continue;
      for (std::size_t side = 0; side < 2; ++side) {
        if (entry.bytes[side] != 0 &&
            (buffers[side] == 0 ||
             (driver != nullptr && exec::ask_memory_kind(driver, buffers[side] + entry.first[side]).on_gpu())))
          return nullptr;
        entry.task.call.buffers[side].base = buffers[side];
      }
      return &entry.task;
    }
    return nullptr;
  }

  /// Has `prepare(task)` make the call's task, and keeps that if it returns true.
  template <typename Prepare>
  [[nodiscard]] exec::Task& add(const CallArguments& call, std::int32_t rank, std::int32_t ranks, Prepare prepare) {
    Entry& entry = entries_[latest_ = (latest_ + 1) % kCount];
    entry.form = {};
    if (!prepare(entry.task) || !entry.task.staged.empty()) return entry.task;
    const std::uint64_t block = call.count * kTypes[call.dtype].bytes;
    entry.bytes = {block * block_count(call.pattern->input, ranks, rank == call.root),
                   block * block_count(call.pattern->output, ranks, rank == call.root)};
    entry.first = {};
    if (call.pattern->uneven) span_blocks(entry);
    entry.placement = placement_of({device::address_of(call.send.data), device::address_of(call.recv.data)}, entry);
    entry.form = form_of(call);
    return entry.task;
  }

 private:
  static constexpr std::size_t kCount = 8;
  static constexpr std::uint64_t kApart = std::uint64_t{1} << 63U;

  struct Form {
    std::size_t count = 0;
    const Pattern* pattern = nullptr;
    tutti_dtype_t dtype = 0;
    tutti_op_t op = 0;
    std::int32_t root = 0;
    bool operator==(const Form&) const = default;
  };
  struct Entry {
    Form form;
    std::array<std::uint64_t, 2> first{};  ///< The offset of the first byte that it uses of the input and the output,
    std::array<std::uint64_t, 2> bytes{};  ///< and how many up to the last.
    std::uint64_t placement = 0;
    exec::Task task;
  };

  [[nodiscard]] static Form form_of(const CallArguments& call) {
    return {call.count, call.pattern, call.dtype, call.op, call.root};
  }
  /// How far the output lies from the input, where that matters.
  [[nodiscard]] static std::uint64_t placement_of(const std::array<std::uint64_t, 2>& buffers, const Entry& entry) {
    const bool overlap =
        ranges_overlap(buffers[0] + entry.first[0], entry.bytes[0], buffers[1] + entry.first[1], entry.bytes[1]);
    return overlap ? buffers[1] - buffers[0] : kApart;
  }
  [[nodiscard]] static std::span<const kit::Extent> blocks_of(const exec::Task& task, std::size_t side) {
    return {task.extents.data() + (side == 0 ? 0 : task.call.extent_counts[0]), task.call.extent_counts[side]};
  }
  static void span_blocks(Entry& entry) {
    for (std::size_t side = 0; side < 2; ++side) {
      std::uint64_t low = kApart;
      std::uint64_t high = 0;
      for (const kit::Extent& block : blocks_of(entry.task, side)) {
        if (block.bytes != 0) low = std::min(low, block.offset), high = std::max(high, block.offset + block.bytes);
      }
      entry.first[side] = high != 0 ? low : 0;
      entry.bytes[side] = high - entry.first[side];
    }
  }
  /// Whether the call's counts and offsets are the task's. It compares elements, since the call's bytes may overflow.
  [[nodiscard]] static bool has_blocks(const CallArguments& call, const exec::Task& task) {
    const int shift = std::countr_zero(task.call.element_bytes);
    for (std::size_t side = 0; side < 2; ++side) {
      const CallBuffer& buffer = side == 0 ? call.send : call.recv;
      if (buffer.counts == nullptr) continue;
      std::uint64_t next = 0;
      for (std::size_t peer = 0; const kit::Extent& block : blocks_of(task, side)) {
        const std::uint64_t offset = buffer.offsets != nullptr ? buffer.offsets[peer] : next;
        if (block.offset >> shift != offset || block.bytes >> shift != buffer.counts[peer]) return false;
        next = offset + buffer.counts[peer++];
      }
    }
    return true;
  }

  std::array<Entry, kCount> entries_;
  std::size_t latest_ = 0;
};

}  // namespace tutti::core
