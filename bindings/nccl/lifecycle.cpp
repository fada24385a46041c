// The functions that ask about communicators and end them.
#include "bindings/nccl/group.hpp"

using namespace tutti::nccl;

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return guarded([&] {
    required(size, "count") = describe_comm(comm)->size;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded([&] {
    required(rank, "rank") = describe_comm(comm)->rank;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded([&] {
    const Home home = describe_comm(comm)->home;
    required(device, "device") = home.kind == TUTTI_HOME_DEVICE ? home.device : -1;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  return guarded([&] {
    const std::shared_ptr<Comm> found = find_comm(comm);
    const ncclCommProperties_t given =
        read_versioned(required(properties, "props"), "NCCL_COMM_PROPERTIES_INITIALIZER");
    const ncclCommProperties_t known{.size = given.size,
                                     .version = given.version,
                                     .rank = found->rank,
                                     .nRanks = found->size,
                                     .cudaDev = found->home.kind == TUTTI_HOME_DEVICE ? found->home.device : -1,
                                     .nvmlDev = -1,
                                     .nLsaTeams = found->size};
    // Not sizeof: the caller's struct has a field where this one has its last padding.
    constexpr std::size_t kKnownBytes = offsetof(ncclCommProperties_t, nLsaTeams) + sizeof known.nLsaTeams;
    void* bytes = properties;
    std::memset(bytes, 0, given.size);
    std::memcpy(bytes, &known, std::min(given.size, kKnownBytes));
    return ncclSuccess;
  });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, std::uint64_t* value) {
  return guarded([&] {
    const std::shared_ptr<Comm> found = find_comm(comm);
    if (statistic < ncclStatGpuMemSuspend || statistic > ncclStatGpuMemTotal) {
      refuse(ncclInvalidArgument, "{} is no ncclCommMemStat_t", static_cast<int>(statistic));
    }
    found->await_background();
    tutti_comm_info_t info{.struct_size = sizeof(tutti_comm_info_t)};
    found->check(tutti_comm_info(found->raw(), &info));
    // None of it can be suspended.
    required(value, "value") = statistic >= ncclStatGpuMemPersist ? info.device_bytes : 0;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return guarded([&] {
    const std::shared_ptr<Comm> found = find_comm(comm);
    required(error, "asyncError") = guarded([&] { return found->poll(); });
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr || is_inherited(comm)) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = find_comm(comm);
    if (found->state != Comm::State::kOpen) {
      refuse(ncclInvalidArgument, "the communicator is already finalized or revoked; destroy it");
    }
    group.add_undo([found] { found->change_state(Comm::State::kFinalized, Comm::State::kOpen); });
    found->change_state(Comm::State::kOpen, Comm::State::kFinalized);
    group.add_operation(found, [&ending = *found] { ending.check(tutti_comm_flush(ending.raw())); }, true);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr || is_inherited(comm)) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = find_comm(comm);
    const auto operation = [&ending = *found] {
      // NCCL lets enqueued calls finish, where Tutti would cancel them.
      const tutti_status_t status = tutti_comm_flush(ending.raw());
      withdraw(ending);
      // The last chance to say that results were wrong. That a peer left first is no news at this point.
      const bool peer_left = status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_ABORTED;
      if (!peer_left && !ending.failure_reported()) ending.check(status);
    };
    group.add_operation(found, operation, false);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr || is_inherited(comm)) return ncclSuccess;
  return guarded_in_group([&] {
    const std::shared_ptr<Comm> found = find_comm(comm);
    withdraw(*found);
    found->state = Comm::State::kAborted;
    found->abort();
    // Inside a group, all are aborted before any is freed: freeing GPU memory may wait for another one's kernel.
    return as_group([&](Group& group) { group.add_operation(found, [] {}, false); });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  if (comm == nullptr || is_inherited(comm)) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = find_comm(comm);
    if (flags != 0) refuse(ncclInvalidArgument, "the revoke flags are {:#x}; pass NCCL_REVOKE_DEFAULT", flags);
    if (found->state != Comm::State::kOpen) refuse(ncclInvalidArgument, "the communicator is finalized or revoked");
    found->revoke();
    group.add_operation(found, [&ending = *found] { tutti_comm_flush(ending.raw()); }, true);
  });
}
