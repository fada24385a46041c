#include "exec/gpu/registrations.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace tutti::exec {

using transport::Segment;

Registrations::Loan::~Loan() {
  if (registration_ == nullptr) return;
  const std::lock_guard lock{owner_->mutex_};
  --registration_->launches;
  owner_->launch_made_.notify_all();
}

void Registrations::Loan::describe(std::uint64_t data, tutti_peer_buffer_t& buffer) const {
  buffer.addresses = reinterpret_cast<const std::uint64_t*>(device::pointer_to(share_->row));
  buffer.offset = data - share_->first;
}

std::shared_ptr<const void> Registrations::Loan::launched(const StreamState& stream, const EventRef& end) {
  const std::lock_guard lock{owner_->mutex_};
  if (stream.capture == 0) {
    share_->last_call = end;
    return nullptr;
  }
  std::shared_ptr<const void> hold = share_->graphs.lock();
  if (hold == nullptr) share_->graphs = hold = std::make_shared<char>();
  return hold;
}

Registrations::Registrations(const transport::RankContext& context, HomeMemory& memory, Monitor& monitor,
                             const StreamOrder& order)
    : context_{context},
      memory_{memory},
      monitor_{monitor},
      order_{order},
      sharing_{context,
               [this](std::shared_ptr<const void> mapping, bool waits) { unmapper_.add(std::move(mapping), waits); }} {}

Registrations::Registration* Registrations::add(std::uint64_t first, std::uint64_t bytes) {
  const std::lock_guard lock{mutex_};
  longest_ = std::max(longest_, bytes);
  return &by_first_.emplace(first, Registration{first, first + bytes})->second;
}

void Registrations::remove(Registration* registration) {
  const device::ContextScope scope{context_.gpu->context()};
  std::unique_lock lock{mutex_};
  auto entry = by_first_.lower_bound(registration->first);
  while (&entry->second != registration) ++entry;
  const auto node = by_first_.extract(entry);
  launch_made_.wait(lock, [&] { return registration->launches == 0; });
  lock.unlock();
  for (const auto& share : registration->shares) {
    if (share->last_call != nullptr) share->last_call->await();
    // Replays have no events of their own.
    if (!share->graphs.expired()) order_.await(kCollectiveQueue);
    const std::lock_guard retiring{mutex_};
    retire(*share);
  }
  unmap_if_idle();
}

Registrations::Registration* Registrations::covering(std::uint64_t first, std::uint64_t end) {
  for (auto entry = std::make_reverse_iterator(by_first_.upper_bound(first));
       entry != by_first_.rend() && end - entry->first <= longest_; ++entry) {
    if (end <= entry->second.end) return &entry->second;
  }
  return nullptr;
}

bool Registrations::is_taken_unasked(std::uint64_t first) const {
  const AutoRegister setting = context_.settings->auto_register;
  if (setting == AutoRegister::kOff) return false;
  const Segment::Kind kind = Segment::at(first, *context_.gpu).kind;
  return kind == Segment::kMapped || (kind == Segment::kLegacy && setting == AutoRegister::kAll);
}

bool Registrations::is_current(const Share& share) const {
  return std::ranges::all_of(share.segments,
                             [&](const Segment& segment) { return segment.is_still_there(*context_.gpu); });
}

void Registrations::lend(std::uint64_t first, std::uint64_t bytes, const StreamState& stream, Loan& loan) {
  // Each takes addresses in every peer, and time in every tick.
  constexpr std::size_t kMostShares = 1024;
  const std::uint64_t end = first + bytes;
  std::unique_lock lock{mutex_};
  Registration* registration = covering(first, end);
  // Before a replay, nobody can check that memory which its caller never registered is still the same.
  if (registration == nullptr && (stream.capture != 0 || !is_taken_unasked(first))) return;
  if (registration == nullptr) registration = &unasked_;
  ++registration->launches;
  loan.owner_ = this;
  loan.registration_ = registration;

  auto& shares = registration->shares;
  auto found = std::ranges::find_if(shares, [&](const auto& share) {
    if (first < share->first || share->end < end || share->is_zeroed) return false;
    const auto& segments = share->segments;
    if (segments.empty()) return share->first == first && share->end == end;  // A part of it may yet be shareable.
    // A graph must not lose its share because a chunk that it does not use is unmapped.
    const bool has_more = segments.size() > 1 && (segments[1].start <= first || end <= segments.back().start);
    return (!has_more || stream.capture == 0) && is_current(*share);
  });
  if (found == shares.end()) {
    if (shares.size() >= kMostShares) return;
    lock.unlock();
    std::shared_ptr<Share> made = make_share(first, end);
    lock.lock();
    if (made == nullptr) return;
    found = shares.insert(shares.begin(), std::move(made));
    if (shares.size() == kMostShares)
      log(TUTTI_LOG_WARN, context_.control->rank(), "peers have mapped {} ranges, so further ones are staged",
          kMostShares);
  }
  if ((*found)->row != 0) loan.share_ = *found;
}

