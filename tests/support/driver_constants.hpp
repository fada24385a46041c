/// @file
/// The CUDA driver's values that only tests use, each with its name in cuda.h. The library's own come along.
#pragma once

#include <cstdint>

#include "device/driver_constants.hpp"

namespace tutti::test {

inline constexpr unsigned kNoDriverFlags = 0;
inline constexpr int kDefaultStreamPriority = 0;

inline constexpr unsigned kStreamBlocking = 0;         // CU_STREAM_DEFAULT
inline constexpr std::uintptr_t kPerThreadStream = 2;  // CU_STREAM_PER_THREAD
inline constexpr int kCaptureModeGlobal = 0;           // CU_STREAM_CAPTURE_MODE_GLOBAL
inline constexpr int kCaptureModeThreadLocal = 1;      // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
inline constexpr unsigned kAttachGlobal = 1;           // CU_MEM_ATTACH_GLOBAL
inline constexpr int kNoShareableHandle = 0;           // CU_MEM_HANDLE_TYPE_NONE

}  // namespace tutti::test
