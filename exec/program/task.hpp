#pragma once

#include <tutti/module.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "device/driver.hpp"
#include "device/kit/abi/layout.hpp"
#include "exec/diagnose/call_log.hpp"
#include "exec/program/program.hpp"
#include "exec/program/reduction.hpp"

namespace tutti::exec {

namespace v1 {
struct Tables;
}

struct Kernel {
  device::Function function = nullptr;
  const char* entry = "";
  bool starts_early = false;              ///< It waits for the stream's previous kernel by itself.
  bool is_v1 = false;                     ///< It was compiled for kernel ABI 1.
  const v1::Tables* v1_tables = nullptr;  ///< Then: of the task's program.
};

/// Bytes of the caller's that a task reads or writes, and that its home cannot or must not use where they are.
struct StagedRange {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint32_t buffer = 0;  ///< TUTTI_OPERAND_INPUT or _OUTPUT.
  std::int32_t extent = -1;  ///< Its index among all extents, or -1 for the whole buffer.
  std::int32_t gpu = -1;     ///< The GPU whose memory it is, or -1 for the host's.
};

/// Between a range of the caller's and the home's memory: from the first if it is an input, else to it.
struct LocalCopy {
  StagedRange range;
  std::uint64_t staging = 0;
};
struct LocalLaunch {
  Kernel kernel;
  device::LaunchConfig config;  ///< But for the stream.
  std::vector<std::byte> parameter;
};
struct LocalFunction {
  tutti_host_work_fn function = nullptr;
  std::vector<std::byte> parameter;
};
/// What a rank does by itself around a task, in the task's place in the order.
using LocalWork = std::variant<LocalCopy, LocalLaunch, LocalFunction>;

/// The stream that a call brought, if any.
using GivenStream = std::optional<device::Stream>;

/// Names calls that run one after another: a rank's collectives, or its transfers with one peer in one direction.
using CallQueue = std::uint64_t;
inline constexpr CallQueue kCollectiveQueue = 0;

struct Task;

/// What runs a module's native variants on one rank.
class NativeModule {
 public:
  /// Has the module put the tasks on `stream`, with at most `blocks` that wait. Their buffers are ready for it.
  virtual void enqueue(std::span<Task> tasks, device::Stream stream, std::uint32_t blocks, bool may_start_early) = 0;
  virtual ~NativeModule() = default;
};

/// A module whose variants run on a host rank, with its state there.
struct HostModule {
  const tutti_module_t* table = nullptr;
  void* state = nullptr;
};

/// What a native variant's task has in place of a program and a kernel.
struct NativeWork {
  NativeModule* module = nullptr;
  std::uint32_t flags = 0;  ///< The variant's.
  std::uint64_t key = 0;
  std::uint32_t max_blocks = 0;               ///< As in tutti_native_call.
  const HostModule* on_host = nullptr;        ///< Set if the variant runs there.
  std::array<std::uint64_t, 2> first{};       ///< The first byte that it uses of this rank's input and output,
  std::array<std::uint64_t, 2> bytes{};       ///< and how many.
  std::array<std::uint64_t, 2> most_bytes{};  ///< Of any rank's.
  std::array<bool, 2> may_lend{};             ///< Peers may use the caller's own buffer, if they can reach it.
  std::array<tutti_peer_buffer_t, 2> peer_buffers{};
  bool lends_output = false;

  /// `buffer` is TUTTI_OPERAND_INPUT or _OUTPUT.
  [[nodiscard]] bool shares(std::uint32_t buffer) const {
    return (flags & (buffer == TUTTI_OPERAND_INPUT ? TUTTI_VARIANT_PEER_SEND : TUTTI_VARIANT_PEER_RECV)) != 0;
  }
  [[nodiscard]] bool stages_itself() const { return (flags & TUTTI_VARIANT_OWN_STAGING) != 0; }
  [[nodiscard]] bool is_composite() const { return (flags & TUTTI_VARIANT_COMPOSITE) != 0; }
};

/// One rank's part in a collective or in a set of transfers, ready to run.
struct Task {
  kit::Call call{};
  std::vector<kit::Extent> extents;
  std::shared_ptr<const Program> program;
  Kernel kernel;
  NativeWork native;
  const tutti_module_t* own_steps = nullptr;
  const Reduction* reduction = nullptr;  ///< Its op, if that is a module's.
  std::uint32_t hops = 1;                ///< On its longest chain of dependent steps.
  CallRecord record;
  std::vector<StagedRange> staged;
  std::array<std::shared_ptr<const void>, 2> windows;
  std::vector<CallQueue> transfer_queues;
  std::vector<tutti_named_buffer_t> buffers;  ///< Of a declared collective.
  std::vector<LocalWork> before;
  std::vector<LocalWork> after;

  /// Lets go of what it shares, once it has run and is kept only for its own memory.
  void release() noexcept {
    program = nullptr;
    windows = {};
    before.clear();
    after.clear();
  }
  /// A kernel that starts early waits only for the kernel before it, not for an allocation or a copy.
  [[nodiscard]] bool may_start_early() const { return staged.empty() && before.empty(); }
  [[nodiscard]] std::span<const CallQueue> queues() const {
    return is_transfer() ? std::span{transfer_queues} : std::span{&kCollectiveQueue, 1};
  }
  [[nodiscard]] bool is_transfer() const { return (call.flags & kit::kTransfer) != 0; }
  [[nodiscard]] std::uint64_t longest_part() const {
    std::uint64_t longest = call.part_bytes;
    for (const kit::Extent& extent : extents) longest = std::max(longest, extent.bytes);
    return longest;
  }
  /// Whether the range must be copied to its staging buffer before the task runs.
  [[nodiscard]] bool fills(const StagedRange& range) const {
    return range.buffer == TUTTI_OPERAND_INPUT || (call.flags & kit::kDynamic) != 0;
  }
  /// Makes the task use `staging` for the range. Extents of a staged buffer are absolute, so they can move alone.
  void redirect(const StagedRange& range, std::uint64_t staging) {
    (range.extent < 0 ? call.buffers[range.buffer].base : extents[range.extent].offset) = staging;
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
