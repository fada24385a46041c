// The owner offers one segment at a time and waits for all answers, so that few descriptors are ever on their way.
#include "transport/memory/buffer_sharing.hpp"

#include <algorithm>

namespace tutti::transport {

struct BufferSharing::Notice {
  enum Kind : std::uint64_t { kLegacyOffer, kMappedOffer, kAnswer, kWithdrawal };

  Kind kind = kWithdrawal;
  std::uint64_t number = 0;
  std::uint64_t whole_bytes = 0;  // Of all the offer's segments.
  std::uint64_t offset = 0;       // Of this one.
  std::uint64_t bytes = 0;
  device::Address address = 0;  // In an answer; if it is 0, the reason follows.
  device::IpcHandle handle{};
};

struct BufferSharing::Import {
  /// Legacy IPC turns on peer access for the whole context, until its last mapping is closed. That takes the same slot
  /// as any other access to the owner's GPU. It comes first, so that it goes back after the driver's does.
  std::shared_ptr<void> grant;
  std::shared_ptr<device::Gpu> gpu;
  device::Address legacy = 0;
  std::unique_ptr<AddressRange> chunks;

  ~Import() {
    if (legacy == 0) return;
    const MemoryScope scope{*gpu};
    device::driver().ipc_close(legacy);
  }
};

Segment Segment::at(device::Address address, const device::Gpu& gpu) {
  static constexpr std::array kAttributes{
      device::kPointerBufferId,   device::kPointerDeviceOrdinal, device::kPointerHasLegacyIpc,
      device::kPointerRangeStart, device::kPointerRangeBytes,    device::kPointerHandleTypes,
      device::kPointerPool,       device::kPointerMappingStart,  device::kPointerMappingBytes};
  Segment legacy{.kind = kLegacy};
  Segment mapped{.kind = kMapped};
  int ordinal = -1;
  unsigned has_legacy_ipc = 0;
  std::uint64_t handle_types = 0;
  void* pool = nullptr;
  std::array<void*, kAttributes.size()> values{&legacy.id,    &ordinal,      &has_legacy_ipc,           &legacy.start,
                                               &legacy.bytes, &handle_types, static_cast<void*>(&pool), &mapped.start,
                                               &mapped.bytes};
  if (device::driver().pointer_get_attributes(kAttributes.size(), kAttributes.data(), values.data(), address) !=
          device::kSuccess ||
      legacy.id == 0 || ordinal != gpu.ordinal())
    return {};
  if (has_legacy_ipc != 0) return legacy;
  mapped.id = legacy.id;
  return (handle_types & device::kDescriptorHandle) != 0 && pool == nullptr ? mapped : Segment{};
}

BufferSharing::BufferSharing(const RankContext& context, Unmap unmap)
    : context_{context}, rank_{context.control->rank()}, ranks_{context.control->size()}, unmap_{std::move(unmap)} {
  context_.control->handle(Topic::kBuffers, [this](Message message) { receive(std::move(message)); });
}

BufferSharing::~BufferSharing() = default;

std::vector<device::Address> BufferSharing::offer(std::uint64_t number, std::span<const Segment> segments) {
  const device::Address start = segments.front().start;
  std::unique_lock lock{mutex_};
  if (silent_peer_) fail(TUTTI_ERROR_TIMEOUT, "rank {} has yet to answer for an earlier buffer", *silent_peer_);
  number_ = number;
  refusal_.clear();
  for (const Segment& segment : segments) {
    addresses_.assign(ranks_, 0);
    addresses_[rank_] = start;
    lock.unlock();
    send_segment({segment.kind == Segment::kLegacy ? Notice::kLegacyOffer : Notice::kMappedOffer, number,
                  segments.back().start + segments.back().bytes - start, segment.start - start, segment.bytes},
                 segment);
    lock.lock();
    await_answers(lock);
  }
  return addresses_;
}

void BufferSharing::send_segment(const Notice& notice, const Segment& segment) const {
  ControlPlane& control = *context_.control;
  Notice sent = notice;
  std::optional<Backing> chunk;
  if (segment.kind == Segment::kMapped) {
    chunk.emplace(context_.gpu, segment.bytes, segment.start);
  } else {
    for (std::int32_t peer = 0; peer < ranks_; ++peer) {
      if (peer != rank_ && control.process_of(peer) == control.process_of(rank_))
        fail(TUTTI_ERROR_UNSUPPORTED,
             "rank {} is in the same process, which CUDA's IPC does not serve; use tutti_mem_alloc", peer);
    }
    const MemoryScope scope{*context_.gpu};
    device::check(device::driver().ipc_export(&sent.handle, segment.start), "export the allocation");
  }
  const Bytes body = Writer{}.put(sent).take();
  for (std::int32_t peer = 0; peer < ranks_; ++peer) {
    if (peer != rank_) control.send(peer, Topic::kBuffers, body, chunk ? chunk->share() : FileDescriptor{});
  }
}

void BufferSharing::await_answers(std::unique_lock<std::mutex>& lock) {
  // A peer's driver may be held up by a kernel that waits for this very call.
  constexpr std::int64_t kMostMilliseconds = 2000;
  const std::int64_t timeout = context_.settings->timeout_ms;
  constexpr std::chrono::milliseconds kNap{10};
  for (const Deadline deadline{timeout < 0 ? kMostMilliseconds : std::min(kMostMilliseconds, timeout / 4)};;
       answered_.wait_for(lock, kNap)) {
    if (!refusal_.empty()) throw Error{TUTTI_ERROR_UNSUPPORTED, refusal_};
    const auto silent = std::ranges::find(addresses_, 0);
    if (silent == addresses_.end()) return;
    const auto peer = static_cast<std::int32_t>(silent - addresses_.begin());
    if (deadline.passed() || context_.failure->raised() || context_.control->state_of(peer) != PeerState::kPresent) {
      silent_peer_ = peer;
      fail(TUTTI_ERROR_TIMEOUT, "rank {} did not answer in time", peer);
    }
  }
}

void BufferSharing::withdraw(std::uint64_t number) const {
  const Bytes body = Writer{}.put(Notice{Notice::kWithdrawal, number}).take();
  for (std::int32_t peer = 0; peer < ranks_; ++peer) {
    if (peer != rank_) context_.control->send(peer, Topic::kBuffers, body);
  }
}

void BufferSharing::receive(Message message) {
  Reader reader{message.body};
  const auto notice = reader.get<Notice>();
  if (notice.kind == Notice::kWithdrawal) {
    auto entry = imports_.extract({message.from, notice.number});
    const bool waits = entry && entry.mapped()->legacy != 0;
    if (entry) unmap_(std::move(entry.mapped()), waits);
  } else if (notice.kind == Notice::kAnswer) {
    const std::lock_guard lock{mutex_};
    if (silent_peer_ == message.from) silent_peer_.reset();
    if (notice.number != number_) return;
    addresses_.at(message.from) = notice.address;
    if (notice.address == 0) refusal_ = fmt::format("rank {} {}", message.from, reader.get_text());
    answered_.notify_all();
  } else {
    Notice answer{Notice::kAnswer, notice.number};
    std::string reason;
    try {
      answer.address = import(message.from, notice, std::move(message.file));
    } catch (const Error& error) {
      reason = error.what();
    }
    context_.control->send(message.from, Topic::kBuffers, Writer{}.put(answer).put_text(reason).take());
  }
}

device::Address BufferSharing::import(std::int32_t owner, const Notice& notice, FileDescriptor file) {
  Import& made = *imports_.try_emplace({owner, notice.number}, std::make_shared<Import>()).first->second;
  made.gpu = context_.gpu;
  if (made.grant == nullptr) made.grant = access_.claim(owner);
  if (made.grant == nullptr) fail(TUTTI_ERROR_UNSUPPORTED, "has no peer access to this GPU; see TUTTI_PEER_SLOTS");
  if (notice.kind == Notice::kLegacyOffer) {
    const MemoryScope scope{*made.gpu};
    device::Address address = 0;
    device::check(device::driver().ipc_open(&address, notice.handle, device::kIpcEnablesPeerAccess),
                  "open the allocation");
    return made.legacy = address;
  }
  if (made.chunks == nullptr) made.chunks = std::make_unique<AddressRange>(made.gpu, notice.whole_bytes);
  made.chunks->map(notice.offset, Backing{made.gpu, notice.bytes, std::move(file)});
  made.chunks->allow(notice.offset, notice.bytes, *made.gpu);
  return device::address_of(made.chunks->base());
}

}  // namespace tutti::transport
