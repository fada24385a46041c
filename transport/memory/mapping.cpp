#include "transport/memory/mapping.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>

#include "base/error.hpp"

namespace tutti::transport {
namespace {

/// Driver 580 corrupts its heap when threads map or unmap one allocation at the same time. Unmapping may wait for
/// kernels, which may wait for a new link, so it has a lock of its own.
std::mutex mapping_mutex;
std::mutex unmapping_mutex;

device::AllocationProperties allocation_properties(const device::Gpu& gpu) {
  const bool can_export = gpu.attribute(device::kExportsDescriptors) != 0;
  return {.handle_types = can_export ? device::kDescriptorHandle : 0, .location = gpu.ordinal()};
}

[[noreturn]] void lack_shared_memory(std::size_t bytes, const std::string& cause) {
  fail(TUTTI_ERROR_OUT_OF_MEMORY,
       "cannot reserve {} bytes of shared host memory ({}); raise that limit, ask for less or lower max_channels",
       bytes, cause);
}

[[noreturn]] void lack_descriptor(int error) {
  fail(TUTTI_ERROR_SYSTEM, "cannot open a descriptor for shared memory ({}); raise the limit with 'ulimit -n'",
       describe_errno(error));
}

}  // namespace

std::size_t mapping_unit(const device::Gpu* gpu) {
  if (gpu == nullptr) return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const MemoryScope scope{*gpu};
  const device::AllocationProperties properties = allocation_properties(*gpu);
  std::size_t unit = 0;
  device::check(device::driver().mem_get_granularity(&unit, &properties, device::kMinimumGranularity),
                "ask for the GPU's page size");
  return unit;
}

Backing::Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes) : gpu_{std::move(gpu)}, bytes_{bytes} {
  if (gpu_ != nullptr) {
    const MemoryScope scope{*gpu_};
    const device::AllocationProperties properties = allocation_properties(*gpu_);
    device::check(device::driver().mem_create(&allocation_, bytes, &properties, 0), "allocate GPU memory");
    return;
  }
  // Going over this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    lack_shared_memory(bytes, fmt::format("'ulimit -f' allows {} bytes", limit.rlim_cur));
  }
  file_ = FileDescriptor{memfd_create("tutti", MFD_CLOEXEC)};
  if (!file_) lack_descriptor(errno);
  if (ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0) lack_shared_memory(bytes, describe_errno(errno));
}

Backing::Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, FileDescriptor file)
    : gpu_{std::move(gpu)}, bytes_{bytes} {
  if (!file) lack_descriptor(EMFILE);  // The kernel drops a descriptor that its receiver has no room for.
  if (gpu_ == nullptr) {
    file_ = std::move(file);
    return;
  }
  const MemoryScope scope{*gpu_};
  const std::lock_guard lock{mapping_mutex};
  device::check(device::driver().mem_import(&allocation_, device::pointer_to(file.get()), device::kDescriptorHandle),
                "import another rank's GPU memory");
}

Backing::Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, device::Address address)
    : gpu_{std::move(gpu)}, bytes_{bytes} {
  const MemoryScope scope{*gpu_};
  device::check(device::driver().mem_retain(&allocation_, device::pointer_to(address)), "look up mapped memory");
}

Backing::Backing(std::shared_ptr<device::Gpu> gpu, const device::MulticastProperties& properties)
    : gpu_{std::move(gpu)}, bytes_{properties.bytes} {
  const MemoryScope scope{*gpu_};
  device::check(device::driver().multicast_create(&allocation_, &properties), "create a multicast object");
}

Backing::~Backing() {
  if (gpu_ == nullptr) return;
  const MemoryScope scope{*gpu_};
  const std::lock_guard lock{unmapping_mutex};
  device::driver().mem_release(allocation_);
}

void Backing::commit(std::size_t offset, std::size_t bytes) const {
  // The kernel would take all the memory there is before it gave up.
  if (struct sysinfo machine{}; sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram) {
    lack_shared_memory(bytes, fmt::format("the machine has {} bytes", machine.totalram * machine.mem_unit));
  }
  while (fallocate(file_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno == EOPNOTSUPP) return;
    if (errno != EINTR) lack_shared_memory(bytes, describe_errno(errno));
  }
}

FileDescriptor Backing::share() const {
  if (gpu_ == nullptr) {
    FileDescriptor copy{fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)};
    if (!copy) lack_descriptor(errno);
    return copy;
  }
  const MemoryScope scope{*gpu_};
  int descriptor = -1;
  device::check(device::driver().mem_export(&descriptor, allocation_, device::kDescriptorHandle, 0),
                "export GPU memory");
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return FileDescriptor{descriptor};
}

AddressRange::AddressRange(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, std::size_t alignment)
    : gpu_{std::move(gpu)}, bytes_{bytes} {
  if (gpu_ == nullptr) {
    void* base = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) lack_shared_memory(bytes, describe_errno(errno));
    base_ = static_cast<std::byte*>(base);
    return;
  }
  const MemoryScope scope{*gpu_};
  device::Address base = 0;
  device::check(device::driver().mem_address_reserve(&base, bytes, std::max(alignment, mapping_unit(gpu_.get())), 0, 0),
                "reserve GPU addresses");
  base_ = device::pointer_to(base);
}

AddressRange::~AddressRange() {
  if (gpu_ == nullptr) {
    munmap(base_, bytes_);
    return;
  }
  const MemoryScope scope{*gpu_};
  const std::lock_guard lock{unmapping_mutex};
  for (const auto& [offset, bytes] : gpu_mappings_)
    device::driver().mem_unmap(device::address_of(base_ + offset), bytes);
  device::driver().mem_address_free(device::address_of(base_), bytes_);
}

void AddressRange::map(std::size_t offset, const Backing& memory) {
  if (gpu_ == nullptr) {
    if (mmap(base_ + offset, memory.bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.file_.get(), 0) ==
        MAP_FAILED) {
      lack_shared_memory(memory.bytes_, describe_errno(errno));
    }
    return;
  }
  const MemoryScope scope{*gpu_};
  const std::lock_guard lock{mapping_mutex};
  gpu_mappings_.reserve(gpu_mappings_.size() + 1);
  device::check(device::driver().mem_map(device::address_of(base_ + offset), memory.bytes_, 0, memory.allocation_, 0),
                "map GPU memory");
  gpu_mappings_.emplace_back(offset, memory.bytes_);
}

void AddressRange::allow(std::size_t offset, std::size_t bytes, const device::Gpu& user) const {
  const MemoryScope scope{user};
  const device::AccessDescription access{.location = user.ordinal()};
  const std::lock_guard lock{mapping_mutex};
  device::check(device::driver().mem_set_access(device::address_of(base_ + offset), bytes, &access, 1),
                "give a GPU access to mapped memory");
}

void prefer_numa_node(std::byte* memory, std::size_t bytes, std::int32_t numa_node) {
  constexpr std::size_t kWordBits = 64;
  std::array<std::uint64_t, 16> nodes{};
  const auto node = static_cast<std::size_t>(numa_node);
  if (node >= nodes.size() * kWordBits) return;
  nodes[node / kWordBits] = std::uint64_t{1} << (node % kWordBits);
  syscall(SYS_mbind, memory, bytes, MPOL_PREFERRED, nodes.data(), nodes.size() * kWordBits, 0);
}

}  // namespace tutti::transport
