#pragma once

#include <tutti/module.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/driver.hpp"
#include "device/kit/layout.hpp"
#include "exec/call_log.hpp"
#include "exec/program.hpp"

namespace tutti::exec {

struct Kernel {
  device::Function function = nullptr;
  const char* entry = "";
  bool starts_early = false;  ///< It waits for the stream's previous kernel by itself.
};

/// Bytes of the caller's that a task reads or writes, and that its home cannot or must not use where they are.
struct Piece {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint32_t buffer = 0;  ///< TUTTI_OPERAND_INPUT or _OUTPUT.
  std::int32_t extent = -1;  ///< Its index among all extents, or -1 for the whole buffer.
  std::int32_t gpu = -1;     ///< The GPU whose memory it is, or -1 for the host's.
};

/// Names calls that run one after another: a rank's collectives, or its transfers with one peer in one direction.
using CallQueue = std::uint64_t;
inline constexpr CallQueue kCollectiveQueue = 0;

/// One rank's part in a collective or in a set of transfers, ready to run.
struct Task {
  kit::Call call{};
  std::vector<kit::Extent> extents;
  std::shared_ptr<const Program> program;
  Kernel kernel;
  const tutti_module_t* own_steps = nullptr;
  std::uint32_t hops = 1;  ///< On its longest chain of dependent steps.
  CallRecord record;
  std::vector<Piece> staged;
  std::array<std::shared_ptr<const void>, 2> windows;
  std::vector<CallQueue> transfer_queues;

  [[nodiscard]] std::span<const CallQueue> queues() const {
    return is_transfer() ? std::span{transfer_queues} : std::span{&kCollectiveQueue, 1};
  }
  [[nodiscard]] bool is_transfer() const { return (call.flags & kit::kTransfer) != 0; }
  /// Whether the piece must be copied to its stand-in before the task runs.
  [[nodiscard]] bool fills(const Piece& piece) const {
    return piece.buffer == TUTTI_OPERAND_INPUT || (call.flags & kit::kDynamic) != 0;
  }
  /// Makes the task use `stand_in` for the piece. Extents of a staged buffer are absolute, so they can move alone.
  void redirect(const Piece& piece, std::uint64_t stand_in) {
    (piece.extent < 0 ? call.buffers[piece.buffer].base : extents[piece.extent].offset) = stand_in;
  }
};

/// A send or a receive.
struct Transfer {
  std::int32_t peer = 0;
  bool sends = false;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;

  /// Sends to self and their receives share a queue.
  [[nodiscard]] CallQueue queue(std::int32_t own_rank) const {
    return 1 + (static_cast<CallQueue>(peer) * 2) + (sends && peer != own_rank ? 1 : 0);
  }
};

}  // namespace tutti::exec
