#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

namespace tutti::exec {

/// Unmaps peers' buffers, off the calls' path.
///
/// Closing a legacy IPC mapping waits for the GPU's kernels, and meanwhile holds up every thread's launches. If one of
/// those kernels waited for a peer, and that peer for a launch, the job would hang. So it closes those only while none
/// of the process's calls is on a GPU, and none can start.
class IdleUnmapper {
 public:
  /// Hold this from before a launch until its StreamOrder knows of it.
  [[nodiscard]] static std::shared_lock<std::shared_mutex> launching();
  /// Hold this while kernels that wait may start out of the library's sight, as a graph's do. Then only unmap_if_idle()
  /// closes mappings; or nothing does, unless a StreamOrder `sees_them_end`.
  [[nodiscard]] static std::shared_ptr<const void> launching_unseen(bool sees_them_end);

  ~IdleUnmapper() { stop(); }

  /// Never blocks. A thread of its own drops the mapping: at once, unless that `waits` for kernels.
  void add(std::shared_ptr<const void> mapping, bool waits);
  /// For a caller's thread, in a function that is documented to free memory.
  void unmap_if_idle() { unmap(true); }
  /// Ends the thread. What is left goes with this object.
  void stop() noexcept;

 private:
  void run();
  void unmap(bool by_caller);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<const void>> mappings_;
  std::vector<std::shared_ptr<const void>> harmless_;  ///< Those whose unmapping waits for nothing.
  bool stops_ = false;
  std::thread thread_;
};

}  // namespace tutti::exec