std::vector<Segment> Registrations::segments_under(std::uint64_t first, std::uint64_t end) const {
  std::vector<Segment> segments;
  for (std::uint64_t next = first; next < end; next = segments.back().start + segments.back().bytes) {
    const Segment& segment = segments.emplace_back(Segment::at(next, *context_.gpu));
    if (segment.kind == Segment::kUnshareable) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "it is not this GPU's memory from cudaMalloc, or from cuMemCreate for export as a file descriptor");
    }
    if (segments.size() > 1 && (segment.kind == Segment::kLegacy || segments.front().kind == Segment::kLegacy))
      fail(TUTTI_ERROR_UNSUPPORTED, "it lies in more than one allocation");
  }
  return segments;
}

/// Null if it should be tried again at the next call.
std::shared_ptr<Registrations::Share> Registrations::make_share(std::uint64_t first, std::uint64_t end) {
  auto share = std::make_shared<Share>(Share{++shares_made_, first, end});
  std::vector<device::Address> addresses;
  try {
    share->segments = segments_under(first, end);
    share->first = share->segments.front().start;
    share->end = share->segments.back().start + share->segments.back().bytes;
    addresses = sharing_.offer(share->number, share->segments);
  } catch (const Error& error) {
    if (!share->segments.empty()) sharing_.withdraw(share->number);
    log(TUTTI_LOG_WARN, context_.control->rank(), "the registered buffer of {} bytes at {:#x} is staged: {}",
        end - first, first, error.what());
    return error.status() == TUTTI_ERROR_TIMEOUT ? nullptr : share;
  }
  share->row = free_row();
  context_.gpu->copy(device::pointer_to(share->row), addresses.data(), std::span{addresses}.size_bytes());
  log(TUTTI_LOG_DEBUG, context_.control->rank(), "peers have mapped {} bytes at {:#x}", share->end - share->first,
      share->first);
  return share;
}

std::uint64_t Registrations::free_row() {
  const std::lock_guard lock{mutex_};
  const auto found = std::ranges::find_if(old_rows_, [](const auto& old) { return old.second.expired(); });
  if (found == old_rows_.end()) return memory_.allocate(sizeof(device::Address) * context_.control->size());
  const std::uint64_t row = found->first;
  old_rows_.erase(found);
  return row;
}

void Registrations::zero_row(Share& share) const {
  if (share.row != 0 && !share.graphs.expired() && !std::exchange(share.is_zeroed, true))
    context_.gpu->zero(device::pointer_to(share.row), sizeof(device::Address) * context_.control->size());
}

/// This rank's calls on the share have ended. The mutex is held.
void Registrations::retire(Share& share) {
  if (share.row == 0) return;
  zero_row(share);
  // A call that ended well has seen its peers finish with the buffer. After any other they may still read it, and
  // unmapping would crash them; so they keep it until their communicator goes.
  if (!context_.failure->raised() && !monitor_.has_stopped()) sharing_.withdraw(share.number);
  old_rows_.emplace_back(share.row, share.graphs);
}

void Registrations::retire_stale(Registration& registration) {
  if (registration.launches != 0) return;
  registration.shares.remove_if([&](const auto& share) {
    if (share->last_call != nullptr && !share->last_call->reached()) return false;
    share->last_call = nullptr;
    if (is_current(*share)) return false;
    if (!share->graphs.expired()) {
      const bool is_news = !share->is_zeroed;
      zero_row(*share);
      if (is_news) {
        log(TUTTI_LOG_ERROR, context_.control->rank(),
            "the memory at {:#x} was freed while it was registered and a graph used it, so a replay until now may have "
            "used the old memory; deregister a buffer before freeing it",
            share->first);
      }
      if (!context_.settings->graph_order || !order_.is_clear({&kCollectiveQueue, 1})) return false;
    }
    retire(*share);
    return true;
  });
}

/// Nothing tells when a caller frees or unmaps memory, which does not return to the GPU while peers have it mapped.
void Registrations::tick() try {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock || (by_first_.empty() && unasked_.shares.empty()) || context_.failure->raised()) return;
  const device::ContextScope scope{context_.gpu->context()};
  retire_stale(unasked_);
  for (auto& entry : by_first_) retire_stale(entry.second);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the process is exiting, or its calls report the GPU's fault.
}

void Registrations::close() noexcept try {
  unmapper_.stop();
  // A graph may outlive the communicator, and with it the peers' mappings.
  const std::lock_guard lock{mutex_};
  for (const auto& entry : by_first_) {
    for (const auto& share : entry.second.shares) zero_row(*share);
  }
} catch (...) {
  log(TUTTI_LOG_WARN, context_.control->rank(), "{}",
      current_error().what());  // A broken context runs nothing any more.
}

}  // namespace tutti::exec
