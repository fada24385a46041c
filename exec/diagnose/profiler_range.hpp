#pragma once

namespace tutti::exec {

/// An NVTX range, in a build with CUDA. It costs a few nanoseconds unless a profiler listens.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  ProfilerRange(ProfilerRange&&) = delete;
  ~ProfilerRange();
};

}  // namespace tutti::exec
