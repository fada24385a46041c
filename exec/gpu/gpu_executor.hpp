#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "exec/diagnose/kernel_timer.hpp"
#include "exec/executor.hpp"
#include "exec/gpu/device_calls.hpp"
#include "exec/gpu/kernel_image.hpp"
#include "exec/gpu/launcher.hpp"
#include "exec/kernel_v1/tables.hpp"

namespace tutti::exec {

/// Runs a GPU rank's tasks as kernels. Its functions need the GPU's context to be current, but for those that end work.
class GpuExecutor final : public Executor {
 public:
  using MakePolicy = std::unique_ptr<SharingPolicy> (*)(GpuExecutor& executor);

  /// `kernels` are the modules'. start() calls `make_policy`, once the launcher and the links exist.
  GpuExecutor(const transport::RankContext& context, std::shared_ptr<KernelSet> kernels, MakePolicy make_policy)
      : GpuExecutor{context, std::move(kernels), make_policy, std::make_shared<GpuPools>(context.gpu)} {}

  void bind_kernel(Task& task, const tutti_kernel_t* kernel) override;
  void admit(Task& task, std::uint32_t wires, std::uint64_t bytes) const override;
  [[nodiscard]] bool runs_alone(GivenStream /*stream*/) const override { return policy_->launches_alone(); }
  void run(Task& task, GivenStream stream) override;
  void flush() override;
  [[nodiscard]] transport::Links::Usage usage() override;
  [[nodiscard]] NativeMemory* native_memory() override { return native_memory_.get(); }
  [[nodiscard]] DeviceCalls* device_calls() override { return device_calls_.get(); }

  /// A `polled` task runs in phases, which not every kernel can.
  [[nodiscard]] Task transfer_task(std::span<const Transfer> transfers, bool polled = false);
  /// Launches a task for this rank alone, and returns the point after it. Unless that `is_awaited`, it may be a later
  /// one.
  EventRef enqueue(Task& task, const StreamState& stream, bool is_awaited = true);
  /// Likewise for a batch of native tasks.
  EventRef enqueue_batch(std::span<Task> tasks, const StreamState& stream);

  // No kernel may spin for a host rank of this process. That rank may free GPU memory, which waits for all kernels, and
  // its copies would wait behind a third thread that does.
  [[nodiscard]] bool is_local_host_rank(std::int32_t peer) const;
  /// Holds a collective back until those ranks have made it too, or this one has failed.
  void await_local_host_ranks(const Task& task);

  [[nodiscard]] GpuLauncher& launcher() { return *launcher_; }
  [[nodiscard]] SharingPolicy& policy() const { return *policy_; }

 private:
  [[nodiscard]] std::unique_ptr<RankOps> make_ops(bool of_transfers) override;
  GpuExecutor(const transport::RankContext& context, std::shared_ptr<KernelSet> kernels, MakePolicy make_policy,
              const std::shared_ptr<GpuPools>& pools);
  void prepare_home() override;
  [[nodiscard]] bool notes_all_waits() const override { return policy_->notes_all_waits(); }
  void wake() override { policy_->wake(); }
  void await_launches() noexcept override;
  void stop() noexcept override;
  void await_delivery() const;
  [[nodiscard]] std::uint64_t next_in_lanes() override;

  std::shared_ptr<KernelSet> kernels_;
  Kernel generic_;
  Kernel transfer_;
  Kernel mixed_transfer_;
  Kernel short_transfer_;
  std::map<std::shared_ptr<const Program>, v1::Tables> v1_tables_;
  GpuPools& pools_;  ///< The status page owns them.
  std::vector<std::int32_t> local_host_ranks_;
  MakePolicy make_policy_;
  std::unique_ptr<DeviceCalls> device_calls_;
  std::unique_ptr<NativeMemory> native_memory_;
  std::unique_ptr<GpuLauncher> launcher_;
  std::unique_ptr<SharingPolicy> policy_;
  std::optional<KernelTimer> kernel_timer_;
};

}  // namespace tutti::exec
