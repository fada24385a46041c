/// @file
/// Runs a batch. A block is a lane, a warp takes a call at a time, and a thread has a word of every piece. As many
/// calls as fit share a round, each at the place that it would have by itself. So peers need not know of the batch.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "piece.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace tutti::algos::packet {

/// One word of one call.
class BatchedWord {
 public:
  /// It is the lane's word `i` of a call whose packets start at `start`.
  __device__ BatchedWord(const tutti_device_call_t& device, gpu::Mailbox& box, const Call& call, std::uint32_t start,
                         std::uint32_t i)
      : device_{device},
        box_{box},
        call_{call},
        word_{(blockIdx.x * call.share) + i},
        index_{start + i},
        leads_{i == 0} {}

  /// It sends to this rank too, which is cheaper than a case for it.
  __device__ __forceinline__ void send() const {
    if (!has_input() && !leads_) return;
    if (call_.stride != 0) return for_ranks([&](std::int32_t rank) { box_.send(rank, index_, input(rank)); });
    const std::uint64_t word = has_input() ? input(0) : 0;
    for_ranks([&](std::int32_t rank) { box_.send(rank, index_, word); });
  }

  __device__ __forceinline__ void finish_copy() const {
    for_ranks([&](std::int32_t rank) {
      const bool carries_data = call_.root < 0 || rank == call_.root;
      const std::uint64_t word = carries_data || leads_ ? box_.receive(rank, index_) : 0;
      if (carries_data) output(rank, word);
    });
  }

  template <typename Fold, int kAtOnce>
  __device__ __forceinline__ void finish_fold() const {
    Fold fold{call_, device_.rank_count};
    std::int32_t next = 0;
    if (kAtOnce > 2) add_ranks<kAtOnce>(fold, next);
    add_ranks<2>(fold, next);
    add_ranks<1>(fold, next);
    output(0, fold.result());
  }

 private:
  [[nodiscard]] __device__ bool has_input() const { return call_.root < 0 || call_.root == device_.rank; }
  [[nodiscard]] __device__ __forceinline__ std::uint64_t input(std::int32_t piece) const {
    return Piece{call_, call_.send, piece * call_.stride}.load(word_);
  }
  __device__ __forceinline__ void output(std::int32_t piece, std::uint64_t word) const {
    Piece{call_, call_.recv, call_.root < 0 ? piece * call_.piece_bytes : 0}.store(word_, word);
  }
  template <typename Use>
  __device__ __forceinline__ void for_ranks(Use use) const {
#pragma unroll 2
    for (std::int32_t rank = 0; rank < device_.rank_count; ++rank) use(rank);
  }

  /// Waits for `kAtOnce` ranks at a time, while that many are left.
  template <int kAtOnce, typename Fold>
  __device__ __forceinline__ void add_ranks(Fold& fold, std::int32_t& next) const {
#pragma unroll 1
    for (; next + kAtOnce <= device_.rank_count; next += kAtOnce) {
      std::uint64_t words[kAtOnce];
      box_.receive_each(words, [&](int i) { return gpu::Mailbox::From{next + i, index_}; });
#pragma unroll
      for (const std::uint64_t word : words) fold.add(word);
    }
  }

  const tutti_device_call_t& device_;
  gpu::Mailbox& box_;
  const Call& call_;
  std::uint32_t word_;
  std::uint32_t index_;
  bool leads_;
};

/// A thread waits for up to `kAtOnce` ranks at a time.
template <typename Fold, int kAtOnce>
__device__ __forceinline__ void run_batch(const Batch& batch) {
  __shared__ Call calls[TUTTI_MAX_BATCH_CALLS];
  __shared__ std::uint32_t sums[2][TUTTI_MAX_BATCH_CALLS + 1];
  const std::uint32_t count = batch.device.calls;
  const std::uint32_t thread = gpu::thread_index();
  // The constant cache serves a warp one address at a time. So hide that these are parameters, and read them as memory.
  const auto* given = reinterpret_cast<const volatile std::uint64_t*>(batch.calls);
#ifdef __CUDA_ARCH__
  asm("" : "+l"(given));
#endif
#pragma unroll 1
  for (std::uint32_t i = thread; i < count * (sizeof(Call) / kWordBytes); i += gpu::thread_count())
    reinterpret_cast<std::uint64_t*>(calls)[i] = given[i];
  __syncthreads();
  // Where each call's packets start: the sums of the spans before it, by doubling.
  if (thread <= count)
    sums[0][thread] = thread == 0 ? 0 : gpu::Mailbox::span_of(share_of(calls[thread - 1], blockIdx.x));
  std::uint32_t side = 0;
#pragma unroll 1
  for (std::uint32_t step = 1; step < count; step *= 2, side ^= 1U) {
    __syncthreads();
    if (thread <= count)
      sums[side ^ 1U][thread] = sums[side][thread] + (thread >= step ? sums[side][thread - step] : 0);
  }
  __syncthreads();
  const std::uint32_t* const starts = sums[side];

  gpu::await_stream();
  gpu::Mailbox box{batch.device, batch.mailbox, blockIdx.x};
#pragma unroll 1
  for (std::uint32_t first = 0, end = 0; starts[first] != starts[count]; first = end) {
    end = __syncthreads_count(static_cast<int>(thread < count && starts[thread + 1] <= starts[first] + box.capacity()));
    const auto for_own_words = [&](auto serve) {
#pragma unroll 1
      for (std::uint32_t c = first + threadIdx.y; c < end; c += blockDim.y) {
        const Call& call = calls[c];
        box.serve(call.id, call.signature);
#pragma unroll 1
        for (std::uint32_t i = threadIdx.x; i < share_of(call, blockIdx.x); i += kWarp)
          serve(call, BatchedWord{batch.device, box, call, starts[c] - starts[first], i});
      }
    };
    for_own_words([](const Call& /*call*/, const BatchedWord& word) { word.send(); });
    for_own_words([&](const Call& call, const BatchedWord& word) {
      call.op == TUTTI_NO_OP ? word.finish_copy() : word.finish_fold<Fold, kAtOnce>();
    });
    box.advance(starts[end] - starts[first]);
  }
}

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
