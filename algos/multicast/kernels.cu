// The multicast module's kernels. Peers never touch the caller's buffers, only the staging memory.
#include <tutti/multicast.cuh>

#include "forms.cuh"
#include "parameters.hpp"
#include "units.cuh"

namespace tutti::algos::multicast {
namespace {

/// One piece of one lane. Its vectors are numbered through the slot, cell after cell.
template <typename Form>
class Piece {
 public:
  __device__ Piece(const Call& call, std::uint32_t lane, std::uint64_t number)
      : call_{call},
        start_{(((number * call.lanes) + lane) << call.cell_bits) * sizeof(Unit)},
        slot_{((lane * kSlots) + static_cast<std::uint32_t>(number % kSlots)) * vectors() * kVectorBytes} {}

  /// Copies it from the input to this rank's slot.
  __device__ __forceinline__ void stage() const {
#pragma unroll 1
    for (std::uint32_t first = threadIdx.x; first < vectors(); first += kRows * kThreads) {
      Unit units[kRows]{};
      load_units(units, [&](std::uint32_t row) { return place(call_.input, first + (row * kThreads)); });
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row) {
        const std::uint32_t vector = first + (row * kThreads);
        if (vector < vectors()) store_aligned(in_own_slot(vector), Form::staged(units[row], ranks()));
      }
    }
  }

  /// Takes this rank's cell across the switch.
  __device__ __forceinline__ void exchange() const {
    const auto rank = static_cast<std::uint32_t>(call_.device.rank);
    const std::uint32_t first = (rank << call_.cell_bits) + threadIdx.x;
    // `part` is where the rank's part would lie in a buffer that is only that part.
    const auto in_part = [&](std::uint64_t part, std::uint32_t row) {
      const bool in_cell = (threadIdx.x + (row * kThreads)) >> call_.cell_bits == 0;
      return in_cell ? place(part - (rank * call_.part_bytes), first + (row * kThreads)) : Place{};
    };
    gpu::Vectors where{slot_ + (first * kVectorBytes), kThreads * kVectorBytes, 0};
#pragma unroll
    for (std::uint32_t row = 0; row < kRows; ++row) where.count += in_part(0, row).bytes != 0 ? 1 : 0;

    Vector data[kRows]{};
    if constexpr (std::is_void_v<typename Form::Staged>) {
      load_units(data, [&](std::uint32_t row) { return in_part(call_.input, row); });
    } else {
      gpu::load_sums<typename Form::Staged>(call_.area, call_.device.rank_count, where, data);
    }
    if (call_.collective != Collective::kReduceScatter)
      return gpu::store_to_all(call_.area, call_.device.rank_count, where, data);
#pragma unroll
    for (std::uint32_t row = 0; row < kRows; ++row) {
      if (row < where.count) store_unit(in_part(call_.output, row), Form::result(data[row], ranks()));
    }
  }

  /// Copies it from this rank's slot to the output.
  __device__ __forceinline__ void deliver() const {
#pragma unroll 1
    for (std::uint32_t first = threadIdx.x; first < vectors(); first += kRows * kThreads) {
      Vector data[kRows]{};
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row) {
        const std::uint32_t vector = first + (row * kThreads);
        if (vector < vectors()) data[row] = load_aligned<Vector>(in_own_slot(vector));
      }
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row) {
        const Place to = place(call_.output, first + (row * kThreads));
        if (to.bytes != 0) store_unit(to, Form::result(data[row], ranks()));
      }
    }
  }

 private:
  using Unit = typename Form::Unit;

  [[nodiscard]] __device__ std::uint32_t ranks() const { return call_.device.rank_count; }
  [[nodiscard]] __device__ std::uint32_t vectors() const { return ranks() << call_.cell_bits; }
  [[nodiscard]] __device__ std::uint64_t in_own_slot(std::uint32_t vector) const {
    return reinterpret_cast<std::uint64_t>(gpu::peer_pointer(call_.area, call_.device.rank)) + slot_ +
           (std::uint64_t{vector} * kVectorBytes);
  }

  /// The unit that a vector stands for, in a buffer of all parts. It is empty past the end of its part, or of the slot.
  [[nodiscard]] __device__ __forceinline__ Place place(std::uint64_t buffer, std::uint32_t vector) const {
    const std::uint64_t part = (vector >> call_.cell_bits) * call_.part_bytes;
    const std::uint64_t end = part + call_.part_bytes < call_.bytes ? part + call_.part_bytes : call_.bytes;
    const std::uint64_t offset = part + start_ + ((vector & ((1U << call_.cell_bits) - 1)) * sizeof(Unit));
    const std::uint64_t left = offset < end ? end - offset : 0;
    return {buffer + offset, static_cast<std::uint32_t>(left < sizeof(Unit) ? left : sizeof(Unit))};
  }

  const Call& call_;
  std::uint64_t start_;  ///< In each part.
  std::uint32_t slot_;   ///< In the staging memory.
};

/// A barrier lies between a piece's steps, and between a slot's pieces. So does one between calls: before its first, a
/// rank writes only its own slots, and after its last it only reads them.
template <typename Form>
[[nodiscard]] __device__ __forceinline__ bool run_lane(const Call& call, std::uint32_t lane) {
  gpu::Barrier barrier{call.device, call.barriers, lane};
  // After a failure, a late peer may still be summing the last call's slots, for ranks that know of no failure yet.
  const bool stages = call.collective != Collective::kAllGather && gpu::has_failed(call.device) == 0;
  const bool delivers = call.collective != Collective::kReduceScatter;
#pragma unroll 1
  for (std::uint64_t step = 0;; ++step) {
    // The exchange comes first, so that its stores travel during the copies.
    if (step >= 1 && step <= call.pieces) Piece<Form>{call, lane, step - 1}.exchange();
    if (stages && step < call.pieces) Piece<Form>{call, lane, step}.stage();
    if (delivers && step >= 2) Piece<Form>{call, lane, step - 2}.deliver();
    if (step > call.pieces) return true;
    gpu::fence_aliases();
    if (!barrier.sync()) return false;
    gpu::fence_aliases();
    if (step == call.pieces && lane + gridDim.x >= call.lanes) gpu::admit_next_kernel();
  }
}

template <typename Form>
__device__ __forceinline__ void run_call(const Call& call) {
  gpu::await_stream();
#pragma unroll 1
  for (std::uint32_t lane = blockIdx.x; lane < call.lanes; lane += gridDim.x) {
    if (!run_lane<Form>(call, lane)) return;
  }
}

}  // namespace

#define TUTTI_MULTICAST_KERNEL(name, ...)                                                             \
  extern "C" __global__ void __launch_bounds__(kThreads, 1) name(const __grid_constant__ Call call) { \
    run_call<__VA_ARGS__>(call);                                                                      \
  }
TUTTI_MULTICAST_KERNELS(TUTTI_MULTICAST_KERNEL)

}  // namespace tutti::algos::multicast
