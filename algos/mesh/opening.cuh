/// @file
/// Opens a lane: the ranks tell each other where their buffers are, and check that they make the same call.
#pragma once

#include "pace.cuh"
#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::mesh {

/// What the block's present lane has heard from each rank, itself included. For a buffer, that is the address of the
/// part which this rank deals with, or kUnreachable or kUnused.
struct Heard {
  std::uint64_t words[kOpeningWords][kMostRanks];
  /// The outputs that are to be written in place, or 0. The last one is for staging memory.
  Place targets[kMostRanks + 1];
  bool hides[2];  ///< Peers cannot reach this rank's input, or its output.
};
__shared__ Heard heard;  // NOLINT(misc-definitions-in-headers): one source includes this.

[[nodiscard]] __device__ __forceinline__ std::uint64_t own_part(const Call& call, Word side) {
  return call.buffers[side].address + call.parts[call.device.rank][side].offset;
}

/// How a lane can use the buffers that it has heard of.
enum class Access : std::uint8_t {
  kAligned,
  kRagged,    ///< In place too. But a fold has a buffer that is not aligned, or a copy targets that are aligned unlike.
  kIndirect,  ///< Some are staged.
};

/// One thread's packet of the opening. Each word has warps of its own, so that the words' code runs side by side.
class Greeter {
 public:
  __device__ __forceinline__ explicit Greeter(const Call& call)
      : call_{call},
        peer_{static_cast<std::int32_t>(threadIdx.x % kOpeningThreads)},
        index_{threadIdx.x / kOpeningThreads} {}

  [[nodiscard]] __device__ bool speaks() const { return index_ < call_.words && peer_ < call_.device.rank_count; }

  [[nodiscard]] __device__ __forceinline__ std::uint64_t word() const {
    if (index_ > kOutput) [[unlikely]]
      return call_.prescales ? factor() : part().bytes;
    return buffer().is_unused ? kUnused : gpu::describe(buffer().for_peers, peer_, part().offset);
  }

  __device__ __forceinline__ void send(const gpu::Mailbox& box, std::uint64_t word) const {
    box.send(peer_, index_, word);
  }

  /// Returns what the peer's word allows.
  [[nodiscard]] __device__ __forceinline__ Access receive(gpu::Mailbox& box) const {
    const bool is_own = peer_ == call_.device.rank;
    const std::uint64_t own_output = own_part(call_, kOutput);
    const bool reads_inputs = call_.flow < Flow::kInputToAll;
    const bool writes_outputs = call_.flow != Flow::kFold;
    const bool folds = call_.flow <= Flow::kFoldToAll;
    // An all-gather in place has its own part where it belongs.
    const bool is_done = is_own && !reads_inputs && own_part(call_, kInput) == own_output;
    std::uint64_t address = heard.words[index_][peer_] = box.receive(peer_, index_);
    if (index_ > kOutput) return Access::kAligned;
    address = reinterpret_cast<std::uint64_t>(gpu::locate(buffer().for_peers, peer_, address));
    heard.words[index_][peer_] = address;
    if (is_own) heard.hides[index_] = address == kUnreachable;
    if (index_ == kOutput) {
      if (!writes_outputs) address = own_output;
      heard.targets[peer_] = address == kUnused || is_done ? 0 : address;
    }
    if (address == kUnused || (index_ == kInput && !reads_inputs)) return Access::kAligned;
    if (address == kUnreachable) return Access::kIndirect;
    const bool must_align = folds || (index_ == kOutput && call_.flow != Flow::kPartForEach);
    return must_align && (address - (folds ? 0 : own_output)) % kVectorBytes != 0 ? Access::kRagged : Access::kAligned;
  }

  /// Once the block has heard all: whether the ends of an all-to-all-v agree. Otherwise it reports the fault.
  [[nodiscard]] __device__ __forceinline__ bool sizes_agree() const {
    if (!speaks() || index_ <= kOutput) return true;
    const bool sends = index_ == kSentBytes;
    return gpu::check_bytes(call_.device, peer_, sends, part().bytes,
                            heard.words[sends ? kExpectedBytes : kSentBytes][peer_]);
  }

 private:
  static_assert(kOpeningThreads * kOpeningWords <= kThreads - kWarp);

  [[nodiscard]] __device__ const Buffer& buffer() const { return call_.buffers[index_]; }
  [[nodiscard]] __device__ const Span& part() const { return call_.parts[peer_][index_ % 2]; }

  [[nodiscard]] __device__ std::uint64_t factor() const {
    if (call_.deferred_prescale == nullptr) return call_.prescale;
    std::uint64_t bits = 0;
#pragma unroll 1
    for (std::uint32_t i = 0; i < call_.element_bytes; ++i)
      bits |= std::uint64_t{static_cast<const std::uint8_t*>(call_.deferred_prescale)[i]} << (8 * i);
    return bits;
  }

  const Call& call_;
  std::int32_t peer_;
  std::uint32_t index_;
};

struct Opened {
  bool ok;
  bool has_spoken;  ///< This thread has, so a peer may have begun.
  Access access;
};

/// The whole block fills `heard`. The workers call `meanwhile` while the packets travel.
template <typename Meanwhile>
[[nodiscard]] __device__ __forceinline__ Opened open(const Call& call, std::uint32_t lane, const Pace& pace,
                                                     Meanwhile meanwhile) {
  const Greeter greeter{call};
  const std::uint64_t word = greeter.speaks() ? greeter.word() : 0;
  gpu::Mailbox box{call.device, call.mailbox, lane, !call.is_counted};
  Opened opened{box.ok(), box.ok(), Access::kAligned};
  if (greeter.speaks()) greeter.send(box, word);
  if (opened.ok && !keeps_pace()) meanwhile();
  if (greeter.speaks()) {
    opened.access = greeter.receive(box);
  } else if (opened.ok && keeps_pace()) {
    opened.ok = pace.enter();
  }
  opened.ok = box.advance(kOpeningWords) && opened.ok;
  if (call.words == kOpeningWords) opened.ok = opened.ok && greeter.sizes_agree();
  if (all_threads(opened.ok && opened.access == Access::kAligned)) [[likely]]
    return opened;
  opened.ok = all_threads(opened.ok);
  opened.access = any_thread(opened.access == Access::kIndirect) ? Access::kIndirect : Access::kRagged;
  return opened;
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
