// Multicast objects, with the rules that cuda.h gives. Where the driver would block until all GPUs are added, this one
// refuses. It takes one binding for each GPU, at the start of the object and of the memory.
#include "tests/fake_driver/multicast.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>

#include "tests/fake_driver/physical.hpp"

namespace tutti::fake {
namespace {

std::size_t multicast_unit() {
  const char* mib = std::getenv("FAKE_MULTICAST_MIB");  // NOLINT(concurrency-mt-unsafe): tests set it early.
  return mib != nullptr ? std::stoul(mib) << 20U : kGranularity;
}

/// The start of an object's file, through which its processes share it.
struct Team {
  struct Member {
    bool is_added;
    int process;        // That bound memory here,
    int file;           // which it holds open,
    std::size_t bytes;  // or 0.
  };
  unsigned devices;
  bool is_shareable;
  std::array<Member, 64> members;  // By GPU.

  [[nodiscard]] bool is_complete() const { return std::ranges::count(members, true, &Member::is_added) == devices; }
};

struct MulticastMapping {
  Physical object;
  bool is_allowed = false;
  std::vector<std::byte*> parts;  // Mapped at the first access, since peers may bind after this process has mapped.
};

struct MulticastTable {
  std::mutex mutex;
  std::map<Address, MulticastMapping> mappings;
  std::string refused;
  std::size_t accesses = 0;
  int bindings = 0;
};

/// Lets `change` work on the object's team, while no other thread or process does. The caller holds the table's mutex.
template <typename Change>
Result with_team(const Physical& object, Change change) {
  if (object.gpu != kMulticastObject) return kInvalidValue;
  flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  fcntl(object.file, F_SETLKW, &whole);
  Team team{};
  Result result = pread(object.file, &team, sizeof team, 0) < 0 ? kInvalidHandle : change(team);
  if (result == kSuccess && pwrite(object.file, &team, sizeof team, 0) < 0) result = kOutOfMemory;
  whole.l_type = F_UNLCK;
  fcntl(object.file, F_SETLK, &whole);
  return result;
}

/// Runs the body of a driver function.
template <typename Body>
Result multicast_call(const char* function, Body body) {
  int supported = 0;
  if (const Result result = cuDeviceGetAttribute(&supported, device::kMulticastSupported, 0); result != kSuccess)
    return result;
  if (supported == 0) return kNotSupported;
  auto& table = the<MulticastTable>();
  const std::lock_guard lock{table.mutex};
  if (table.refused != function) return body(table);
  table.refused.clear();
  return kSystemNotReady;
}

[[noreturn]] void fault(const char* what) {
  std::fprintf(stderr, "a kernel's multicast access %s\n", what);
  std::abort();
}

/// It leaves out the part of a process that has ended.
void map_parts(MulticastMapping& mapping) {
  static_cast<void>(with_team(mapping.object, [&](const Team& team) {
    for (const Team::Member& member : team.members) {
      if (member.bytes != mapping.object.bytes) continue;
      const std::string path = "/proc/" + std::to_string(member.process) + "/fd/" + std::to_string(member.file);
      const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
      if (file < 0) continue;
      void* const part = mmap(nullptr, member.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      if (part != MAP_FAILED) mapping.parts.push_back(static_cast<std::byte*>(part));
      close(file);
    }
    return kSuccess;
  }));
}

}  // namespace

void fake_refuse_multicast(const char* function) {
  const std::lock_guard lock{the<MulticastTable>().mutex};
  the<MulticastTable>().refused = function;
}

std::size_t fake_multicast_accesses() {
  const std::lock_guard lock{the<MulticastTable>().mutex};
  return the<MulticastTable>().accesses;
}

int fake_multicast_bindings() {
  const std::lock_guard lock{the<MulticastTable>().mutex};
  return the<MulticastTable>().bindings;
}

Result cuMulticastGetGranularity(std::size_t* bytes, const MulticastProperties* /*properties*/, int option) {
  return multicast_call(__func__, [&](MulticastTable& /*table*/) {
    *bytes = option == device::kMinimumMulticastGranularity ? multicast_unit() : 256 * kGranularity;
    return kSuccess;
  });
}

Result cuMulticastCreate(Allocation* object, const MulticastProperties* properties) {
  return multicast_call(__func__, [&](MulticastTable& /*table*/) {
    const std::size_t bytes = properties->bytes;
    if (properties->devices == 0 || bytes == 0 || bytes % multicast_unit() != 0 || properties->flags != 0)
      return kInvalidValue;
    const Team team{properties->devices, properties->handle_types != 0};
    const int file = memfd_create("fake multicast object", MFD_CLOEXEC);
    if (file < 0) return kOutOfMemory;
    if (pwrite(file, &team, sizeof team, 0) < 0 ||
        pwrite(file, &kMulticastObject, sizeof kMulticastObject, static_cast<off_t>(bytes)) < 0) {
      close(file);
      return kOutOfMemory;
    }
    *object = device::address_of(new Physical{file, bytes, kMulticastObject, team.is_shareable});
    return kSuccess;
  });
}

Result cuMulticastAddDevice(Allocation object, int ordinal) {
  return multicast_call(__func__, [&](MulticastTable& /*table*/) {
    return with_team(physical(object), [&](Team& team) {
      if (gpu_of(ordinal) < 0) return kInvalidDevice;
      Team::Member& member = team.members.at(gpu_of(ordinal));
      if (member.is_added || team.is_complete()) return kInvalidValue;
      member.is_added = true;
      return kSuccess;
    });
  });
}

Result cuMulticastBindMem(Allocation object, std::size_t object_offset, Allocation allocation, std::size_t offset,
                          std::size_t bytes, std::uint64_t flags) {
  return multicast_call(__func__, [&](MulticastTable& table) {
    return with_team(physical(object), [&](Team& team) {
      const Physical& memory = physical(allocation);
      if (!team.is_complete()) return kIllegalState;
      if (flags != 0 || bytes == 0 || (object_offset | offset | bytes) % multicast_unit() != 0 ||
          object_offset + bytes > physical(object).bytes || offset + bytes > memory.bytes || memory.gpu < 0 ||
          (team.is_shareable && !memory.exports))
        return kInvalidValue;
      Team::Member& member = team.members.at(memory.gpu);
      if (!member.is_added) return kInvalidDevice;
      if (member.bytes != 0 || object_offset != 0 || offset != 0) return kNotSupported;
      member = {true, getpid(), fcntl(memory.file, F_DUPFD_CLOEXEC, 0), bytes};
      ++table.bindings;
      return kSuccess;
    });
  });
}

Result cuMulticastUnbind(Allocation object, int ordinal, std::size_t offset, std::size_t bytes) {
  return multicast_call(__func__, [&](MulticastTable& table) {
    return with_team(physical(object), [&](Team& team) {
      if (gpu_of(ordinal) < 0) return kInvalidDevice;
      Team::Member& member = team.members.at(gpu_of(ordinal));
      if (member.process != getpid() || offset != 0 || bytes != member.bytes) return kInvalidValue;
      close(member.file);
      member = {.is_added = true};
      --table.bindings;
      return kSuccess;
    });
  });
}

bool is_multicast(Address address) {
  const std::lock_guard lock{the<MulticastTable>().mutex};
  return the<MulticastTable>().mappings.contains(address);
}

Result map_multicast(Address address, Allocation object) {
  auto& table = the<MulticastTable>();
  const std::lock_guard lock{table.mutex};
  if (table.mappings.contains(address) || address % multicast_unit() != 0) return kInvalidValue;
  Physical own = physical(object);
  const Result result = with_team(own, [](const Team& team) { return team.is_complete() ? kSuccess : kIllegalState; });
  if (result != kSuccess) return result;
  own.file = fcntl(own.file, F_DUPFD_CLOEXEC, 0);
  table.mappings.emplace(address, MulticastMapping{own});
  return kSuccess;
}

Result allow_multicast(Address address, std::size_t bytes, int gpu) {
  const std::lock_guard lock{the<MulticastTable>().mutex};
  MulticastMapping& mapping = the<MulticastTable>().mappings.at(address);
  return with_team(mapping.object, [&](const Team& team) {
    if (bytes != mapping.object.bytes || gpu < 0 || !team.members.at(gpu).is_added) return kInvalidValue;
    mapping.is_allowed = true;
    return kSuccess;
  });
}

Result unmap_multicast(Address address, std::size_t bytes) {
  auto& table = the<MulticastTable>();
  const std::lock_guard lock{table.mutex};
  const MulticastMapping& mapping = table.mappings.at(address);
  if (bytes != mapping.object.bytes) return kInvalidValue;
  for (std::byte* const part : mapping.parts) munmap(part, bytes);
  close(mapping.object.file);
  table.mappings.erase(address);
  return kSuccess;
}

MulticastTargets multicast_targets(Address address) {
  auto& table = the<MulticastTable>();
  const std::lock_guard lock{table.mutex};
  const auto after = table.mappings.upper_bound(address);
  if (after == table.mappings.begin()) fault("is at no multicast address");
  auto& [start, mapping] = *std::prev(after);
  if (address - start >= mapping.object.bytes || !mapping.is_allowed) fault("is at no address that it may use");
  if (address % 16 != 0) fault("is misaligned");
  if (mapping.parts.empty()) map_parts(mapping);
  ++table.accesses;
  return {mapping.parts, address - start};
}

}  // namespace tutti::fake
