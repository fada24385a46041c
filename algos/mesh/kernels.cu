// The mesh module's kernels. A lane opens, moves its share, and waits until its peers are done with its buffers.
#include "folds.cuh"
#include "pipeline.cuh"

namespace tutti::algos::mesh {
namespace {

/// With nothing staged, the warps of all lanes work together, and never meet. The instructions are few, since a call
/// of a megabyte spends more time on them than on its data.
template <typename Folds>
__device__ __forceinline__ void move_directly(const Call& call, std::uint32_t lane, bool ragged) {
  const auto ranks = static_cast<std::uint32_t>(call.device.rank_count);
  const std::uint32_t warp = (threadIdx.x / kWarp * call.lanes) + lane;
  const std::uint32_t warps = kWarps * call.lanes;
  const Targets outputs{static_cast<const Place*>(heard.targets), call.flow == Flow::kFold ? 1 : ranks};
  const auto whole = [&](const Span& span, std::uint32_t first_chunk, std::uint32_t team, std::uint32_t index) {
    auto* const tickets =
        gpu::peer_pointer<std::uint32_t>(call.area, call.device.rank) + (kTicketsOffset / sizeof(std::uint32_t));
    return Piece{.bytes = span.bytes,
                 .first_chunk = first_chunk,
                 .team = team,
                 .source_streams = call.streams,
                 .targets_stream = call.streams,
                 .tickets = tickets + index};
  };
  const Piece own = whole(call.parts[call.device.rank][kOutput], warp, warps, 0);
  if constexpr (Folds::kFolds) {
    Folds::run(own, call, outputs, ragged);
  } else if (call.flow != Flow::kPartForEach) {
    const Place source = call.flow == Flow::kRelayToAll ? heard.words[kInput][call.root] : call.buffers[kInput].address;
    fan_out(own, source, outputs, own_part(call, kOutput) % kVectorBytes, ragged, ranks >= kFanOut);
  } else {
#pragma unroll 1
    for (std::uint32_t item = warp; item < ranks * call.team; item += warps) {
      const std::uint32_t distance = item / call.team;
      const std::uint32_t peer = (call.device.rank + distance) % ranks;
      const Span& part = call.parts[peer][kInput];
      // Each part starts with another warp of its team, so that short parts do not all fall to the same few.
      const std::uint32_t first_chunk = (item + (distance * (kWarps + 1))) % call.team;
      if (part.bytes == 0 || heard.targets[peer] == 0) continue;
      copy<kPushRows>(whole(part, first_chunk, call.team, peer), call.buffers[kInput].address + part.offset,
                      {&heard.targets[peer], 1}, heard.targets[peer] % kVectorBytes);
    }
  }
}

template <typename Folds>
__device__ __forceinline__ void run_lanes(const Call& call) {
  gpu::await_stream();
#pragma unroll 1
  for (std::uint32_t lane = blockIdx.x; lane < call.lanes; lane += gridDim.x) {
    const Pace pace{call, lane};
    const Pipeline<Folds> pipeline{call, lane};
    const Opened opened = open(call, lane, pace, [&] { pipeline.prepare(); });
    bool ok = opened.ok;
    bool has_written = call.flow != Flow::kFold;
    if (ok && opened.access != Access::kIndirect) [[likely]] {
      move_directly<Folds>(call, lane, opened.access == Access::kRagged);
      __syncthreads();
    } else if (ok) {
      ok = pipeline.run(pace);
      has_written = pipeline.has_unpublished_writes();
    }
    if (ok && lane + gridDim.x >= call.lanes) gpu::admit_next_kernel();
    if (ok && all_threads(!keeps_pace() || pace.finish(has_written))) [[likely]]
      continue;
    if (any_thread(opened.has_spoken) && keeps_pace())
      pace.withdraw(gpu::describe(call.buffers[kOutput].for_peers, call.device.rank) != 0);
    return;
  }
}

}  // namespace

#define TUTTI_MESH_KERNEL(name, ...)                                                                  \
  extern "C" __global__ void __launch_bounds__(kThreads, 1) name(const __grid_constant__ Call call) { \
    run_lanes<__VA_ARGS__>(call);                                                                     \
  }
TUTTI_MESH_KERNELS(TUTTI_MESH_KERNEL)

/// Ends once every peer has reached the call. Copies behind it then find the inputs ready, and a kernel behind it holds
/// no multiprocessor while a peer is late.
extern "C" __global__ void __launch_bounds__(kOpeningThreads) tutti_mesh_open(const __grid_constant__ Opening opening) {
  gpu::await_stream();
  gpu::Mailbox box{opening.device, opening.mailbox, 0};
  if (const auto peer = static_cast<std::int32_t>(threadIdx.x); peer < opening.device.rank_count) {
    box.send(peer, 0, 0);
    static_cast<void>(box.receive(peer, 0));
  }
  if (box.advance(1)) gpu::admit_next_kernel();
}

}  // namespace tutti::algos::mesh
