#include "exec/diagnose/call_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>

#include "base/error.hpp"
#include "base/vocabulary.hpp"

namespace tutti::exec {
namespace {

/// A file for each rank of each communicator: a name that this process has used gets a number.
std::string trace_path(std::string path, std::int32_t rank) {
  if (path.find("%r") == std::string::npos) path += ".%r";
  for (const auto& [mark, value] : {std::pair{"%r", rank}, std::pair{"%p", getpid()}}) {
    for (std::size_t at = 0; (at = path.find(mark)) != std::string::npos;) path.replace(at, 2, std::to_string(value));
  }
  struct TraceNames {
    std::mutex mutex;
    std::map<std::string, int> uses;
  };
  auto& [mutex, uses] = process_wide<TraceNames>();
  const std::lock_guard lock{mutex};
  const int earlier = uses[path]++;
  return earlier == 0 ? path : fmt::format("{}.{}", path, earlier);
}

}  // namespace

std::string CallRecord::describe() const {
  if (sequence == 0) return count == 1 ? collective : fmt::format("a group of {} transfers", count);
  if (*algorithm == '\0') return fmt::format("{} #{}", collective, sequence);
  std::string text = fmt::format("{} #{} (", collective, sequence);
  if (count != 0 || op >= 0) text += fmt::format("count {}, ", count);
  if (dtype >= 0) text += fmt::format("{}, ", kTypes[dtype].name);
  if (op >= 0) text += fmt::format("{}, ", kOps[op]);
  if (root >= 0) text += fmt::format("root {}, ", root);
  if (prescaled) text += "prescaled, ";
  if (windows[0] != 0) text += fmt::format("windows {} and {}, ", windows[0], windows[1]);
  if (params != nullptr) text += fmt::format("parameters {}, ", *params);
  return text + fmt::format("{} on {} channel{})", algorithm, lanes, lanes == 1 ? "" : "s");
}

CallLog::CallLog(const Settings& settings, std::int32_t rank) : rank_{rank} {
  ring_.reserve(capacity_);
  if (settings.trace.empty()) return;
  const std::string path = trace_path(settings.trace, rank);
  trace_ = FileDescriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
  if (!trace_) {
    fail(TUTTI_ERROR_SYSTEM, "cannot write the trace {} ({}); correct TUTTI_TRACE", path, describe_errno(errno));
  }
  extend_trace(fmt::format(
      R"({{"traceEvents":[{{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}})", rank));
}

/// Nothing is buffered, and the file is a whole document after each write: the process may end at any moment, and a
/// forked child would write a buffer out a second time.
void CallLog::extend_trace(std::string text) {
  const auto length = static_cast<off_t>(text.size());
  text += "]}\n";
  const std::lock_guard lock{mutex_};
  // A full disk must not fail the job.
  if (::pwrite(trace_.get(), text.data(), text.size(), trace_end_) == std::ssize(text)) trace_end_ += length;
}

void CallLog::add(CallRecord& record, bool is_collective) {
  const std::lock_guard lock{mutex_};
  record.id = ++calls_;
  record.sequence = is_collective ? ++collectives_ : 0;
  if (ring_.size() < capacity_) {
    ring_.push_back(record);
  } else {
    ring_[place_of(record.id)] = record;
  }
}

void CallLog::grow(std::size_t calls) {
  const std::lock_guard lock{mutex_};
  ring_.reserve(std::bit_ceil(calls));
  const std::uint64_t oldest = calls_ + 1 - ring_.size();
  std::ranges::rotate(ring_, ring_.begin() + static_cast<std::ptrdiff_t>(place_of(oldest)));
  first_id_ = oldest;
  capacity_ = std::bit_ceil(calls);
}

void CallLog::add_lasting(CallRecord& record) {
  add(record, false);
  const std::lock_guard lock{mutex_};
  kept_[record.id] = record;
}

void CallLog::keep(const CallRecord& record) {
  const std::lock_guard lock{mutex_};
  ever_captured_ = true;
  kept_[record.id] = record;
}

void CallLog::forget(std::uint64_t id) {
  const std::lock_guard lock{mutex_};
  kept_.erase(id);
}

void CallLog::count_transfers(std::int32_t peer, bool sends, std::uint64_t count) {
  const std::lock_guard lock{mutex_};
  transfers_[peer][sends ? 1 : 0] += count;
}

std::uint64_t CallLog::calls() const {
  const std::lock_guard lock{mutex_};
  return calls_;
}

std::uint64_t CallLog::collectives() const {
  const std::lock_guard lock{mutex_};
  return collectives_;
}

std::uint64_t CallLog::transfers(std::int32_t peer, bool sends) const {
  const std::lock_guard lock{mutex_};
  const auto found = transfers_.find(peer);
  return found == transfers_.end() ? 0 : found->second[sends ? 1 : 0];
}

template <typename Matches>
std::optional<CallRecord> CallLog::find(Matches matches) const {
  const std::lock_guard lock{mutex_};
  for (std::size_t age = 1; age <= ring_.size(); ++age) {
    const CallRecord& record = ring_[place_of(calls_ + 1 - age)];
    if (matches(record)) return record;
  }
  for (const auto& entry : kept_) {
    if (matches(entry.second)) return entry.second;
  }
  return std::nullopt;
}

std::optional<CallRecord> CallLog::by_id(std::uint64_t id) const {
  return find([&](const CallRecord& record) { return record.id == id; });
}

std::optional<CallRecord> CallLog::by_stamp(std::uint32_t stamp) const {
  return find([&](const CallRecord& record) { return record.stamp != 0 && record.stamp == stamp; });
}

std::optional<CallRecord> CallLog::by_sequence(std::uint64_t sequence) const {
  return find(
      [&](const CallRecord& record) { return !ever_captured_ && sequence != 0 && record.sequence == sequence; });
}

std::vector<CallRecord> CallLog::recent(std::size_t most) const {
  const std::lock_guard lock{mutex_};
  std::vector<CallRecord> records;
  for (std::size_t age = std::min(most, ring_.size()); age != 0; --age)
    records.push_back(ring_[place_of(calls_ + 1 - age)]);
  return records;
}

void CallLog::trace(const CallRecord& record, TraceClock::time_point start) noexcept try {
  using Microseconds = std::chrono::duration<double, std::micro>;
  // The names are of letters, digits and underscores, or the module was refused.
  extend_trace(fmt::format(
      R"(,{}{{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{"sequence":{},"count":{},"algorithm":"{}"}}}})",
      '\n', record.collective, rank_, record.sequence == 0 ? 1 : 0, Microseconds{start.time_since_epoch()}.count(),
      Microseconds{TraceClock::now() - start}.count(), record.sequence, record.count, record.algorithm));
} catch (...) {  // NOLINT(bugprone-empty-catch): a lost event must not fail a call that has started.
}

}  // namespace tutti::exec
