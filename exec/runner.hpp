#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "exec/call_log.hpp"
#include "exec/engine.hpp"
#include "exec/geometry.hpp"
#include "exec/gpu_launcher.hpp"
#include "exec/home_memory.hpp"
#include "exec/host_worker.hpp"
#include "exec/kernel_timer.hpp"
#include "exec/meeting.hpp"
#include "exec/ports.hpp"
#include "exec/staging.hpp"
#include "exec/watchdog.hpp"

namespace tutti::exec {

/// Everything that one rank needs to run tasks. After close(), it is only memory that a graph may still use.
class Runner {
 public:
  [[nodiscard]] static std::shared_ptr<Runner> create(const transport::RankContext& context, const Geometry& geometry);
  Runner(const transport::RankContext& context, const Geometry& geometry);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// The fields that all the rank's calls share.
  [[nodiscard]] const kit::Call& blank_call() const { return blank_call_; }
  /// Connects the links and stores the program in the home's memory.
  [[nodiscard]] std::shared_ptr<const Program> install(const ProgramBuilder& builder);
  /// One task for all of `transfers`, which are sorted by peer and direction.
  [[nodiscard]] Task transfer_task(std::span<const Transfer> transfers);
  /// Connects the links of many transfers side by side.
  void connect_transfers(std::span<const Transfer> transfers);
  /// Gives the task its number, and its place in the log.
  void enter(Task& task);

  /// A collective that the control plane runs, such as a split. It has its place in the rank's sequence of collectives,
  /// and is checked against the other ranks' calls like any of them.
  class ControlCall {
   public:
    ControlCall(Runner& runner, const char* name);
    ControlCall(const ControlCall&) = delete;
    ControlCall& operator=(const ControlCall&) = delete;
    ~ControlCall() { runner_.watchdog_->set_in_control_call(false); }

    [[nodiscard]] const transport::GatherLabel& label() const { return label_; }

   private:
    Runner& runner_;
    transport::GatherLabel label_;
  };

  /// Runs a collective of a host rank on this thread.
  void run_on_host(Task& task);
  /// Puts a collective on a stream, for a GPU rank that meets nobody. The context must be current.
  MarkerRef enqueue(Task& task, const StreamState& stream);
  /// Likewise with no stream: it returns when the result is there.
  void run_on_gpu(Task& task);
  [[nodiscard]] bool has_stopped() const { return kit::load_acquire(device::address_of(&status_->stopped)) != 0; }
  /// Throws the reason if a lane has left a call incomplete.
  void check_outcome();
  /// Why a wait had to end: the communicator's failure, once it is explained, or its destruction.
  [[nodiscard]] Error stop_reason();
  /// Fails the communicator with the exception in flight, since peers may have started the call, and rethrows.
  [[noreturn]] void fail_with_current();
  /// Likewise, and returns what the caller should hear.
  [[nodiscard]] Error record_failure(const Error& error) noexcept;
  /// After a failure: waits until nothing that the rank has started still runs.
  void await_quiet() noexcept;
  /// Adds to `error` which stopped rank may still use this one's buffers, if any.
  [[nodiscard]] Error with_open_loans(const Error& error) noexcept;
  /// That warning by itself, unless an error has given it.
  [[nodiscard]] std::optional<Error> untold_open_loans() noexcept;
  void throw_if_failed() const { context_.failure->throw_if_raised(); }
  /// Waits for all that was started.
  void flush();
  /// Ties `thing` to the rank's life, which a graph prolongs.
  void keep(std::shared_ptr<const void> thing) { kept_ = std::move(thing); }
  /// Cancels what is unfinished, and waits until nothing touches the caller's buffers.
  void close() noexcept;

  [[nodiscard]] std::int32_t rank() const { return rank_; }
  [[nodiscard]] std::uint64_t identity() const { return identity_; }
  [[nodiscard]] tutti_sharing_value sharing() const { return sharing_; }
  [[nodiscard]] std::uint32_t lanes() const { return geometry_.lanes(); }
  /// This rank's share of its GPU.
  [[nodiscard]] std::uint32_t resident_blocks() const;
  /// Whether `peer` is a host rank in this rank's process.
  [[nodiscard]] bool is_host_mate(std::int32_t peer) const;
  /// Null for a host rank.
  [[nodiscard]] const device::Gpu* gpu() const { return context_.gpu.get(); }
  /// Null if the machine has none.
  [[nodiscard]] const device::Driver* driver() const { return driver_; }
  /// A GPU whose memory a host rank has been given.
  [[nodiscard]] const device::Gpu& foreign_gpu(int ordinal);
  [[nodiscard]] GpuLauncher& launcher() { return *launcher_; }
  /// Null unless the rank shares one launch with others.
  [[nodiscard]] const std::shared_ptr<Meeting>& meeting() const { return meeting_; }
  [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }
  [[nodiscard]] HomeMemory& memory() { return memory_; }
  [[nodiscard]] CallLog& log() { return log_; }
  [[nodiscard]] const Watchdog& watchdog() const { return *watchdog_; }
  [[nodiscard]] transport::Links& links() const { return *links_; }
  [[nodiscard]] transport::Links::Usage usage();

 private:
  void start();
  void stop_lanes();
  void await_launches() noexcept;
  [[nodiscard]] Error fail_work(const Error& error) noexcept;
  [[nodiscard]] std::uint64_t next_in_lanes();
  [[nodiscard]] std::string open_loans() const;

  std::shared_ptr<const void> kept_;
  transport::RankContext context_;
  Geometry geometry_;
  std::int32_t rank_;
  std::uint64_t identity_;
  tutti_sharing_value sharing_;
  const device::Driver* driver_;
  CallLog log_;
  HomeMemory memory_;
  std::unique_ptr<GpuLauncher> launcher_;
  std::shared_ptr<kit::Status> status_;
  std::unique_ptr<transport::Links> links_;
  std::unique_ptr<Ports> ports_;
  std::unique_ptr<Watchdog> watchdog_;
  std::optional<KernelTimer> kernel_timer_;
  std::shared_ptr<Meeting> meeting_;
  std::shared_ptr<Engine> engine_;
  std::optional<Failure::Subscription> on_failure_;
  kit::Call blank_call_{};
  HostWorker worker_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> told_of_loans_ = false;
  std::mutex foreign_mutex_;
  std::map<int, std::shared_ptr<device::Gpu>> foreign_gpus_;
};

/// Makes a GPU rank's context current, and does nothing for a host rank.
class HomeScope {
 public:
  explicit HomeScope(const Runner& runner) {
    if (runner.gpu() != nullptr) scope_.emplace(runner.gpu()->context());
  }

 private:
  std::optional<device::ContextScope> scope_;
};

}  // namespace tutti::exec
