#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "transport/memory/mapping.hpp"
#include "transport/memory/peer_access.hpp"

namespace tutti::transport {

/// A caller's memory, in the unit in which CUDA shares it: a whole `cudaMalloc` allocation, or one mapped chunk.
struct Segment {
  enum Kind : std::uint8_t { kUnshareable, kLegacy, kMapped };

  device::Address start = 0;
  std::uint64_t bytes = 0;
  std::uint64_t id = 0;  ///< Memory that later comes to the same address has another.
  Kind kind = kUnshareable;

  /// The one that holds `address`. Only memory of `gpu` is shareable.
  [[nodiscard]] static Segment at(device::Address address, const device::Gpu& gpu);
  [[nodiscard]] bool is_still_there(const device::Gpu& gpu) const { return at(start, gpu).id == id; }
};

/// Maps a GPU rank's own buffers in its peers, and theirs in it. As with links, only the peers' control threads take
/// part, so it waits for no other rank's caller.
class BufferSharing {
 public:
  /// Dropping a mapping of legacy IPC `waits` for the GPU's kernels.
  using Unmap = std::function<void(std::shared_ptr<const void> mapping, bool waits)>;

  /// It gives the control plane a handler, which must be stopped before this goes. That passes each mapping that its
  /// owner has withdrawn to `unmap`, which must not block. The others stay as long as this does.
  BufferSharing(const RankContext& context, Unmap unmap);
  ~BufferSharing();

  /// Returns where each rank has the first of these segments, which follow each other. Throws the reason if some rank
  /// has not: TIMEOUT for one that may pass. One call at a time, and withdraw() must follow even if it throws.
  [[nodiscard]] std::vector<device::Address> offer(std::uint64_t number, std::span<const Segment> segments);
  /// No kernel of any rank may still use that offer's memory. Thread-safe.
  void withdraw(std::uint64_t number) const;

 private:
  struct Notice;
  struct Import;

  void send_segment(const Notice& notice, const Segment& segment) const;
  void await_answers(std::unique_lock<std::mutex>& lock);
  void receive(Message message);
  [[nodiscard]] device::Address import(std::int32_t owner, const Notice& notice, FileDescriptor file);

  RankContext context_;
  std::int32_t rank_;
  std::int32_t ranks_;
  Unmap unmap_;
  PeerAccess access_{context_};
  std::map<std::pair<std::int32_t, std::uint64_t>, std::shared_ptr<Import>> imports_;  ///< By owner and number.

  // Of the offer under way.
  std::mutex mutex_;
  std::condition_variable answered_;
  std::uint64_t number_ = 0;
  std::vector<device::Address> addresses_;  ///< 0 until the rank has answered.
  std::string refusal_;
  std::optional<std::int32_t> silent_peer_;  ///< It let the last offer time out, and has not answered since.
};

}  // namespace tutti::transport
