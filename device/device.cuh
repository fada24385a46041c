/// @file
/// Primitives for kernels that talk to other ranks: a native variant's, or a program's own. <tutti/device.h> has what
/// the host hands them. It needs C++20, and a GPU from Volta on.
///
/// Every wait polls this rank's own memory, and ends when the communicator fails or its timeout passes. Only a long one
/// pays for that. Take the structs as `const __grid_constant__` parameters, or each thread copies them to its stack.
#pragma once

#include <tutti/device.h>

#include <cstddef>
#include <cstdint>

#include "kit/detail/patience.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::gpu {

/// For a kernel that was launched early: waits until the stream's earlier kernels have ended and their writes are
/// visible. Before it, touch nothing but parameters and shared memory. Without an early launch, and before Hopper, it
/// does nothing.
__device__ __forceinline__ void await_stream() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the stream's next kernel start early, once a thread of each block has called this or the block has ended. That
/// kernel may fill the GPU while it waits for this one. So call it only when the block's last lane has heard from every
/// peer: a rank that has yet to arrive may need that room.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// The start of `rank`'s part. Accesses through it are ordinary ones, with no ordering of their own.
template <typename T = std::byte>
[[nodiscard]] __device__ __forceinline__ T* peer_pointer(const tutti_symmetric_t& memory, std::int32_t rank) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(memory.base) + (rank * memory.stride));
}

/// The thread's place in its block, whatever that block's shape.
[[nodiscard]] __device__ __forceinline__ std::uint32_t thread_index() {
  return threadIdx.x + (blockDim.x * (threadIdx.y + (blockDim.y * threadIdx.z)));
}
[[nodiscard]] __device__ __forceinline__ std::uint32_t thread_count() { return blockDim.x * blockDim.y * blockDim.z; }

