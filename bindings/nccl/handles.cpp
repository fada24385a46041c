#include "bindings/nccl/handles.hpp"

#include <deque>

#include "bindings/nccl/process.hpp"

namespace tutti::nccl {
namespace {

struct Handles {
  struct Entry {
    std::shared_ptr<Comm> comm;
    unsigned generation;
  };
  std::deque<ncclComm> issued;
  std::map<ncclComm_t, Entry> live;
};

/// Null until the first handle, and never destroyed: exit handlers use handles, and a program may exit with
/// communicators open, after the driver has shut down.
Handles* handles = nullptr;

const Handles::Entry* entry_of(ncclComm_t handle) {
  if (handles == nullptr) return nullptr;
  const auto found = handles->live.find(handle);
  return found != handles->live.end() ? &found->second : nullptr;
}

const Handles::Entry& required_entry(ncclComm_t handle) {
  const Handles::Entry* entry = entry_of(handle);
  if (entry == nullptr) {
    refuse(ncclInvalidArgument, "the communicator is {}", handle == nullptr ? "NULL" : "destroyed, or not Tutti's");
  }
  return *entry;
}

}  // namespace

ncclComm_t publish(const std::shared_ptr<Comm>& comm) {
  const std::lock_guard lock{process_mutex()};
  if (handles == nullptr) handles = new Handles;
  comm->handle = &handles->issued.emplace_back(ncclComm{comm.get()});
  handles->live.emplace(comm->handle, Handles::Entry{comm, fork_generation()});
  return comm->handle;
}

void withdraw(const Comm& comm) noexcept {
  const std::lock_guard lock{process_mutex()};
  if (comm.handle != nullptr) handles->live.erase(comm.handle);
}

std::shared_ptr<Comm> find_comm(ncclComm_t handle) {
  const std::lock_guard lock{process_mutex()};
  const Handles::Entry& entry = required_entry(handle);
  if (entry.generation != fork_generation()) {
    refuse(ncclInvalidUsage, "the communicator belongs to the process that forked this one; create another here");
  }
  return entry.comm;
}

std::shared_ptr<const Comm> describe_comm(ncclComm_t handle) {
  const std::lock_guard lock{process_mutex()};
  return required_entry(handle).comm;
}

bool is_inherited(ncclComm_t handle) noexcept {
  const std::lock_guard lock{process_mutex()};
  const Handles::Entry* entry = entry_of(handle);
  return entry != nullptr && entry->generation != fork_generation();
}

std::vector<std::shared_ptr<Comm>> live_comms() {
  std::vector<std::shared_ptr<Comm>> comms;
  const std::lock_guard lock{process_mutex()};
  if (handles == nullptr) return comms;
  for (const auto& [handle, entry] : handles->live) {
    if (entry.generation == fork_generation()) comms.push_back(entry.comm);
  }
  return comms;
}

}  // namespace tutti::nccl
