#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/settings.hpp"
#include "device/driver_constants.hpp"

// What the handles point to, as cuda.h names it: a function must be called through a pointer of its own type.
struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUmod_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphNode_st;
struct CUuserObject_st;

/// The CUDA driver behind one table. The types restate its binary interface, so that no toolkit is needed.
namespace tutti::device {

using Result = int;
using Context = CUctx_st*;
using Stream = CUstream_st*;
using Event = CUevent_st*;
using Module = CUmod_st*;
using Function = CUfunc_st*;
using Graph = CUgraph_st*;
using GraphNode = CUgraphNode_st*;
using UserObject = CUuserObject_st*;
using Address = std::uint64_t;
using Allocation = std::uint64_t;
using Uuid = std::array<std::uint8_t, 16>;
using EdgeData = std::array<std::uint8_t, 8>;
using IpcHandle = std::array<std::uint8_t, 64>;
using HostFunction = void (*)(void*);

struct AllocationProperties {
  int type = kPinnedAllocation;
  int handle_types = kDescriptorHandle;
  int location_type = kLocationIsDevice;
  int location = 0;
  void* unused = nullptr;
  std::array<std::uint8_t, 8> flags{};
};

struct MulticastProperties {
  unsigned devices = 0;
  std::size_t bytes = 0;
  std::uint64_t handle_types = kDescriptorHandle;
  std::uint64_t flags = 0;
};

struct AccessDescription {
  int location_type = kLocationIsDevice;
  int location = 0;
  int flags = kAccessReadWrite;
};

struct LaunchAttribute {
  int id = 0;
  int padding = 0;
  std::array<int, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  Stream stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// X(member, exported symbol, parameters)
// clang-format off
#define TUTTI_DRIVER_FUNCTIONS(X)                                                                                   \
  X(init, cuInit, (unsigned))                                                                                       \
  X(get_error_string, cuGetErrorString, (Result, const char**))                                                     \
  X(device_get_count, cuDeviceGetCount, (int*))                                                                     \
  X(device_get_name, cuDeviceGetName, (char*, int, int))                                                            \
  X(device_get_uuid, cuDeviceGetUuid_v2, (Uuid*, int))                                                              \
  X(device_get_attribute, cuDeviceGetAttribute, (int*, int, int))                                                   \
  X(device_get_pci_bus_id, cuDeviceGetPCIBusId, (char*, int, int))                                                  \
  X(device_can_access_peer, cuDeviceCanAccessPeer, (int*, int, int))                                                \
  X(device_get_p2p_attribute, cuDeviceGetP2PAttribute, (int*, int, int, int))                                       \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, (Context*, int))                                              \
  X(primary_context_release, cuDevicePrimaryCtxRelease_v2, (int))                                                   \
  X(context_get_current, cuCtxGetCurrent, (Context*))                                                               \
  X(context_get_device, cuCtxGetDevice, (int*))                                                                     \
  X(context_get_flags, cuCtxGetFlags, (unsigned*))                                                                  \
  X(context_get_id, cuCtxGetId, (Context, std::uint64_t*))                                                          \
  X(context_push, cuCtxPushCurrent_v2, (Context))                                                                   \
  X(context_pop, cuCtxPopCurrent_v2, (Context*))                                                                    \
  X(pointer_get_attributes, cuPointerGetAttributes, (unsigned, const int*, void**, Address))                        \
  X(mem_alloc, cuMemAlloc_v2, (Address*, std::size_t))                                                              \
  X(mem_free, cuMemFree_v2, (Address))                                                                              \
  X(mem_alloc_async, cuMemAllocAsync, (Address*, std::size_t, Stream))                                              \
  X(mem_free_async, cuMemFreeAsync, (Address, Stream))                                                              \
  X(mem_host_alloc, cuMemHostAlloc, (void**, std::size_t, unsigned))                                                \
  X(mem_free_host, cuMemFreeHost, (void*))                                                                          \
  X(mem_host_register, cuMemHostRegister_v2, (void*, std::size_t, unsigned))                                        \
  X(mem_host_unregister, cuMemHostUnregister, (void*))                                                              \
  X(mem_host_get_device_pointer, cuMemHostGetDevicePointer_v2, (Address*, void*, unsigned))                         \
  X(mem_get_granularity, cuMemGetAllocationGranularity, (std::size_t*, const AllocationProperties*, int))           \
  X(mem_create, cuMemCreate, (Allocation*, std::size_t, const AllocationProperties*, std::uint64_t))                \
  X(mem_release, cuMemRelease, (Allocation))                                                                        \
  X(mem_address_reserve, cuMemAddressReserve, (Address*, std::size_t, std::size_t, Address, std::uint64_t))         \
  X(mem_address_free, cuMemAddressFree, (Address, std::size_t))                                                     \
  X(mem_map, cuMemMap, (Address, std::size_t, std::size_t, Allocation, std::uint64_t))                              \
  X(mem_unmap, cuMemUnmap, (Address, std::size_t))                                                                  \
  X(mem_set_access, cuMemSetAccess, (Address, std::size_t, const AccessDescription*, std::size_t))                  \
  X(mem_export, cuMemExportToShareableHandle, (void*, Allocation, int, std::uint64_t))                              \
  X(mem_import, cuMemImportFromShareableHandle, (Allocation*, void*, int))                                          \
  X(mem_retain, cuMemRetainAllocationHandle, (Allocation*, void*))                                                  \
  X(ipc_export, cuIpcGetMemHandle, (IpcHandle*, Address))                                                           \
  X(ipc_open, cuIpcOpenMemHandle_v2, (Address*, IpcHandle, unsigned))                                               \
  X(ipc_close, cuIpcCloseMemHandle, (Address))                                                                      \
  X(memcpy_async, cuMemcpyAsync, (Address, Address, std::size_t, Stream))                                           \
  X(stream_create, cuStreamCreateWithPriority, (Stream*, unsigned, int))                                            \
  X(stream_destroy, cuStreamDestroy_v2, (Stream))                                                                   \
  X(stream_synchronize, cuStreamSynchronize, (Stream))                                                              \
  X(stream_get_id, cuStreamGetId, (Stream, std::uint64_t*))                                                         \
  X(stream_wait_event, cuStreamWaitEvent, (Stream, Event, unsigned))                                                \
  X(stream_wait_value, cuStreamWaitValue32_v2, (Stream, Address, std::uint32_t, unsigned))                          \
  X(stream_write_value, cuStreamWriteValue32_v2, (Stream, Address, std::uint32_t, unsigned))                        \
  X(stream_get_capture_info, cuStreamGetCaptureInfo_v2,                                                             \
    (Stream, int*, std::uint64_t*, Graph*, const GraphNode**, std::size_t*))                                        \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (int*))                                               \
  X(event_create, cuEventCreate, (Event*, unsigned))                                                                \
  X(event_destroy, cuEventDestroy_v2, (Event))                                                                      \
  X(event_record, cuEventRecord, (Event, Stream))                                                                   \
  X(event_query, cuEventQuery, (Event))                                                                             \
  X(event_synchronize, cuEventSynchronize, (Event))                                                                 \
  X(module_load, cuModuleLoadData, (Module*, const void*))                                                          \
  X(module_unload, cuModuleUnload, (Module))                                                                        \
  X(module_get_function, cuModuleGetFunction, (Function*, Module, const char*))                                     \
  X(function_get_attribute, cuFuncGetAttribute, (int*, int, Function))                                              \
  X(max_active_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, (int*, Function, int, std::size_t))             \
  X(launch_kernel, cuLaunchKernelEx, (const LaunchConfig*, Function, void**, void**))                               \
  X(launch_host_function, cuLaunchHostFunc, (Stream, HostFunction, void*))                                          \
  X(user_object_create, cuUserObjectCreate, (UserObject*, void*, HostFunction, unsigned, unsigned))                 \
  X(user_object_release, cuUserObjectRelease, (UserObject, unsigned))                                               \
  X(graph_retain_user_object, cuGraphRetainUserObject, (Graph, UserObject, unsigned, unsigned))                     \
  X(graph_add_event_record, cuGraphAddEventRecordNode, (GraphNode*, Graph, const GraphNode*, std::size_t, Event))

