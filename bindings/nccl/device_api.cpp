// NCCL's device API compiles NCCL's own memory layouts into the caller's kernels, so Tutti cannot offer it. Programs
// link against its host side all the same.
#include "bindings/nccl/group.hpp"

using namespace tutti::nccl;

namespace {

ncclResult_t no_device_api(const char* function) {
  return guarded_in_group([&]() -> ncclResult_t {
    refuse(ncclInvalidUsage,
           "{} belongs to NCCL's device API, which Tutti does not offer; use the collectives, write a Tutti module, or "
           "run this program on NCCL",
           function);
  });
}

}  // namespace

ncclResult_t ncclDevCommCreate(ncclComm_t /*comm*/, const void* /*requirements*/, void* /*made*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t /*comm*/, const void* /*device_comm*/) { return no_device_api(__func__); }

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t /*team*/, int /*barriers*/, void* /*handle*/,
                                             void* /*requirement*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t /*comm*/, ncclTeam_t /*team*/, int /*barriers*/,
                                             void* /*handle*/, void* /*requirement*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclLLA2ACreateRequirement(int /*blocks*/, int /*slots*/, void* /*handle*/, void* /*requirement*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGinOutboxCreateRequirement(int /*blocks*/, int /*log_bytes*/, void* /*handle*/,
                                            void* /*requirement*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t /*peers*/, int /*blocks*/, int /*log_bytes*/, void* /*handle*/,
                                              void* /*requirement*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t /*window*/, std::size_t /*offset*/, int /*peer*/,
                                     void** /*address*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t /*window*/, std::size_t /*offset*/, int /*peer*/,
                                      void** /*address*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t /*window*/, std::size_t /*offset*/, void** /*address*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t /*window*/, std::size_t /*offset*/, void* /*multimem*/,
                                          void** /*address*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t /*window*/, std::size_t /*offset*/, int /*peer*/, void* /*endpoint*/,
                                     std::size_t* /*place*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t /*window*/, std::size_t /*offset*/, void* /*endpoint*/,
                                         std::size_t* /*place*/) {
  return no_device_api(__func__);
}

ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t /*window*/, std::size_t /*offset*/, int /*peer*/, ncclTeam_t /*team*/,
                                    void* /*endpoint*/, std::size_t* /*place*/) {
  return no_device_api(__func__);
}

int ncclLLA2ACalcSlots(int /*elements*/, int /*element_bytes*/) {
  no_device_api(__func__);
  return 0;
}

// The teams describe a communicator in which no rank can load from or store to another.

ncclTeam_t ncclTeamWorld(ncclComm_t comm) {
  ncclTeam_t team{0, 0, 1};
  if (ncclCommCount(comm, &team.nRanks) == ncclSuccess) ncclCommUserRank(comm, &team.rank);
  return team;
}

ncclTeam_t ncclTeamLsa(ncclComm_t /*comm*/) { return {1, 0, 1}; }

ncclTeam_t ncclTeamCft(ncclComm_t comm, int /*mode*/) { return ncclTeamLsa(comm); }

ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm) { return ncclTeamLsa(comm); }

ncclTeam_t ncclTeamRail(ncclComm_t comm) { return ncclTeamWorld(comm); }

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}

int ncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam_t team, int rank) { return (rank - team.rank) * team.stride; }
