#include "exec/diagnose/monitor.hpp"

#include "base/log.hpp"
#include "device/kit/detail/notes.hpp"

namespace tutti::exec {

void Monitor::start(WatchdogHooks hooks, std::function<void()> wake) {
  wake_ = std::move(wake);
  watchdog_ = std::make_unique<Watchdog>(context_, *status_, log_, wait_times_, std::move(hooks));
  watchdog_->start();
  on_failure_.emplace(*context_.failure, [this, rank = context_.control->rank()](const Error& error) {
    tutti::log(TUTTI_LOG_ERROR, rank, "{}", error.what());
    stop_lanes();
  });
}

void Monitor::stop_lanes() {
  kit::store_release(device::address_of(&status_->abort), 1);
  if (wake_) wake_();
}

void Monitor::cancel() noexcept {
  try {
    // A fault that nobody has explained yet must still reach the other ranks.
    if (watchdog_ != nullptr && watchdog_->suspicion()) static_cast<void>(watchdog_->settle());
  } catch (...) {
    context_.failure->raise(current_error());
  }
  cancelled_ = true;
  on_failure_.reset();
  stop_lanes();
}

void Monitor::stop() {
  context_.control->stop_handlers();
  if (watchdog_ != nullptr) watchdog_->stop();
  watchdog_.reset();
}

void Monitor::enter(CallRecord& record, bool is_collective) {
  log_.add(record, is_collective);
  if (log_enabled(TUTTI_LOG_DEBUG)) tutti::log(TUTTI_LOG_DEBUG, context_.control->rank(), "{}", record.describe());
}

Monitor::ControlCall::ControlCall(Monitor& monitor, const char* name) : watchdog_{*monitor.watchdog_} {
  CallRecord record{.collective = name, .stamp = static_cast<std::uint32_t>(mix_hash(0, name))};
  monitor.log_.add(record, true);
  label_ = {name, monitor.log_.by_sequence(record.sequence) ? record.sequence : 0};
  recorded_ = monitor.log_.recorded(record);
  watchdog_.set_in_control_call(true);
}

Monitor::ControlCall::~ControlCall() {
  watchdog_.set_in_control_call(false);
  const bool has_failed = std::uncaught_exceptions() > exceptions_;
  recorded_.end(has_failed ? records::Outcome::kFailed : records::Outcome::kDone, record_time());
}

Error Monitor::stop_reason() {
  if (cancelled_ && !context_.failure->raised()) {
    return with_open_loans(
        {TUTTI_ERROR_ABORTED, "the communicator was destroyed before the call ended; wait for calls first"});
  }
  return with_open_loans(watchdog_->settle());
}

std::string Monitor::open_loans() const {
  const std::uint64_t borrower = kit::load_acquire(device::address_of(&status_->borrower));
  if (borrower == 0) return {};
  const auto peer = static_cast<std::int32_t>(borrower - 1);
  const bool several = kit::load_acquire(device::address_of(&status_->several_borrowers)) != 0;
  if (!several && context_.control->state_of(peer) == transport::PeerState::kLost) return {};
  return fmt::format(
      "rank {}{} stopped in the middle of using rank {}'s buffers, and may still read or write them if it goes on; do "
      "not use them again until its process has ended",
      peer, several ? ", among others," : "", context_.control->rank());
}

Error Monitor::with_open_loans(const Error& error) noexcept try {
  const std::string warning = open_loans();
  if (warning.empty()) return error;
  Error told{error.status(), fmt::format("{}. Beware: {}", error.what(), warning)};
  told_of_loans_ = true;
  return told;
} catch (...) {
  return error;
}

std::optional<Error> Monitor::untold_open_loans() noexcept try {
  const std::string warning = told_of_loans_ ? std::string{} : open_loans();
  return warning.empty() ? std::nullopt : std::optional{Error{TUTTI_ERROR_TIMEOUT, warning}};
} catch (...) {
  return current_error();
}

Error Monitor::record_failure(const Error& error) noexcept {
  if (cancelled_) return error;
  context_.failure->raise(error);
  // This rank has missed a call. One that is queued behind it must not take its place in the peers' eyes.
  kit::report_stop({.status = device::address_of(status_.get())});
  return with_open_loans(context_.failure->error());
}

}  // namespace tutti::exec