/// The whole block copies `bytes`, at any alignment, and then meets. It orders nothing for the peer: let one thread
/// signal() after it.
__device__ __forceinline__ void put(void* to, const void* from, std::size_t bytes) {
  const bool aligned = (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % 16 == 0;
  const std::size_t packs = aligned ? bytes / 16 : 0;
  for (std::size_t i = thread_index(); i < packs; i += thread_count())
    static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
  for (std::size_t i = (16 * packs) + thread_index(); i < bytes; i += thread_count())
    static_cast<std::byte*>(to)[i] = static_cast<const std::byte*>(from)[i];
  __syncthreads();
}

/// Sets a counter in a peer's memory, which only this rank writes. *Release:* whoever's wait() sees it also sees this
/// thread's earlier writes, and those that its block made before they last met. That costs a fence.
__device__ __forceinline__ void signal(std::uint64_t* counter, std::uint64_t value) {
  kit::store_release(reinterpret_cast<std::uint64_t>(counter), value);
}

/// One thread waits for `peer` until `arrived()`, which polls this rank's memory and gives whatever ordering is needed.
/// Returns false if the communicator has failed: tell peers nothing after that, in this call or a later one.
template <typename Condition>
[[nodiscard]] __device__ __forceinline__ bool wait_until(const tutti_device_call_t& call, std::int32_t peer,
                                                         Condition arrived) {
  std::uint64_t since = 0;
#pragma unroll 1
  for (std::uint32_t polls = kit::detail::kQuickPolls; !arrived();) {
    if (polls != 0) [[likely]] {
      --polls;
    } else if (since = kit::detail::keep_waiting(call, peer, since); since == 0) {
      return false;
    }
  }
  return true;
}

/// Waits, as wait_until() does, for `peer` to bring a counter in this rank's memory to `value` or beyond; it may wrap.
/// *Acquire.*
[[nodiscard]] __device__ __forceinline__ bool wait(const tutti_device_call_t& call, std::int32_t peer,
                                                   const std::uint64_t* counter, std::uint64_t value) {
  return wait_until(call, peer, [&] {
    return static_cast<std::int64_t>(kit::load_acquire(reinterpret_cast<std::uint64_t>(counter)) - value) >= 0;
  });
}

/// For a call whose kernels use no Mailbox: one thread in all calls this, after await_stream() and before any wait.
/// Then mix `call.signature` into what peers wait for, so that another call never arrives. The watchdog finds out why.
__device__ __forceinline__ void count_call(const tutti_device_call_t& call) {
  if (call.counter != nullptr) atomicAdd(static_cast<unsigned long long*>(call.counter), call.calls);
}

/// What a barrier orders.
enum class Ordering : std::uint8_t {
  /// Only arrival. That suffices to read what a peer's earlier kernels and copies wrote, and to know that a peer has
  /// finished reading.
  kArrival,
  /// Also memory: what each block wrote before the barrier is visible to the others after it. That costs a fence on
  /// each side.
  kMemory,
};

/// One block's lane of a mailbox. Every thread of the block makes one, after await_stream().
///
/// A lane works in *rounds*. In each, threads send and receive packets of 8 bytes, by peer and index, and then all call
/// advance(). A barrier is a round too. The rules:
/// - The same lane of every rank has the same rounds, of the same lengths.
/// - In each round, the lane receives at least one packet from every rank that it ever sends to. That is its flow
///   control, and it checks the call's signature. Rounds may be merged up to capacity(), on some ranks or on all.
/// - A kernel makes one Mailbox for a lane. A block that serves several lanes takes them in rising order.
/// - Every call uses lane 0.
///
/// A packet orders nothing but itself, and may have any value. Once a thread's wait has failed, it sends nothing and
/// receives words without meaning; so does its block after the next sync(), advance() or barrier, and so does the lane
/// in later calls.
class Mailbox {
 public:
  __device__ __forceinline__ Mailbox(const tutti_device_call_t& call, const tutti_mailbox_t& mailbox,
                                     std::uint32_t lane)
      : call_{call},
        mailbox_{mailbox},
        lane_{lane},
        id_{call.id},
        signature_{call.signature},
        rings_{lane * call.rank_count << mailbox.ring_bits} {
    const std::uint64_t both = *static_cast<const volatile std::uint64_t*>(static_cast<void*>(state()));
    position_ = static_cast<std::uint32_t>(both);
    failed_ = static_cast<std::uint32_t>(both >> 32U);
    if (lane == 0 && leads()) count_call(call);
  }

  /// The most packets in a round, from one rank to another.
  [[nodiscard]] __device__ std::uint32_t capacity() const { return mailbox_.packets; }
  /// What a round of `packets` takes of that. When rounds are merged, each starts this far after the last.
  [[nodiscard]] static __host__ __device__ constexpr std::uint32_t span_of(std::uint32_t packets) {
    return (packets + kit::kPacketsInLine - 1) & ~(kit::kPacketsInLine - 1);
  }
  /// Whether this thread knows of no failure.
  [[nodiscard]] __device__ bool ok() const { return failed_ == 0; }

  /// For a kernel that runs several calls: this thread's next packets belong to the one with this id and signature.
  __device__ void serve(std::uint64_t id, std::uint32_t signature) { id_ = id, signature_ = signature; }

  /// Never waits. `peer` may be this rank.
  __device__ __forceinline__ void send(std::int32_t peer, std::uint32_t index, std::uint64_t word) const {
    const kit::Packet empty = flags(index);
    const std::uint64_t address = place((peer * mailbox_.stride) + (call_.rank << mailbox_.ring_bits), index);
    if (ok()) kit::detail::store_packet(address, {empty.low | (word & 0xffffffffU), empty.high | word >> 32U});
  }

  /// Waits for the packet with this index from `peer`.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t receive(std::int32_t peer, std::uint32_t index) {
    std::uint64_t words[1];
    receive_each(words, [&](int /*i*/) { return From{peer, index, true}; });
    return words[0];
  }

  /// Waits for the packets with this index from ranks `first`, `first + 1` and so on, all at once. The words of this
  /// rank, and of ranks past the last, are zero.
  template <int kCount>
  __device__ __forceinline__ void receive_from_peers(std::int32_t first, std::uint32_t index,
                                                     std::uint64_t (&words)[kCount]) {
    receive_each(
        words, [&](int i) { return From{first + i, index, first + i < call_.rank_count && first + i != call_.rank}; });
  }

  /// Names a packet, if it is `wanted`.
  struct From {
    std::int32_t peer;
    std::uint32_t index;
    bool wanted;
  };
  /// Waits for any packets at once: word i is that of `from(i)`, or zero. One after another, each would cost a trip to
  /// memory.
  template <int kCount, typename Which>
  __device__ __forceinline__ void receive_each(std::uint64_t (&words)[kCount], Which from) {
    kit::Packet packets[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) packets[i] = flags(from(i).index);
#pragma unroll 1
    for (std::uint32_t polls = ok() ? kit::detail::kQuickPolls : 0;; --polls) {
      std::uint32_t missing = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        kit::detail::load_packet_if(from(i).wanted, inbound(from(i).peer, from(i).index), packets[i]);
#pragma unroll
      for (int i = 0; i < kCount; ++i) missing |= kit::detail::difference(packets[i], flags(from(i).index));
      if (missing == 0) [[likely]]
        break;
      if (polls != 0) [[likely]]
        continue;
#pragma unroll 1
      for (int i = 0; i < kCount; ++i) await(from(i));
      if (!ok()) break;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = (packets[i].low & 0xffffffffU) | packets[i].high << 32U;
  }

  /// __syncthreads(), which also tells every thread whether all are ok(). Use it where one thread goes on to send what
  /// another has received.
  __device__ __forceinline__ bool sync() {
    __syncwarp();  // Its threads leave their waits at different times.
    if (__syncthreads_and(static_cast<int>(ok())) == 0) failed_ = 1;
    return ok();
  }

  /// The whole block ends a round whose indices were below `packets`. Returns as sync().
  __device__ __forceinline__ bool advance(std::uint32_t packets) {
    const std::uint32_t span = span_of(packets);
    if (!sync()) return false;
    if (kit::is_clearing_lap(lap(0))) [[unlikely]]
      kit::detail::clear_round(inbound(0, -position_), 2 * mailbox_.packets, call_.rank_count, position_, span);
    position_ += span;
    if (leads()) state()->position = position_;
    return true;
  }

  /// The whole block waits for this lane of all ranks. Returns false if the communicator has failed.
  template <Ordering kOrdering = Ordering::kMemory>
  [[nodiscard]] __device__ __forceinline__ bool barrier() {
    return meet<kOrdering>(0, [](std::int32_t /*peer*/, std::uint64_t /*word*/) {});
  }

  /// A barrier of arrival that also fills `pointers`, which is shared memory with an entry a rank, with each rank's
  /// buffer. If it returns false, do not use them. End the call with another barrier, since a caller may use its buffer
  /// again as soon as its own kernel has ended.
  template <typename T>
  [[nodiscard]] __device__ __forceinline__ bool open(const tutti_peer_buffer_t& buffer, T** pointers) {
    return meet<Ordering::kArrival>(buffer.offset, [&](std::int32_t peer, std::uint64_t offset) {
      pointers[peer] = reinterpret_cast<T*>(static_cast<std::byte*>(buffer.base) + (peer * buffer.stride) + offset);
    });
  }

 private:
  [[nodiscard]] static __device__ bool leads() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }
  [[nodiscard]] __device__ kit::MailboxState* state() const {
    return static_cast<kit::MailboxState*>(mailbox_.states) + lane_;
  }
  [[nodiscard]] __device__ std::uint32_t lap(std::uint32_t index) const {
    return (position_ + index) >> mailbox_.ring_bits;
  }
  [[nodiscard]] __device__ kit::Packet flags(std::uint32_t index) const {
    return kit::detail::flags_of(lap(index), signature_);
  }
  /// Places are counted in packets and in 32 bits, so that an address takes two instructions.
  [[nodiscard]] __device__ std::uint64_t place(std::uint32_t ring, std::uint32_t index) const {
    const std::uint32_t packet = ring + rings_ + ((position_ + index) & ((2 * mailbox_.packets) - 1));
    return reinterpret_cast<std::uint64_t>(static_cast<kit::Packet*>(mailbox_.base) + packet);
  }
  [[nodiscard]] __device__ std::uint64_t inbound(std::int32_t sender, std::uint32_t index) const {
    return place((call_.rank * mailbox_.stride) + (sender << mailbox_.ring_bits), index);
  }

  __device__ __forceinline__ void await(From from) {
    if (!from.wanted || !ok() ||
        kit::detail::await_packet(call_, id_, signature_, from.peer, inbound(from.peer, from.index), lap(from.index)))
      return;
    state()->failed = 1;
    failed_ = 1;
  }

  template <Ordering kOrdering, typename Heard>
  __device__ __forceinline__ bool meet(std::uint64_t word, Heard heard) {
    sync();
    const auto first = static_cast<std::int32_t>(thread_index());
    const auto step = static_cast<std::int32_t>(thread_count());
    if (kOrdering == Ordering::kMemory && first < call_.rank_count) kit::detail::fence();
#pragma unroll 1
    for (std::int32_t peer = first; peer < call_.rank_count; peer += step) send(peer, 0, word);
#pragma unroll 1
    for (std::int32_t peer = first; peer < call_.rank_count; peer += step) heard(peer, receive(peer, 0));
    if (kOrdering == Ordering::kMemory && first < call_.rank_count) kit::detail::fence();
    return advance(1);
  }

  const tutti_device_call_t& call_;
  const tutti_mailbox_t& mailbox_;
  std::uint32_t lane_;
  std::uint64_t id_;
  std::uint32_t signature_;
  std::uint32_t rings_;  ///< The lane's first packet in a rank's part.
  std::uint32_t position_;
  std::uint32_t failed_;
};

}  // namespace tutti::gpu
// NOLINTEND(modernize-avoid-c-arrays)
