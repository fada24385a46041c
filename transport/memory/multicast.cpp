// Asked by any rank, rank 0 creates a multicast object and sends it to all. Each rank adds its GPU and tells the
// others. Binding and mapping block in the driver until every GPU is added, and nothing could end that wait, so a rank
// does them only once it has heard from all. The address is given out when all have bound their parts.
#include "transport/memory/multicast.hpp"

#include <algorithm>
#include <bit>
#include <string_view>

namespace tutti::transport {

struct MulticastMemory::Notice {
  std::uint64_t name = 0;
  std::uint64_t bytes = 0;
  Step step = Step::kAsked;
  std::uint32_t padding = 0;
};

MulticastMemory::Group::~Group() {
  addresses.reset();
  if (!is_bound) return;
  const MemoryScope scope{*object->gpu()};
  device::driver().multicast_unbind(object->allocation(), object->gpu()->ordinal(), 0, object->bytes());
}

MulticastMemory::MulticastMemory(const RankContext& context, SymmetricMemory& symmetric)
    : context_{context}, symmetric_{symmetric}, rank_{context.control->rank()}, ranks_{context.control->size()} {
  if (context_.topology->view().multicast == TUTTI_MULTICAST_ON)
    context_.control->handle(Topic::kMulticast, [this](Message message) { receive(std::move(message)); });
}

tutti_symmetric_t MulticastMemory::get(std::uint64_t name, std::uint64_t bytes) {
  const Key key{name, bytes};
  if (const auto found = given_.find(key); found != given_.end()) return found->second;
  const std::uint32_t mode = context_.topology->view().multicast;
  if (mode != TUTTI_MULTICAST_ON && mode != TUTTI_MULTICAST_EMULATED)
    fail(TUTTI_ERROR_UNSUPPORTED, "this communicator has no multicast; give the variant TUTTI_VARIANT_MULTICAST");
  tutti_symmetric_t memory = symmetric_.get(name, bytes);
  if (mode == TUTTI_MULTICAST_ON) memory.multicast = await_address(key);
  return given_[key] = memory;
}

MulticastMemory::Group& MulticastMemory::group_for(const Key& key) {
  const std::lock_guard lock{mutex_};
  Group& group = groups_[key];
  group.steps.resize(ranks_, Step::kAsked);
  return group;
}

void* MulticastMemory::await_address(const Key& key) {
  const Group& group = group_for(key);
  context_.control->send(0, Topic::kMulticast, Writer{}.put(Notice{key.first, key.second}).take());
  const Deadline deadline{context_.settings->timeout_ms};
  constexpr std::chrono::milliseconds kNap{10};
  std::vector<bool> has_left(ranks_);
  while (true) {
    context_.failure->throw_if_raised();
    // Asked first, since a rank has left only once its last message has been handled.
    for (std::int32_t peer = 0; peer < ranks_; ++peer)
      has_left[peer] = context_.control->state_of(peer) == PeerState::kLeft;
    std::unique_lock lock{mutex_};
    const auto slowest = std::ranges::min_element(group.steps);
    if (*slowest == Step::kBound) return group.addresses->base();
    for (std::int32_t peer = 0; peer < ranks_; ++peer) {
      if (!has_left[peer] || group.steps[peer] == Step::kBound) continue;
      context_.failure->throw_if_raised();  // It may have left because of that.
      fail(TUTTI_ERROR_PEER_LOST,
           "rank {} left before rank {} could set up multicast with it; make the same calls on all ranks before "
           "destroying the communicator",
           peer, rank_);
    }
    if (deadline.passed()) {
      fail(TUTTI_ERROR_TIMEOUT,
           "rank {} did not set up multicast within {} ms; check that it and the Fabric Manager run, or set "
           "TUTTI_MULTICAST=off",
           slowest - group.steps.begin(), context_.settings->timeout_ms);
    }
    changed_.wait_for(lock, kNap);
  }
}

void MulticastMemory::announce(const Key& key, Step step) const {
  const Bytes body = Writer{}.put(Notice{key.first, key.second, step}).take();
  for (std::int32_t peer = 0; peer < ranks_; ++peer) context_.control->send(peer, Topic::kMulticast, body);
}

void MulticastMemory::receive(Message message) {
  if (context_.failure->raised()) return;  // A step that threw has left its group half made.
  const auto notice = Reader{message.body}.get<Notice>();
  try {
    take_step({notice.name, notice.bytes}, notice.step, std::move(message));
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_DEVICE && error.status() != TUTTI_ERROR_OUT_OF_MEMORY) throw;
    // The usual remedies for the driver's errors do not help here.
    const std::string_view text = error.what();
    fail(error.status(),
         "multicast failed on rank {}: {}; check that the Fabric Manager runs and that the switch has multicast groups "
         "left, or set TUTTI_MULTICAST=off",
         rank_, text.substr(0, text.find(';')));
  }
}

