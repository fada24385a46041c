// The binary interface of NCCL 2.32, as far as a host program sees it.
#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(performance-enum-size,readability-identifier-naming): the interface fixes sizes and names.
enum ncclResult_t : int {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclTimeout
};

enum ncclDataType_t : int {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2
};

/// Values from `ncclNumOps` on are made by ncclRedOpCreatePreMulSum().
enum ncclRedOp_t : int { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps };
enum ncclScalarResidence_t : int { ncclScalarDevice, ncclScalarHostImmediate };
enum ncclCommMemStat_t : int {
  ncclStatGpuMemSuspend,
  ncclStatGpuMemSuspended,
  ncclStatGpuMemPersist,
  ncclStatGpuMemTotal
};

using ncclComm_t = struct ncclComm*;
using ncclWindow_t = struct ncclWindow*;
using ncclStream = void*;
using ncclEvent = void*;
using ncclParamHandle_t = struct ncclParamHandle*;

struct ncclUniqueId {
  std::array<char, 128> bytes;
};

namespace tutti::nccl {
constexpr int kVersion = 23207;
constexpr int kUnset = INT_MIN;
constexpr unsigned kConfigMagic = 0xcafebeef;
constexpr unsigned kSimInfoMagic = 0x74685283;
constexpr int kNoColor = -1;
constexpr int kSymmetricWindow = 1;
constexpr int kShrinkAbort = 1;
constexpr int kNoEncryption = 0;
}  // namespace tutti::nccl

/// The start of every release's config. The fields after these tune parts of NCCL that Tutti does not have.
struct ncclConfig_t {
  std::size_t size = sizeof(ncclConfig_t);
  unsigned magic = tutti::nccl::kConfigMagic;
  unsigned version = tutti::nccl::kVersion;
  int blocking = tutti::nccl::kUnset;
  int cgaClusterSize = tutti::nccl::kUnset;
  int minCTAs = tutti::nccl::kUnset;
  int maxCTAs = tutti::nccl::kUnset;
};

struct ncclCollConfig_t {
  std::size_t size = sizeof(ncclCollConfig_t);
  unsigned magic = tutti::nccl::kConfigMagic;
  unsigned version = tutti::nccl::kVersion;
  void* ext = nullptr;
  int minCTAs = tutti::nccl::kUnset;
  int maxCTAs = tutti::nccl::kUnset;
  int nvlsCTAs = tutti::nccl::kUnset;
  int cgaClusterSize = tutti::nccl::kUnset;
  const char* algSelection = nullptr;
  int forceAlgSelection = 1;
  int CTAPolicy = tutti::nccl::kUnset;
  std::uint64_t userProfilerTag = 0;
  ncclEvent launchCompletionEvent = nullptr;
};

struct ncclEncryptionConfig_t {
  std::size_t size = sizeof(ncclEncryptionConfig_t);
  unsigned magic = tutti::nccl::kConfigMagic;
  unsigned version = tutti::nccl::kVersion;
  int mode = tutti::nccl::kNoEncryption;
  const char* psk = nullptr;
};

/// The start of every release's properties. Tutti leaves the fields after these at zero, which means "not supported".
struct ncclCommProperties_t {
  std::size_t size = sizeof(ncclCommProperties_t);
  unsigned magic = tutti::nccl::kConfigMagic;
  unsigned version = tutti::nccl::kVersion;
  int rank = 0;
  int nRanks = 0;
  int cudaDev = 0;
  int nvmlDev = 0;
  bool deviceApiSupport = false;
  bool multimemSupport = false;
  int ginType = 0;
  int nLsaTeams = 0;
};

struct ncclSimInfo_t {
  std::size_t size = sizeof(ncclSimInfo_t);
  unsigned magic = tutti::nccl::kSimInfoMagic;
  unsigned version = tutti::nccl::kVersion;
  float estimatedTime = -1;  ///< Microseconds.
};

struct ncclTeam_t {
  int nRanks;
  int rank;
  int stride;
};

#pragma GCC visibility push(default)
extern "C" {
ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);
void ncclResetDebugInit();
void ncclResetDebugInitInternal();

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank, ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* made, int size, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config);
ncclResult_t ncclCommInitAll(ncclComm_t* made, int size, const int* devices);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, ncclConfig_t* config);
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* made, ncclConfig_t* config,
                            int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank, ncclComm_t* made,
                          ncclConfig_t* config);

ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclCommCount(ncclComm_t comm, int* size);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, std::uint64_t* value);

ncclResult_t ncclMemAlloc(void** data, std::size_t bytes);
ncclResult_t ncclMemFree(void* data);
ncclResult_t ncclCommRegister(ncclComm_t comm, void* data, std::size_t bytes, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* data, std::size_t bytes, ncclWindow_t* window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void** data);

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

ncclResult_t ncclAllReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, ncclStream stream);
ncclResult_t ncclReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, ncclStream stream);
ncclResult_t ncclReduceScatter(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, ncclStream stream);
ncclResult_t ncclAllGather(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           ncclStream stream);
ncclResult_t ncclAlltoAll(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream stream);
ncclResult_t ncclBroadcast(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, ncclStream stream);
ncclResult_t ncclBcast(void* buffer, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream stream);
ncclResult_t ncclGather(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        ncclStream stream);
ncclResult_t ncclScatter(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, ncclStream stream);
ncclResult_t ncclSend(const void* send, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream stream);
ncclResult_t ncclRecv(void* recv, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm, ncclStream stream);

ncclResult_t ncclAllReduceConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                              int root, ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                                     ncclRedOp_t op, ncclComm_t comm, ncclStream stream,
                                     const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                 ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config);

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info);

// For features that Tutti lacks.
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);
ncclResult_t ncclPutSignal(const void* send, std::size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           std::size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                           ncclStream stream);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm, ncclStream stream);
ncclResult_t ncclWaitSignal(int count, void* signals, ncclComm_t comm, ncclStream stream);
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclParamBind(ncclParamHandle_t* handle, const char* key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t handle, std::int8_t* value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t handle, std::int16_t* value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t handle, std::int32_t* value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t handle, std::int64_t* value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t handle, std::uint8_t* value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t handle, std::uint16_t* value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t handle, std::uint32_t* value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t handle, std::uint64_t* value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t handle, const char** value);
ncclResult_t ncclParamGet(ncclParamHandle_t handle, void* value, int capacity, int* bytes);
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* length);
ncclResult_t ncclParamGetAllParameterKeys(const char*** keys, int* count);
void ncclParamDumpAll();

// The host side of the device API.
ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int log_bytes, void* handle, void* requirement);
ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t peers, int blocks, int log_bytes, void* handle,
                                              void* requirement);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, std::size_t offset, int peer, void** address);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, std::size_t offset, int peer, void** address);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, std::size_t offset, void** address);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, std::size_t offset, void* multimem, void** address);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, std::size_t offset, int peer, void* endpoint,
                                     std::size_t* place);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, std::size_t offset, void* endpoint, std::size_t* place);
ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, std::size_t offset, int peer, ncclTeam_t team, void* endpoint,
                                    std::size_t* place);
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void* requirements, void* made);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void* device_comm);
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int barriers, void* handle, void* requirement);
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int barriers, void* handle,
                                             void* requirement);
ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, void* handle, void* requirement);
int ncclLLA2ACalcSlots(int elements, int element_bytes);
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, int mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);
}
#pragma GCC visibility pop
// NOLINTEND(performance-enum-size,readability-identifier-naming)
