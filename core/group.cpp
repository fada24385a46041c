#include "core/group.hpp"

#include <algorithm>
#include <tuple>

#include "base/scope_exit.hpp"
#include "exec/diagnose/profiler_range.hpp"

namespace tutti::core {
namespace {

using exec::RankOps;
using exec::Transfer;

void check_sends_to_self(std::int32_t rank, std::span<const Transfer> transfers) {
  std::array<std::vector<std::uint64_t>, 2> sizes;
  for (const Transfer& transfer : transfers) {
    if (transfer.peer == rank) sizes[transfer.sends ? 1 : 0].push_back(transfer.bytes);
  }
  if (sizes[0].size() != sizes[1].size()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank {} posts {} sends to itself and {} receives; put each pair in one group",
         rank, sizes[1].size(), sizes[0].size());
  }
  if (const auto [received, sent] = std::mismatch(sizes[0].begin(), sizes[0].end(), sizes[1].begin());
      received != sizes[0].end()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank {} sends {} bytes to itself and expects {}; give both the same size", rank,
         *sent, *received);
  }
}

}  // namespace

RankOps& Group::member_for(exec::Executor& executor, bool of_transfers, exec::GivenStream stream) {
  const auto found = std::find_if(members_.rbegin(), members_.rend(), [&](const auto& member) {
    return &member->executor == &executor && member->of_transfers == of_transfers;
  });
  RankOps& member = found != members_.rend() ? **found : *members_.emplace_back(executor.take_ops(of_transfers));
  if (!stream) {
    member.has_streamless = true;
  } else if (std::ranges::find(member.streams, *stream, &device::StreamState::stream) == member.streams.end()) {
    member.streams.push_back({*stream});
  }
  ++size_;
  return member;
}

void Group::add(exec::Executor& executor, const exec::Task& collective, exec::GivenStream stream) {
  member_for(executor, false, stream).add(collective);
}

void Group::add(exec::Executor& executor, const Transfer& transfer, exec::GivenStream stream) {
  member_for(executor, true, stream).transfers.push_back(transfer);
}

void Group::clear() noexcept {
  members_.clear();
  size_ = 0;
  unrequested_.reset();
}

void Group::submit(exec::Completion* request) {
  const exec::ProfilerRange range{"group"};
  run(request);
}

void Group::run(exec::Completion* request) {
  const ScopeExit empty{[this] { clear(); }};
  const std::int64_t began = exec::record_time();
  submission_ = {.members = members_, .wants_request = request != nullptr, .holds_caller = request == nullptr};
  try {
    check();
    submission_.completion = request != nullptr ? request : &unrequested_;
    start();
    record_ends();
  } catch (...) {
    const Error error = current_error();
    if (submission_.completion == nullptr && is_refusal(error.status())) throw;
    const Error failure = give_up(error, [](const RankOps&) { return true; });
    for (const auto& member : members_) {
      for (const exec::CallRecord& record : member->entered)
        member->executor.monitor().log().end(record, exec::records::Outcome::kFailed);
    }
    throw Error{failure};
  }
  submission_.completion->release();
  try {
    if (submission_.holds_caller) submission_.completion->wait();
  } catch (const Error& error) {
    // The calls with no stream have ended, and those that failed have failed their communicators.
    static_cast<void>(give_up(
        error, [](const RankOps& member) { return member.executor.gpu() != nullptr && !member.streams.empty(); }));
    throw;
  }
  for (auto& member : members_) {
    exec::Executor& executor = member->executor;
    for (const exec::CallRecord& record : member->entered) executor.monitor().log().trace(record, began);
    executor.keep_ops(std::move(member));
  }
}

/// Everything that can refuse the group, before any of it starts.
void Group::check() {
  // Members that cannot run side by side run in this order, which is the same on every rank. Kernels start first.
  std::ranges::sort(members_, {}, [](const auto& member) {
    const exec::Executor& executor = member->executor;
    return std::tuple{executor.gpu() == nullptr, executor.context().control->identity(), member->of_transfers,
                      executor.rank()};
  });
  for (const auto& member : members_) {
    const std::int32_t rank = member->executor.rank();
    member->group = &submission_;
    member->executor.context().failure->throw_if_raised();
    check_sends_to_self(rank, member->transfers);
    std::stable_sort(member->transfers.begin(), member->transfers.end(),
                     [&](const Transfer& a, const Transfer& b) { return a.queue(rank) < b.queue(rank); });
    member->check();
  }
}

void Group::start() {
  for (const auto& member : members_) {
    member->executor.monitor().log().make_room(member->executor.engine()->pending() + size_);
    member->choose_stream();
  }
  for (const auto& member : members_) member->start();
  for (const auto& member : members_) {
    exec::ProgressEngine& engine = *member->executor.engine();
    if (submission_.awaits_other_ranks && !engine.idle()) engine.run_in_background();
  }
  for (const auto& member : members_) member->finish();
  for (const auto& member : members_) {
    if (!submission_.holds_caller) member->executor.engine()->run_in_background();
  }
}

/// The flight records learn of a call's end with the group's, and of a GPU's only if somebody waits for it.
void Group::record_ends() {
  using exec::records::Outcome;
  std::vector<exec::RecordedCall> awaited;
  for (const auto& member : members_) {
    const exec::CallLog& log = member->executor.monitor().log();
    for (const exec::CallRecord& record : member->entered) {
      if (member->executor.gpu() == nullptr || submission_.wants_request || member->has_streamless) {
        awaited.push_back(log.recorded(record));
      } else {
        log.end(record, Outcome::kEnqueued);
      }
    }
  }
  if (awaited.empty()) return;
  submission_.completion->on_end([awaited = std::move(awaited)](bool is_ok) {
    const std::int64_t now = exec::record_time();
    for (const exec::RecordedCall& call : awaited) call.end(is_ok ? Outcome::kDone : Outcome::kFailed, now);
  });
}

/// The caller cannot tell which calls have started, so none may run on, and their peers must not wait for them.
Error Group::give_up(Error error, bool (*is_open)(const RankOps&)) noexcept {
  const Error cause = error;
  for (const auto& member : members_) {
    if (!is_open(*member)) continue;
    const Error failure = member->executor.monitor().record_failure(cause);
    if (member == members_.front()) error = failure;
  }
  for (const auto& member : members_) {
    if (submission_.completion != nullptr && is_open(*member)) member->executor.await_quiet();
  }
  return error;
}

}  // namespace tutti::core