// CUDA 12.3 gave a graph's edges data, and these functions a second version that takes it. The first stays in use only
// on older drivers, since it refuses to look at an edge that has data.
#define TUTTI_EDGE_FUNCTIONS(X)                                                                                     \
  X(graph_add_edges, cuGraphAddDependencies_v2, (Graph, const GraphNode*, const GraphNode*, const EdgeData*, std::size_t)) \
  X(graph_remove_edges, cuGraphRemoveDependencies_v2,                                                               \
    (Graph, const GraphNode*, const GraphNode*, const EdgeData*, std::size_t))                                      \
  X(node_get_dependencies, cuGraphNodeGetDependencies_v2, (GraphNode, GraphNode*, EdgeData*, std::size_t*))

// These came with CUDA 12.1, and are null in an older driver.
#define TUTTI_MULTICAST_FUNCTIONS(X)                                                                                \
  X(multicast_get_granularity, cuMulticastGetGranularity, (std::size_t*, const MulticastProperties*, int))          \
  X(multicast_create, cuMulticastCreate, (Allocation*, const MulticastProperties*))                                 \
  X(multicast_add_device, cuMulticastAddDevice, (Allocation, int))                                                  \
  X(multicast_bind, cuMulticastBindMem, (Allocation, std::size_t, Allocation, std::size_t, std::size_t, std::uint64_t)) \
  X(multicast_unbind, cuMulticastUnbind, (Allocation, int, std::size_t, std::size_t))
// clang-format on

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a parameter list.
#define TUTTI_DRIVER_MEMBER(member, symbol, parameters) Result(*member) parameters = nullptr;
  TUTTI_DRIVER_FUNCTIONS(TUTTI_DRIVER_MEMBER)
  TUTTI_EDGE_FUNCTIONS(TUTTI_DRIVER_MEMBER)
  TUTTI_MULTICAST_FUNCTIONS(TUTTI_DRIVER_MEMBER)
#undef TUTTI_DRIVER_MEMBER
  Result (*context_set_flags)(unsigned) = nullptr;  ///< Null before CUDA 12.1.
  bool has_multicast = false;                       ///< All of TUTTI_MULTICAST_FUNCTIONS are there.
};

/// Loads the library once, without initialising CUDA. Null if there is none.
[[nodiscard]] const Driver* find_driver(const Settings& settings);
/// Loads and initialises the driver, or throws with the reason.
const Driver& require_driver(const Settings& settings);
/// The table, once one of the above has found it.
[[nodiscard]] const Driver& driver();

[[nodiscard]] std::string describe(Result result);
[[noreturn]] void throw_driver_error(Result result, const char* action);
/// `action` completes "cannot ...".
inline void check(Result result, const char* action) {
  if (result != kSuccess) throw_driver_error(result, action);
}

[[nodiscard]] inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
[[nodiscard]] inline std::byte* pointer_to(Address address) { return reinterpret_cast<std::byte*>(address); }

}  // namespace tutti::device
