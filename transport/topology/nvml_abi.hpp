/// @file
/// The few types, values and functions of nvml.h that Tutti uses, restated so that no toolkit is needed.
#pragma once

#include <cstdint>

namespace tutti::transport::nvml {

using Result = int;
using Device = struct OpaqueDevice*;

inline constexpr Result kSuccess = 0;    // NVML_SUCCESS
inline constexpr int kRemoteSwitch = 2;  // NVML_NVLINK_DEVICE_TYPE_SWITCH
inline constexpr int kUnsignedInt = 1;   // NVML_VALUE_TYPE_UNSIGNED_INT

inline constexpr unsigned kCommonLinkSpeed = 90;   // NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON
inline constexpr unsigned kLinkCount = 91;         // NVML_FI_DEV_NVLINK_LINK_COUNT
inline constexpr unsigned kSwitchLinkCount = 147;  // NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT
inline constexpr unsigned kLinkSpeed = 164;        // NVML_FI_DEV_NVLINK_GET_SPEED
inline constexpr unsigned kLinkState = 165;        // NVML_FI_DEV_NVLINK_GET_STATE

inline constexpr unsigned kLinkActive = 1;  // NVML_NVLINK_STATE_ACTIVE
inline constexpr unsigned kLinkAsleep = 2;  // NVML_NVLINK_STATE_SLEEP

/// nvmlFieldValue_t.
struct Field {
  unsigned id = 0;
  unsigned scope = 0;  ///< The link, for a field of one link.
  std::int64_t timestamp = 0;
  std::int64_t latency = 0;
  int type = kUnsignedInt;
  Result result = kSuccess;
  unsigned value = 0;  ///< The low half of a union. These fields fit it, whichever integer type they come in.
  unsigned high_half = 0;
};
static_assert(sizeof(Field) == 40);

/// Each entry is a member's name, its symbol and its parameters. All return a Result.
#define TUTTI_NVML_FUNCTIONS(X)                                                       \
  X(init, nvmlInit_v2, ())                                                            \
  X(device_at, nvmlDeviceGetHandleByPciBusId_v2, (const char*, nvml::Device*))        \
  X(fields, nvmlDeviceGetFieldValues, (nvml::Device, int, nvml::Field*))              \
  X(link_state, nvmlDeviceGetNvLinkState, (nvml::Device, unsigned, int*))             \
  X(remote_type, nvmlDeviceGetNvLinkRemoteDeviceType, (nvml::Device, unsigned, int*)) \
  X(pcie_generation, nvmlDeviceGetMaxPcieLinkGeneration, (nvml::Device, unsigned*))   \
  X(pcie_width, nvmlDeviceGetMaxPcieLinkWidth, (nvml::Device, unsigned*))

}  // namespace tutti::transport::nvml