void MulticastMemory::take_step(const Key& key, Step step, Message message) {
  Group& group = group_for(key);
  const Backing* const part = symmetric_.own_part(key.first, key.second);
  if (part == nullptr) {
    fail(TUTTI_ERROR_SYSTEM,
         "multicast needs GPU memory that all ranks share, and the driver gave none; TUTTI_LOG=warn says why. Free GPU "
         "memory, or set TUTTI_MULTICAST=off");
  }
  if (step == Step::kAsked) return create(key, group, part->bytes());
  if (step == Step::kCreated) {
    if (!group.object) group.object = std::make_unique<Backing>(context_.gpu, part->bytes(), std::move(message.file));
    const MemoryScope scope{*context_.gpu};
    device::check(device::driver().multicast_add_device(group.object->allocation(), context_.gpu->ordinal()),
                  "add its GPU to a multicast object");
    return announce(key, Step::kAdded);
  }
  {
    const std::lock_guard lock{mutex_};
    group.steps[message.from] = step;
    changed_.notify_all();
    if (group.is_bound || std::ranges::min(group.steps) < Step::kAdded) return;
  }
  bind(group, *part);
  announce(key, Step::kBound);
}

void MulticastMemory::create(const Key& key, Group& group, std::size_t bytes) const {
  if (group.object) return;
  const MemoryScope scope{*context_.gpu};
  const device::MulticastProperties properties{.devices = static_cast<unsigned>(ranks_), .bytes = bytes};
  // The recommended granularity can be 512 MiB, which each rank would then have to allocate.
  std::size_t unit = 0;
  device::check(device::driver().multicast_get_granularity(&unit, &properties, device::kMinimumMulticastGranularity),
                "ask for the granularity of multicast");
  if (unit == 0 || bytes % unit != 0) {
    fail(TUTTI_ERROR_SYSTEM,
         "multicast takes multiples of {} bytes here, and a module asked for {}; set TUTTI_MULTICAST=off", unit, bytes);
  }
  group.object = std::make_unique<Backing>(context_.gpu, properties);
  const Bytes body = Writer{}.put(Notice{key.first, key.second, Step::kCreated}).take();
  for (std::int32_t peer = 0; peer < ranks_; ++peer)
    context_.control->send(peer, Topic::kMulticast, body, peer != rank_ ? group.object->share() : FileDescriptor{});
}

void MulticastMemory::bind(Group& group, const Backing& part) const {
  const MemoryScope scope{*context_.gpu};
  device::check(device::driver().multicast_bind(group.object->allocation(), 0, part.allocation(), 0, part.bytes(), 0),
                "bind its memory to a multicast object");
  group.is_bound = true;
  // The address must be a multiple of multicast's granularity too, which divides the size.
  const std::size_t alignment = std::size_t{1} << std::countr_zero(part.bytes());
  group.addresses = std::make_unique<AddressRange>(context_.gpu, part.bytes(), alignment);
  group.addresses->map(0, *group.object);
  group.addresses->allow(0, part.bytes(), *context_.gpu);
}

}  // namespace tutti::transport
