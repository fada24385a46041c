#pragma once

#include <memory>
#include <vector>

#include "exec/runner.hpp"
#include "transport/network/proxy.hpp"

namespace tutti::exec {

/// One task on the CPU, with the copies to and from GPU memory around it.
class HostRun {
 public:
  HostRun(Runner& runner, Task& task, HostWorker& worker) : runner_{runner}, task_{task}, worker_{worker} {}
  HostRun(const HostRun&) = delete;
  HostRun& operator=(const HostRun&) = delete;
  ~HostRun() { worker_.end(); }

  [[nodiscard]] Job::State poll();

 private:
  [[nodiscard]] Job::State compute();
  void stage_in();
  void stage_out();
  void copy(const Piece& piece, void* to, const void* from);

  Runner& runner_;
  Task& task_;
  HostWorker& worker_;
  transport::Proxy* proxy_ = nullptr;
  transport::Delivery delivery_;
  bool started_ = false;
  bool computed_ = false;
  bool took_last_data_ = false;
  std::vector<std::unique_ptr<std::byte[]>> stand_ins_;  // NOLINT(modernize-avoid-c-arrays): left uninitialised.
};

/// Waits until what the rank's finished kernels wrote for other machines has left, so that the process may end.
void await_delivery(Runner& runner);

[[nodiscard]] std::unique_ptr<Job> host_job(Runner& runner, Task task);
/// Transfers of a GPU rank that have no stream. A kernel that waited for one peer would hold up those posted later, so
/// the engine launches kernels that return instead, until the task is done. It starts after `ready`.
[[nodiscard]] std::unique_ptr<Job> polled_gpu_job(Runner& runner, Task task, MarkerRef ready);
/// Ends when the deposits have been launched and the GPU has passed them and the markers.
[[nodiscard]] std::unique_ptr<Job> gpu_wait_job(Runner& runner, std::vector<DepositRef> deposits,
                                                std::vector<MarkerRef> markers);

}  // namespace tutti::exec
