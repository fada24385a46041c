#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "device/kit/detail/ordering.hpp"
#include "exec/diagnose/call_log.hpp"
#include "exec/diagnose/wait_times.hpp"
#include "exec/diagnose/watchdog.hpp"

namespace tutti::exec {

/// Watches one rank's calls. It numbers and logs them, stops the lanes when the communicator fails, and says why a call
/// ended early. It owns the status page that it shares with the lanes. Thread-safe.
class Monitor {
 public:
  Monitor(const transport::RankContext& context, std::shared_ptr<kit::Status> status)
      : context_{context}, status_{std::move(status)}, wait_times_{context.control->size()} {}

  /// `wake` makes lanes that sleep see the abort flag; it must not block.
  void start(WatchdogHooks hooks, std::function<void()> wake);
  /// Stops the lanes, for a communicator that is being destroyed.
  void cancel() noexcept;
  /// Ends the control plane's handlers, and the watchdog with them.
  void stop();

  /// Gives the call its number, and its place in the log.
  void enter(CallRecord& record, bool is_collective);

  /// A collective that the control plane runs, such as a split. It has its place in the rank's sequence of collectives,
  /// and is checked against the other ranks' calls like any of them.
  class ControlCall {
   public:
    ControlCall(Monitor& monitor, const char* name);
    ControlCall(ControlCall&&) = delete;
    ~ControlCall();

    [[nodiscard]] const transport::GatherLabel& label() const { return label_; }

   private:
    Watchdog& watchdog_;
    transport::GatherLabel label_;
    RecordedCall recorded_;
    int exceptions_ = std::uncaught_exceptions();
  };

  /// Whether a lane has left a call incomplete.
  [[nodiscard]] bool has_stopped() const { return kit::load_acquire(device::address_of(&status_->stopped)) != 0; }
  void throw_if_stopped() {
    if (has_stopped()) throw stop_reason();
  }
  /// Why a wait had to end: the communicator's failure, once it is explained, or its destruction.
  [[nodiscard]] Error stop_reason();
  /// Fails the communicator, since peers may have started the call. Returns what the caller should hear.
  [[nodiscard]] Error record_failure(const Error& error) noexcept;
  /// Likewise for the exception in flight, and throws.
  [[noreturn]] void fail_with_current() { throw record_failure(current_error()); }
  /// Adds to `error` which stopped rank may still use this one's buffers, if any.
  [[nodiscard]] Error with_open_loans(const Error& error) noexcept;
  /// That warning by itself, unless an error has given it.
  [[nodiscard]] std::optional<Error> untold_open_loans() noexcept;

  [[nodiscard]] kit::Status& status() const { return *status_; }
  [[nodiscard]] CallLog& log() { return log_; }
  [[nodiscard]] WaitTimes& wait_times() { return wait_times_; }
  [[nodiscard]] Watchdog& watchdog() const { return *watchdog_; }

 private:
  void stop_lanes();
  [[nodiscard]] std::string open_loans() const;

  const transport::RankContext& context_;
  std::shared_ptr<kit::Status> status_;
  CallLog log_;
  WaitTimes wait_times_;
  std::function<void()> wake_;
  std::unique_ptr<Watchdog> watchdog_;
  std::optional<Failure::Subscription> on_failure_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> told_of_loans_ = false;
};

}  // namespace tutti::exec
