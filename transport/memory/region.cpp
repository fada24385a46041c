#include "transport/memory/region.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kRegionBytes = std::size_t{128} << 20U;  // Addresses only.
constexpr std::size_t kGpuExtentAlignment = 512;  // Keeps two links out of one GPU cache line, of 128 bytes.

struct RegionTable {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<Region>> by_id;
};

}  // namespace

std::shared_ptr<Region> Region::create(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes) {
  Name name{.bytes = bytes};
  if (getrandom(&name.id, sizeof name.id, 0) != sizeof name.id) {
    fail(TUTTI_ERROR_SYSTEM, "cannot get random bytes ({}); allow the getrandom system call", describe_errno(errno));
  }
  return attach(gpu, name);
}

std::shared_ptr<Region> Region::attach(const std::shared_ptr<device::Gpu>& gpu, Name name) {
  auto& table = process_wide<RegionTable>();
  const std::lock_guard lock{table.mutex};
  std::erase_if(table.by_id, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Region> region = table.by_id[name.id].lock();
  if (region == nullptr) table.by_id[name.id] = region = std::make_shared<Region>(gpu, name);
  return region;
}

std::shared_ptr<Region> Region::find(std::uint64_t id) {
  auto& table = process_wide<RegionTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.by_id.find(id);
  return found == table.by_id.end() ? nullptr : found->second.lock();
}

Region::Region(const std::shared_ptr<device::Gpu>& gpu, Name name)
    : gpu_{gpu}, name_{name}, addresses_{gpu, name.bytes} {}

Region::~Region() {
  for (const auto& [offset, gpu] : pinned_) {
    const MemoryScope scope{*gpu};
    device::driver().mem_host_unregister(base() + offset);
  }
}

void Region::grow(std::size_t offset, std::size_t bytes) {
  auto memory = std::make_unique<Backing>(gpu_, bytes);
  const std::lock_guard lock{mutex_};
  addresses_.map(offset, *memory);
  mapped_[offset] = {.bytes = bytes, .memory = std::move(memory)};
}

void Region::adopt(std::size_t offset, std::size_t bytes, FileDescriptor file) {
  const std::lock_guard lock{mutex_};
  if (mapped_.contains(offset)) return;
  addresses_.map(offset, Backing{gpu_, bytes, std::move(file)});
  mapped_[offset].bytes = bytes;
}

std::vector<Region::Piece> Region::pieces(std::size_t offset, std::size_t bytes) const {
  const std::lock_guard lock{mutex_};
  std::vector<Piece> touched;
  for (const auto& [start, piece] : mapped_) {
    if (start < offset + bytes && offset < start + piece.bytes) touched.push_back({start, piece.memory.get()});
  }
  return touched;
}

std::byte* Region::reach(std::size_t offset, std::size_t bytes, const std::shared_ptr<device::Gpu>& user,
                         const std::shared_ptr<void>& grant) {
  const std::lock_guard lock{mutex_};
  std::size_t covered = offset;
  for (auto& [start, piece] : mapped_) {
    if (covered >= offset + bytes || start > covered || start + piece.bytes <= covered) continue;
    if (on_gpu() && !piece.users.contains(user->ordinal())) {
      addresses_.allow(start, piece.bytes, *user);
      piece.users.insert(user->ordinal());
    }
    if (grant != nullptr) grants_.insert(grant);
    covered = start + piece.bytes;
  }
  if (covered < offset + bytes) {
    fail(TUTTI_ERROR_SYSTEM, "part of another rank's queues could not be mapped; check 'ulimit -n' and 'ulimit -v'");
  }
  return on_gpu() || user == nullptr ? base() + offset : pin(offset, bytes, user);
}

std::byte* Region::pin(std::size_t offset, std::size_t bytes, const std::shared_ptr<device::Gpu>& user) {
  const MemoryScope scope{*user};
  if (!pinned_.contains(offset)) {
    decltype(pinned_) entry{{offset, user}};  // Made first, so that nothing can fail once the memory is pinned.
    device::check(device::driver().mem_host_register(base() + offset, bytes, device::kRegisterPortableAndMapped),
                  "pin host queues");
    pinned_.merge(entry);
  }
  device::Address address = 0;
  device::check(device::driver().mem_host_get_device_pointer(&address, base() + offset, 0), "map host queues");
  return device::pointer_to(address);
}

void Arena::open_region(std::size_t bytes) {
  auto region = Region::create(gpu_, std::max<std::size_t>(kRegionBytes, round_up(bytes, mapping_unit(gpu_.get()))));
  // One sparse file stands behind a whole host region, which keeps descriptors and mappings few.
  if (gpu_ == nullptr) region->grow(0, region->name().bytes);
  regions_.push_back(std::move(region));
  used_ = backed_ = 0;
}

Extent Arena::allocate(std::size_t bytes, std::int32_t numa_node) {
  // Host extents are whole pages, since each is pinned by itself.
  bytes = round_up(std::max<std::size_t>(bytes, 1), gpu_ != nullptr ? kGpuExtentAlignment : mapping_unit(nullptr));
  if (auto unused = unused_.extract(bytes)) return std::move(unused.mapped());
  if (regions_.empty() || used_ + bytes > regions_.back()->name().bytes) open_region(bytes);
  Region& region = *regions_.back();
  if (gpu_ == nullptr) {
    prefer_numa_node(region.base() + used_, bytes, numa_node);
    region.pieces(0, 1).front().memory->commit(used_, bytes);
    committed_ += bytes;
  } else {
    if (used_ + bytes > backed_) {
      const std::size_t more = round_up(used_ + bytes - backed_, mapping_unit(gpu_.get()));
      region.grow(backed_, more);
      backed_ += more;
      committed_ += more;
    }
    gpu_->zero(region.reach(used_, bytes, gpu_), bytes);
  }
  used_ += bytes;
  return {regions_.back(), used_ - bytes, bytes};
}

void Arena::put_back(Extent extent) {
  const std::size_t bytes = extent.bytes;
  unused_.emplace(bytes, std::move(extent));
}

}  // namespace tutti::transport
