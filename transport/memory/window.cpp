#include "transport/memory/window.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "transport/memory/mapping.hpp"
#include "transport/memory/peer_access.hpp"

namespace tutti::transport {

/// One allocation, which its windows keep alive.
struct Shareable {
  Shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t requested)
      : bytes{requested},
        memory{gpu, round_up(std::max<std::size_t>(bytes, 1), mapping_unit(gpu.get()))},
        addresses{gpu, memory.bytes()} {
    addresses.map(0, memory);
    if (gpu != nullptr) {
      addresses.allow(0, memory.bytes(), *gpu);
    } else {
      memory.commit(0, memory.bytes());
    }
  }

  std::size_t bytes;
  Backing memory;
  AddressRange addresses;
};

namespace {

constexpr std::size_t kLargestShareable = std::size_t{1} << 46U;

struct ShareableTable {
  std::mutex mutex;
  std::map<device::Address, std::shared_ptr<Shareable>> by_address;
};

ShareableTable& shareable_table() {
  static auto* const table = new ShareableTable;  // Never destroyed: the driver may be gone by then.
  return *table;
}

bool range_holds(device::Address start, std::size_t length, device::Address data, std::size_t bytes) {
  return data >= start && bytes <= length && data - start <= length - bytes;
}

std::shared_ptr<Shareable> find_shareable(device::Address data, std::size_t bytes) {
  ShareableTable& table = shareable_table();
  const std::lock_guard lock{table.mutex};
  auto found = table.by_address.upper_bound(data);
  if (found == table.by_address.begin()) return nullptr;
  --found;
  return range_holds(found->first, found->second->bytes, data, bytes) ? found->second : nullptr;
}

/// What a rank tells the others of its range.
struct WindowShare {
  device::Address origin = 0;  // 0 for a bad range.
  std::uint64_t mapped_bytes = 0;
  std::uint64_t requested_bytes = 0;
  std::uint64_t mappable = 0;
};

template <typename T>
std::vector<T> gather_values(ControlPlane& control, const T& own, const GatherLabel& label) {
  std::vector<T> values;
  for (const Bytes& body : control.all_gather(Writer{}.put(own).take(), label)) values.push_back(Reader{body}.get<T>());
  return values;
}

/// Whether the memory is at the rank's home, and the topology lets it reach all other ranks' homes.
bool window_is_mappable(const RankContext& context, const Backing& memory) {
  const tutti_topology_t& view = context.topology->view();
  if (view.island_count > 1 || view.inner_class == TUTTI_LINK_THROUGH_HOST) return false;
  if (context.gpu == nullptr || memory.gpu() == nullptr) return context.gpu == memory.gpu();
  return context.gpu->ordinal() == memory.gpu()->ordinal();
}

}  // namespace

