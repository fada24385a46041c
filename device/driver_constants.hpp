/// @file
/// The values of the CUDA driver's enums that Tutti uses, restated so that no toolkit is needed. Each line ends with
/// the expression from cuda.h that it equals, which a test checks.
#pragma once

namespace tutti::device {

inline constexpr int kSuccess = 0;      // CUDA_SUCCESS
inline constexpr int kOutOfMemory = 2;  // CUDA_ERROR_OUT_OF_MEMORY
inline constexpr int kNotFound = 500;   // CUDA_ERROR_NOT_FOUND
inline constexpr int kNotReady = 600;   // CUDA_ERROR_NOT_READY

inline constexpr int kMultiprocessorCount = 16;   // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
inline constexpr int kCapabilityMajor = 75;       // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
inline constexpr int kCapabilityMinor = 76;       // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
inline constexpr int kHostNativeAtomics = 86;     // CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED
inline constexpr int kExportsDescriptors = 103;   // CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
inline constexpr int kRdmaSupported = 116;        // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED
inline constexpr int kRdmaWritesOrdering = 118;   // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING
inline constexpr int kDmaBufSupported = 124;      // CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
inline constexpr int kMulticastSupported = 132;   // CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED
inline constexpr int kMpsEnabled = 133;           // CU_DEVICE_ATTRIBUTE_MPS_ENABLED
inline constexpr int kRdmaOrderedForOwner = 100;  // CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
inline constexpr int kPeerNativeAtomics = 3;      // CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED

inline constexpr int kPointerMemoryType = 2;     // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
inline constexpr int kPointerDeviceAddress = 3;  // CU_POINTER_ATTRIBUTE_DEVICE_POINTER
inline constexpr int kPointerBufferId = 7;       // CU_POINTER_ATTRIBUTE_BUFFER_ID
inline constexpr int kPointerIsManaged = 8;      // CU_POINTER_ATTRIBUTE_IS_MANAGED
inline constexpr int kPointerDeviceOrdinal = 9;  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
inline constexpr int kPointerHasLegacyIpc = 10;  // CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
inline constexpr int kPointerRangeStart = 11;    // CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
inline constexpr int kPointerRangeBytes = 12;    // CU_POINTER_ATTRIBUTE_RANGE_SIZE
inline constexpr int kPointerHandleTypes = 14;   // CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES
inline constexpr int kPointerPool = 17;          // CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
inline constexpr int kPointerMappingBytes = 18;  // CU_POINTER_ATTRIBUTE_MAPPING_SIZE
inline constexpr int kPointerMappingStart = 19;  // CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR
inline constexpr unsigned kHostMemoryType = 1;   // CU_MEMORYTYPE_HOST

inline constexpr unsigned kAllocPortableAndMapped = 3;     // CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
inline constexpr unsigned kRegisterPortableAndMapped = 3;  // CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP
inline constexpr int kPinnedAllocation = 1;                // CU_MEM_ALLOCATION_TYPE_PINNED
inline constexpr int kDescriptorHandle = 1;                // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
inline constexpr int kLocationIsDevice = 1;                // CU_MEM_LOCATION_TYPE_DEVICE
inline constexpr int kAccessReadWrite = 3;                 // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
inline constexpr unsigned kIpcEnablesPeerAccess = 1;       // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
inline constexpr int kMinimumGranularity = 0;              // CU_MEM_ALLOC_GRANULARITY_MINIMUM
inline constexpr int kMinimumMulticastGranularity = 0;     // CU_MULTICAST_GRANULARITY_MINIMUM

inline constexpr unsigned kStreamNonBlocking = 1;  // CU_STREAM_NON_BLOCKING
inline constexpr unsigned kWaitUntilEqual = 1;     // CU_STREAM_WAIT_VALUE_EQ
inline constexpr unsigned kEventNoTiming = 2;      // CU_EVENT_DISABLE_TIMING
inline constexpr unsigned kEventWaitExternal = 1;  // CU_EVENT_WAIT_EXTERNAL
inline constexpr int kCaptureActive = 1;           // CU_STREAM_CAPTURE_STATUS_ACTIVE
inline constexpr int kCaptureModeRelaxed = 2;      // CU_STREAM_CAPTURE_MODE_RELAXED
inline constexpr unsigned kNoDestructorSync = 1;   // CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
inline constexpr unsigned kMoveUserObject = 1;     // CU_GRAPH_USER_OBJECT_MOVE

inline constexpr int kFunctionPtxVersion = 5;         // CU_FUNC_ATTRIBUTE_PTX_VERSION
inline constexpr int kProgrammaticSerialization = 6;  // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
inline constexpr unsigned kParameterBuffer = 1;       // CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
inline constexpr unsigned kParameterBufferSize = 2;   // CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT

}  // namespace tutti::device
