#include <algorithm>

#include "device/kit/detail/ordering.hpp"
#include "exec/shared_gpu/policies.hpp"

namespace tutti::exec {
namespace {

/// Enough for the task to end without spinning. Only speed depends on it: the last phase waits for whatever is left.
std::uint32_t phases_for(const Task& task) {
  const kit::Call& call = task.call;
  const std::uint64_t longest = (call.flags & kit::kDynamic) != 0
                                    ? call.capacities[1] * call.element_bytes / call.rank_count
                                    : task.longest_part();
  const std::uint64_t tiles =
      1 + ((std::max<std::uint64_t>(longest, 1) - 1) / (std::uint64_t{call.lanes} * call.tile_bytes));
  const std::uint64_t messages =
      task.is_transfer() ? (task.extents.size() + call.channel_count - 1) / call.channel_count : 1;
  return static_cast<std::uint32_t>(std::min<std::uint64_t>((task.hops * tiles * messages) + 2, 256));
}

class TimeSlices final : public SharingPolicy {
 public:
  explicit TimeSlices(GpuExecutor& executor)
      : executor_{executor}, doorbells_{doorbell_of(executor.rank(), false), doorbell_of(executor.rank(), true)} {
    const auto sharers = executor.context().topology->ranks_on_gpu(executor.rank());
    executor.loader().doorbell_of = [this, sharers](std::int32_t peer, bool of_transfers) {
      return peer != executor_.rank() && std::ranges::binary_search(sharers, peer) ? doorbell_of(peer, of_transfers)
                                                                                   : 0;
    };
  }

  [[nodiscard]] Overlap overlap(const GpuOps& /*ops*/) const override { return Overlap::kNever; }
  [[nodiscard]] bool allows_waves() const override { return false; }
  // Between phases it is a stream that waits.
  [[nodiscard]] bool notes_all_waits() const override { return false; }

  void wake() override {
    for (const std::uint64_t doorbell : doorbells_) kit::ring(doorbell);
  }

  void enqueue(KernelLaunch& launch) override {
    Task& task = launch.first();
    kit::Call& call = task.call;
    if (call.port_count == 0) return SharingPolicy::enqueue(launch);
    call.doorbell = doorbells_[task.is_transfer() ? 1 : 0];
    // A peer rings this rank's doorbell only if this rank rings the peer's.
    if (std::ranges::any_of(task.program->ports(), [](const kit::Port& port) { return port.doorbell == 0; }))
      call.flags |= kit::kWakesItself;
    if (task.is_transfer()) {
      launch.held.push_back(executor_.launcher().make_resumable(task));
    } else {
      call.resume = resume_.at_least(executor_.loader().memory(), kit::resume_bytes(call));
    }

    const device::Driver& driver = device::driver();
    launch.encode();
    const std::uint32_t phases = phases_for(task);
    for (std::uint32_t phase = 0; phase + 1 < phases; ++phase) {
      device::check(driver.stream_write_value(launch.stream(), call.doorbell, 0, 0), "reset a doorbell");
      launch.enqueue(call.lanes, kit::kYields | (phase != 0 ? kit::kResumes : 0U), false);
      device::check(driver.stream_wait_value(launch.stream(), call.doorbell, 1, device::kWaitUntilEqual),
                    "wait for a doorbell");
    }
    launch.enqueue(call.lanes, kit::kResumes, false);
    launch.free_workspaces();
  }

 private:
  [[nodiscard]] std::uint64_t doorbell_of(std::int32_t rank, bool of_transfers) const {
    return device::address_of(executor_.loader().links().doorbell(rank, of_transfers ? 1 : 0));
  }

  GpuExecutor& executor_;
  std::array<std::uint64_t, 2> doorbells_;  ///< This rank's, for collectives and for transfers.
  SharedArea resume_;
};

}  // namespace

std::unique_ptr<SharingPolicy> make_time_slices(GpuExecutor& executor) {
  return std::make_unique<TimeSlices>(executor);
}

}  // namespace tutti::exec