void* allocate_shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes) {
  if (bytes > kLargestShareable) fail(TUTTI_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes; ask for less", bytes);
  auto shareable = std::make_shared<Shareable>(gpu, bytes);
  std::byte* data = shareable->addresses.base();
  ShareableTable& table = shareable_table();
  const std::lock_guard lock{table.mutex};
  table.by_address[device::address_of(data)] = std::move(shareable);
  return data;
}

std::shared_ptr<const void> free_shareable(void* data) {
  if (data == nullptr) return nullptr;
  ShareableTable& table = shareable_table();
  std::unique_lock lock{table.mutex};
  const auto entry = table.by_address.extract(device::address_of(data));
  lock.unlock();
  if (entry.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{:#x} is not from tutti_mem_alloc, or is free already; free each pointer once",
         device::address_of(data));
  }
  return entry.mapped();
}

struct Window::State {
  /// Sends and receives every descriptor whatever fails, so that none is left for the next window.
  [[nodiscard]] bool map_all(const RankContext& context, const std::vector<WindowShare>& shares);
  void map_rank(const RankContext& context, std::int32_t rank, const Backing& memory);

  device::Address data = 0;
  std::size_t bytes = 0;
  std::size_t stride = 0;
  std::shared_ptr<Shareable> own;
  std::vector<std::shared_ptr<void>> grants;  // Before the view, so that slots go back after the driver's do.
  std::unique_ptr<AddressRange> view;
};

void Window::State::map_rank(const RankContext& context, std::int32_t rank, const Backing& memory) {
  if (view == nullptr) view = std::make_unique<AddressRange>(context.gpu, stride * context.control->size());
  view->map(rank * stride, memory);
  if (context.gpu != nullptr) view->allow(rank * stride, memory.bytes(), *context.gpu);
}

bool Window::State::map_all(const RankContext& context, const std::vector<WindowShare>& shares) {
  ControlPlane& control = *context.control;
  PeerAccess access{context};
  bool mapped = true;
  const auto attempt = [&](std::int32_t peer, const auto& action) {
    try {
      if (mapped) action();
    } catch (const Error& error) {
      access.refused(peer, error);
      mapped = false;
    }
  };
  for (std::int32_t peer = 0; peer < control.size() && context.gpu != nullptr && mapped; ++peer) {
    mapped = grants.emplace_back(access.claim(peer)) != nullptr;
  }
  const auto in_this_process = [&](std::int32_t peer) {
    return control.process_of(peer) == control.process_of(control.rank());
  };
  for (std::int32_t peer = 0; peer < control.size(); ++peer) {
    if (in_this_process(peer)) continue;
    FileDescriptor file;
    attempt(control.rank(), [&] { file = own->memory.share(); });
    control.send(peer, Topic::kWindows, {}, std::move(file));
  }
  const Deadline deadline{context.settings->timeout_ms};
  for (std::int32_t peer = 0; peer < control.size(); ++peer) {
    if (in_this_process(peer)) {
      const auto other = find_shareable(shares[peer].origin, 0);
      mapped = mapped && other != nullptr;
      attempt(peer, [&] { map_rank(context, peer, other->memory); });
    } else {
      Message message = control.receive(peer, Topic::kWindows, deadline);
      mapped = mapped && message.file;
      attempt(peer, [&] {
        map_rank(context, peer, Backing{context.gpu, shares[peer].mapped_bytes, std::move(message.file)});
      });
    }
  }
  return mapped;
}

Window::Window(const RankContext& context, void* data, std::size_t bytes, const GatherLabel& label)
    : state_{std::make_unique<State>()} {
  State& state = *state_;
  state.data = device::address_of(data);
  state.bytes = bytes;
  state.own = find_shareable(state.data, bytes);
  WindowShare own{.requested_bytes = bytes};
  if (state.own != nullptr) {
    own = {device::address_of(origin()), state.own->memory.bytes(), bytes,
           window_is_mappable(context, state.own->memory)};
  }
  const std::vector<WindowShare> shares = gather_values(*context.control, own, label);
  bool mappable = true;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    if (shares[rank].origin == 0) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "the {} bytes that rank {} gave for the window are not within one allocation from tutti_mem_alloc; "
           "allocate them there",
           shares[rank].requested_bytes, rank);
    }
    mappable = mappable && shares[rank].mappable != 0;
    // The driver maps only whole allocations, so a part of one brings the rest along.
    state.stride = std::max<std::size_t>(state.stride, shares[rank].mapped_bytes);
  }
  if (!mappable) return;
  const auto outcomes = gather_values<std::uint8_t>(*context.control, state.map_all(context, shares) ? 1 : 0, label);
  if (std::find(outcomes.begin(), outcomes.end(), 0) != outcomes.end()) {
    state.view.reset();
    state.grants.clear();
  }
}

Window::~Window() = default;

bool Window::contains(const void* data, std::size_t bytes) const {
  return range_holds(state_->data, state_->bytes, device::address_of(data), bytes);
}

bool Window::zero_copy() const { return state_->view != nullptr; }
const std::byte* Window::origin() const { return state_->own->addresses.base(); }
std::byte* Window::view() const { return zero_copy() ? state_->view->base() : nullptr; }
std::size_t Window::stride() const { return state_->stride; }

}  // namespace tutti::transport
