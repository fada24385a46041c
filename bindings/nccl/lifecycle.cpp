// The functions that ask about communicators and end them.
#include "bindings/nccl/group.hpp"

using namespace tutti::nccl;

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return guarded([&] {
    required(size, "count") = Comm::find(comm)->size;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded([&] {
    required(rank, "rank") = Comm::find(comm)->rank;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded([&] {
    const Home home = Comm::find(comm)->home;
    required(device, "device") = home.kind == TUTTI_HOME_DEVICE ? home.device : -1;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return guarded([&] {
    const std::shared_ptr<Comm> found = Comm::find(comm);
    required(error, "asyncError") = guarded([&] { return found->poll(); });
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = Comm::find(comm);
    if (auto open = Comm::Phase::kOpen; !found->phase.compare_exchange_strong(open, Comm::Phase::kFinalized)) {
      refuse(ncclInvalidArgument, "the communicator is already finalized or revoked; destroy it");
    }
    group.add_job(found, [&ending = *found] { ending.check(tutti_comm_flush(ending.raw())); }, true);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = Comm::find(comm);
    const auto job = [&ending = *found] {
      // NCCL lets enqueued calls finish, where Tutti would cancel them.
      const tutti_status_t status = tutti_comm_flush(ending.raw());
      ending.withdraw();
      // The last chance to say that results were wrong. That a peer left first is no news at this point.
      const bool peer_left = status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_ABORTED;
      if (!peer_left && !ending.failure_reported()) ending.check(status);
    };
    group.add_job(found, job, false);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return guarded_in_group([&] {
    const std::shared_ptr<Comm> found = Comm::find(comm);
    found->withdraw();
    tutti_comm_abort(found->raw());
    // Inside a group, all are aborted before any is freed: freeing GPU memory may wait for another one's kernel.
    return as_group([&](Group& group) { group.add_job(found, [] {}, false); });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  if (comm == nullptr) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = Comm::find(comm);
    if (flags != 0) refuse(ncclInvalidArgument, "the revoke flags are {:#x}; pass NCCL_REVOKE_DEFAULT", flags);
    if (found->phase != Comm::Phase::kOpen) refuse(ncclInvalidArgument, "the communicator is finalized or revoked");
    found->revoke();
    group.add_job(found, [&ending = *found] { tutti_comm_flush(ending.raw()); }, true);
  });
}
