// Streams, events and the work that is not a kernel.
#include "tests/fake_driver/streams.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace tutti::fake {
namespace {

constexpr Address kPerThreadStream = 2;  // 0 and 1 name the legacy stream.
constexpr unsigned kExternalEvent = 1;

std::atomic_ref<std::uint32_t> word_at(Address address) {
  return std::atomic_ref{*reinterpret_cast<std::uint32_t*>(device::pointer_to(address))};
}

Result spoil(Capture& capture, Result result) {
  capture.spoilt = true;
  return result;
}

Result end_of(Stream stream, Mark* mark) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  StreamState* state = timeline.find(stream);
  if (state == nullptr) return kInvalidHandle;
  if (state->capture != nullptr) return spoil(*state->capture, kCaptureUnsupported);
  *mark = timeline.in_order(*state).end();
  return kSuccess;
}

Result end_of(Event event, Mark* mark) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  const auto state = timeline.find(event);
  if (state == nullptr) return kInvalidHandle;
  if (const auto capture = state->capture.lock()) return spoil(*capture, kCapturedEvent);
  *mark = state->mark;
  return kSuccess;
}

template <typename Handle>
Result settle(Handle handle, bool wait) {
  if (check_unsafe_call() == kCaptureUnsupported) return kCaptureUnsupported;
  Mark mark;
  if (const Result result = end_of(handle, &mark); result != kSuccess) return result;
  if (wait) mark.wait();
  return mark.reached() ? kSuccess : kNotReady;
}

}  // namespace

StreamState* Timeline::create(int ordinal, bool blocking) {
  if (destroyed_streams.empty()) destroyed_streams.push_back(std::make_shared<StreamState>());
  const std::shared_ptr<StreamState> state = std::move(destroyed_streams.back());
  destroyed_streams.pop_back();
  *state = {ordinal, blocking, stream_count++};
  streams[state.get()] = state;
  return state.get();
}

StreamState* Timeline::find(Stream stream) {
  if (device::address_of(stream) > kPerThreadStream) return streams.contains(stream) ? streams[stream].get() : nullptr;
  const int ordinal = current_ordinal();
  if (ordinal < 0) return nullptr;
  StreamState*& state = device::address_of(stream) == kPerThreadStream
                            ? thread_streams[{std::this_thread::get_id(), ordinal}]
                            : legacy_streams[ordinal];
  if (state == nullptr) state = create(ordinal, true);
  return state;
}

std::shared_ptr<EventState> Timeline::find(Event event) { return events.contains(event) ? events[event] : nullptr; }

Queue& Timeline::in_order(StreamState& stream) {
  const StreamState* legacy = legacy_streams[stream.ordinal];
  if (&stream == legacy) {
    for (const auto& [handle, other] : streams) {
      if (other->blocking && other->ordinal == stream.ordinal) stream.queue->follow(other->queue->end());
    }
  } else if (stream.blocking && legacy != nullptr) {
    stream.queue->follow(legacy->queue->end());
  }
  return *stream.queue;
}

Result enqueue(Stream stream, Task task, int ordinal) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  StreamState* state = timeline.find(stream);
  if (state == nullptr || (ordinal >= 0 && ordinal != state->ordinal)) return kInvalidHandle;
  if (state->capture != nullptr) return capture_node(*state, {.task = std::move(task)});
  timeline.in_order(*state).push(std::move(task));
  return kSuccess;
}

Result cuStreamCreateWithPriority(Stream* stream, unsigned flags, int /*priority*/) {
  if (current_ordinal() < 0) return kInvalidContext;
  const std::lock_guard lock{the<Timeline>().mutex};
  *stream = reinterpret_cast<Stream>(the<Timeline>().create(current_ordinal(), (flags & 1U) == 0));
  return kSuccess;
}

Result cuStreamDestroy_v2(Stream stream) {
  const std::lock_guard lock{the<Timeline>().mutex};
  auto entry = the<Timeline>().streams.extract(stream);
  if (entry.empty()) return kInvalidHandle;
  entry.mapped()->capture = nullptr;
  the<Timeline>().destroyed_streams.push_back(std::move(entry.mapped()));
  return kSuccess;
}

// On an H200 this spoils the stream's capture, whatever its mode.
Result cuStreamGetId(Stream stream, std::uint64_t* id) {
  const std::lock_guard lock{the<Timeline>().mutex};
  const StreamState* state = the<Timeline>().find(stream);
  if (state == nullptr) return kInvalidHandle;
  if (state->capture != nullptr) return spoil(*state->capture, kCaptureUnsupported);
  *id = state->id;
  return kSuccess;
}

Result cuStreamSynchronize(Stream stream) { return settle(stream, true); }
Result cuStreamQuery(Stream stream) { return settle(stream, false); }
Result cuEventSynchronize(Event event) { return settle(event, true); }
Result cuEventQuery(Event event) { return settle(event, false); }

Result cuCtxSynchronize() {
  if (const Result result = check_unsafe_call(); result != kSuccess) return result;
  std::vector<Mark> marks;
  {
    const std::lock_guard lock{the<Timeline>().mutex};
    for (const auto& [handle, stream] : the<Timeline>().streams) {
      if (stream->ordinal == current_ordinal()) marks.push_back(stream->queue->end());
    }
  }
  for (const Mark& mark : marks) mark.wait();
  return kSuccess;
}

Result cuEventCreate(Event* event, unsigned /*flags*/) {
  if (current_ordinal() < 0) return kInvalidContext;
  const auto state = std::make_shared<EventState>();
  const std::lock_guard lock{the<Timeline>().mutex};
  the<Timeline>().events[state.get()] = state;
  *event = reinterpret_cast<Event>(state.get());
  return kSuccess;
}

Result cuEventDestroy_v2(Event event) {
  const std::lock_guard lock{the<Timeline>().mutex};
  return the<Timeline>().events.erase(event) == 1 ? kSuccess : kInvalidHandle;
}

Result cuEventRecord(Event event, Stream stream) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  const auto recorded = timeline.find(event);
  StreamState* state = timeline.find(stream);
  if (recorded == nullptr || state == nullptr) return kInvalidHandle;
  *recorded = state->capture != nullptr ? EventState{{}, state->capture, state->frontier}
                                        : EventState{timeline.in_order(*state).end()};
  return kSuccess;
}

Result cuStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  const auto awaited = timeline.find(event);
  StreamState* state = timeline.find(stream);
  if (awaited == nullptr || state == nullptr) return kInvalidHandle;
  if (flags == kExternalEvent) {
    return state->capture == nullptr ? kIllegalState : capture_node(*state, {.awaits = awaited});
  }
  if (const auto capture = awaited->capture.lock()) {
    if (state->capture != nullptr && state->capture != capture) return spoil(*state->capture, kCaptureMerge);
    state->capture = capture;
    for (const Node* node : awaited->frontier) {
      if (std::find(state->frontier.begin(), state->frontier.end(), node) == state->frontier.end()) {
        state->frontier.push_back(node);
      }
    }
    return kSuccess;
  }
  if (state->capture == nullptr) {
    timeline.in_order(*state).follow(awaited->mark);
  } else if (awaited->mark.queue != nullptr) {
    return spoil(*state->capture, kCaptureIsolation);
  }
  return kSuccess;
}

Result cuMemcpyAsync(Address to, Address from, std::size_t bytes, Stream stream) {
  if (current_ordinal() < 0) return kInvalidContext;
  if (bytes == 0) return kSuccess;
  int capturing = 0;
  cuStreamGetCaptureInfo_v2(stream, &capturing, nullptr, nullptr, nullptr, nullptr);
  const std::byte* source = device::pointer_to(from);
  // The driver reads pageable memory before the call returns, and waits until it has written such memory.
  if (capturing == 0 && is_pageable(from) && !is_pageable(to)) {
    return enqueue(stream, [to, staged = std::vector(source, source + bytes)] {
      std::memcpy(device::pointer_to(to), staged.data(), staged.size());
    });
  }
  const Result result = enqueue(stream, [=] { std::memmove(device::pointer_to(to), source, bytes); });
  if (Mark mark; capturing == 0 && is_pageable(to) && end_of(stream, &mark) == kSuccess) mark.wait();
  return result;
}

Result cuMemsetD8Async(Address address, unsigned char value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return kSuccess;
  if (is_pageable(address)) return kInvalidValue;
  return enqueue(stream, [=] { std::memset(device::pointer_to(address), value, bytes); });
}

Result cuLaunchHostFunc(Stream stream, HostFunction function, void* data) {
  return enqueue(stream, [=] { function(data); });
}

Result cuStreamWriteValue32_v2(Stream stream, Address address, std::uint32_t value, unsigned /*flags*/) {
  if (is_pageable(address)) return kInvalidValue;
  return enqueue(stream, [=] { word_at(address).store(value); });
}

Result cuStreamWaitValue32_v2(Stream stream, Address address, std::uint32_t value, unsigned flags) {
  if (is_pageable(address)) return kInvalidValue;
  return enqueue(stream, [=] {
    const auto holds = [&](std::uint32_t word) {
      const std::array outcomes{static_cast<std::int32_t>(word - value) >= 0, word == value, (word & value) != 0,
                                ~(word | value) != 0};
      return outcomes[flags & 3U];
    };
    while (!holds(word_at(address).load())) std::this_thread::sleep_for(std::chrono::microseconds{50});
  });
}

}  // namespace tutti::fake
