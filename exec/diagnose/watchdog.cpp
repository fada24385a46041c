#include "exec/diagnose/watchdog.hpp"

#include <algorithm>
#include <thread>

#include "device/kit/detail/notes.hpp"
#include "exec/diagnose/wait_times.hpp"

namespace tutti::exec {
namespace {

using namespace std::chrono_literals;
using transport::different_calls;
using transport::Topic;

constexpr std::int64_t kDiagnosisMilliseconds = 500;
constexpr std::size_t kLongestChain = 8;
/// Questions of a diagnosis have this number; others, the id of the waiting call.
constexpr std::uint64_t kDiagnosisQuestion = 0;

auto& watchdogs() { return process_wide<ProcessList<const Watchdog>>(); }

void write_wait(Writer& writer, const Wait& wait) {
  writer.put(wait.peer).put<std::uint8_t>(wait.sends ? 1 : 0).put(wait.bytes).put(wait.milliseconds);
  writer.put(wait.lane_sequence).put(wait.stamp).put<std::uint8_t>(wait.is_transfer ? 1 : 0).put_text(wait.call);
}

Wait read_wait(Reader& reader) {
  return {reader.get<std::int32_t>(),      reader.get<std::uint8_t>() != 0,
          reader.get<std::uint64_t>(),     reader.get<std::uint64_t>(),
          reader.get<std::uint64_t>(),     reader.get<std::uint32_t>(),
          reader.get<std::uint8_t>() != 0, reader.get_text()};
}

}  // namespace

std::string Wait::describe(std::int32_t rank) const {
  if (sends) return fmt::format("in {}, rank {} waits to send {} bytes to rank {}", call, rank, bytes, peer);
  return fmt::format("in {}, rank {} waits for {} bytes from rank {}", call, rank, bytes, peer);
}

kit::Note read_note(const kit::Note& shared) {
  const auto read = [](const std::uint64_t& field) { return kit::load_acquire(device::address_of(&field)); };
  return {read(shared.serial),          read(shared.kind),       read(shared.call),
          read(shared.sequence),        read(shared.peer),       read(shared.sends),
          read(shared.own_bytes),       read(shared.seen_bytes), read(shared.stamp_difference),
          read(shared.idle_nanoseconds)};
}

Error different_sizes(std::int32_t sender, std::uint64_t sent, std::int32_t receiver, std::uint64_t expected,
                      const std::string& call) {
  return {
      TUTTI_ERROR_MISMATCH,
      fmt::format("in {}, rank {} sends {} bytes to rank {}, which expects {} bytes; both ends must give the same size",
                  call, sender, sent, receiver, expected)};
}

bool note_host_wait(const kit::Call& call, std::int32_t peer, bool sends, std::uint64_t bytes,
                    std::uint64_t idle_nanoseconds) {
  if (kit::aborted(call)) return false;
  const auto other = static_cast<std::uint64_t>(peer);
  if (idle_nanoseconds >= call.timeout_nanoseconds) {
    kit::report_fault(call.status, call.id, kit::kTimeoutNote, 0, other, sends ? 1 : 0, bytes, 0, 0);
    return false;
  }
  if (idle_nanoseconds >= kit::kNoteNanoseconds) {
    kit::write_note(kit::wait_note_of(call), {idle_nanoseconds + call.id, kit::kWaitNote, call.id, 0, other,
                                              sends ? 1U : 0U, bytes, 0, 0, idle_nanoseconds});
  }
  return true;
}

Watchdog::Watchdog(const transport::RankContext& context, const kit::Status& status, const CallLog& log,
                   std::function<std::uint64_t()> next_in_lanes)
    : context_{context},
      rank_{context.control->rank()},
      identity_{context.control->identity()},
      status_{status},
      log_{log},
      next_in_lanes_{std::move(next_in_lanes)} {
  const std::lock_guard lock{watchdogs().mutex};
  watchdogs().all.insert(this);
}

void Watchdog::start() {
  context_.control->handle(Topic::kQuestion, [this](const transport::Message& message) { answer(message); });
  context_.control->handle(Topic::kAnswer, [this](const transport::Message& message) { read_answer(message); });
  context_.control->on_tick([this] { tick(); });
}

void Watchdog::set_in_control_call(bool inside) {
  const std::lock_guard lock{control_mutex_};
  in_control_call_ = inside;
  if (inside) ++control_calls_;
}

Watchdog::~Watchdog() {
  const std::lock_guard lock{watchdogs().mutex};
  watchdogs().all.erase(this);
}

Error Watchdog::settle() {
  if (context_.failure->raised()) return context_.failure->error();
  context_.control->post([this] { tick(); });
  const Deadline deadline{2 * kDiagnosisMilliseconds};
  while (!context_.failure->raised() && !deadline.passed()) std::this_thread::sleep_for(200us);
  context_.failure->raise(suspicion().value_or(Error{TUTTI_ERROR_ABORTED, "the call was cancelled"}));
  return context_.failure->error();
}

std::optional<Error> Watchdog::suspicion() const {
  const kit::Note fault = read_note(status_.fault);
  if (fault.serial == 0) return std::nullopt;
  return error_of(fault, {});
}

std::vector<Wait> Watchdog::waits() const {
  const std::lock_guard lock{mutex_};
  return waits_;
}

std::optional<std::uint64_t> Watchdog::collectives_of(std::int32_t rank) const {
  const std::lock_guard lock{watchdogs().mutex};
  for (const Watchdog* other : watchdogs().all) {
    if (other->identity_ == identity_ && other->rank_ == rank) return other->log_.collectives();
  }
  return std::nullopt;
}

Wait Watchdog::wait_of(const kit::Note& note) const {
  const std::optional<CallRecord> record = log_.by_id(note.call);
  return {.peer = static_cast<std::int32_t>(note.peer),
          .sends = note.sends != 0,
          .bytes = note.own_bytes,
          .milliseconds = note.idle_nanoseconds / 1'000'000,
          .lane_sequence = note.sequence,
          .stamp = record ? record->stamp : 0,
          .is_transfer = !record || record->sequence == 0,
          .call = record ? record->describe() : "an earlier call"};
}

Error Watchdog::error_of(const kit::Note& fault, const std::string& story) const {
  const Wait wait = wait_of(fault);
  if (fault.kind == kit::kTimeoutNote) {
    return {
        TUTTI_ERROR_TIMEOUT,
        fmt::format("no progress for {} ms: {}{}. Make the missing call, or raise timeout_ms if that rank is only slow",
                    context_.settings->timeout_ms, wait.describe(rank_), story)};
  }
  if (fault.kind == kit::kMismatchNote) {
    if (fault.stamp_difference != 0) return different_calls(rank_, wait.call, wait.peer, "something else");
    return wait.sends ? different_sizes(rank_, fault.own_bytes, wait.peer, fault.seen_bytes, wait.call)
                      : different_sizes(wait.peer, fault.seen_bytes, rank_, fault.own_bytes, wait.call);
  }
  if (fault.kind == kit::kDeregisteredNote) {
    return {
        TUTTI_ERROR_DEVICE,
        fmt::format("a graph replayed {} on a buffer that rank {} has deregistered, and that algorithm cannot stage "
                    "it; capture the graph again, or keep the buffer registered",
                    wait.call, rank_)};
  }
  const bool sending = fault.kind == kit::kSendCapacityNote;
  return {TUTTI_ERROR_CAPACITY,
          fmt::format("in {}, rank {} would {} {} elements {} rank {} at offset {}, but its {} capacity is {}; pass a "
                      "larger buffer",
                      wait.call, rank_, sending ? "send" : "receive", fault.seen_bytes, sending ? "to" : "from",
                      wait.peer, fault.stamp_difference, sending ? "send" : "receive", fault.own_bytes)};
}

void Watchdog::tick() {
  if (const kit::Note fault = read_note(status_.fault); fault.serial != 0 && !context_.failure->raised()) {
    if (!diagnosis_) {
      start_diagnosis(fault);
    } else if (diagnosis_->deadline.passed()) {
      context_.failure->raise(error_of(fault, diagnosis_->story + ", which does not answer"));
    }
  }

  std::vector<Wait> current;
  const bool asks = next_question_.passed();
  for (std::size_t i = 0; i < notes_.size(); ++i) {
    const kit::Note note = read_note(status_.waits[i]);
    const bool fresh = note.serial != notes_[i].serial;
    const Clock::time_point now = Clock::now();
    if (fresh) noted_at_[i] = now;
    notes_[i] = note;
    if (Clock::duration{note.idle_nanoseconds} < kOpenWait || now - noted_at_[i] > 200ms) continue;
    const Wait& wait = current.emplace_back(wait_of(note));
    if (!fresh || context_.failure->raised() || wait.peer == rank_) continue;
    if (context_.control->state_of(wait.peer) == transport::PeerState::kLeft) {
      // What it sent last may still be on its way, so only a wait that goes on proves anything.
      if (now - left_.try_emplace(wait.peer, now).first->second < 300ms || wait.milliseconds < 300) continue;
      context_.failure->raise(
          {TUTTI_ERROR_PEER_LOST,
           fmt::format("{}, which has destroyed its communicator or exited; every rank must make its calls first",
                       wait.describe(rank_))});
    } else if (asks && !wait.is_transfer && wait.milliseconds >= 100) {
      const std::optional<CallRecord> record = log_.by_id(note.call);
      ask(wait.peer, note.call, record ? record->sequence : 0, 0, rank_);
      next_question_ = Deadline{wait.milliseconds < 5000 ? 50 : 500};
    }
  }
  const std::lock_guard lock{mutex_};
  waits_ = std::move(current);
}

void Watchdog::start_diagnosis(const kit::Note& fault) {
  const Wait wait = wait_of(fault);
  diagnosis_ = Diagnosis{fault, Deadline{kDiagnosisMilliseconds}, {}, {rank_}, wait};
  if (fault.kind != kit::kTimeoutNote && (fault.kind != kit::kMismatchNote || fault.stamp_difference == 0)) {
    context_.failure->raise(error_of(fault, {}));
    return;
  }
  const std::optional<CallRecord> record = log_.by_id(fault.call);
  ask(wait.peer, kDiagnosisQuestion, record ? record->sequence : 0,
      wait.stamp + static_cast<std::uint32_t>(fault.stamp_difference), rank_);
}

void Watchdog::ask(std::int32_t peer, std::uint64_t question, std::uint64_t sequence, std::uint32_t stamp,
                   std::int32_t asker) {
  context_.control->send(peer, Topic::kQuestion, Writer{}.put(question).put(sequence).put(stamp).put(asker).take());
}

std::string Watchdog::waits_elsewhere() const {
  std::string text;
  const std::lock_guard lock{watchdogs().mutex};
  for (const Watchdog* other : watchdogs().all) {
    for (const Wait& wait : other->waits()) {
      if (other->identity_ == identity_ || text.size() > 400) continue;
      text += fmt::format("; on another communicator of that process, {}", wait.describe(other->rank_));
    }
  }
  return text;
}

void Watchdog::answer(const transport::Message& message) {
  Reader reader{message.body};
  const auto question = reader.get<std::uint64_t>();
  const std::optional<CallRecord> same_sequence = log_.by_sequence(reader.get<std::uint64_t>());
  const std::optional<CallRecord> same_stamp = log_.by_stamp(reader.get<std::uint32_t>());
  const auto waiter = reader.get<std::int32_t>();
  std::unique_lock control_lock{control_mutex_};
  const std::vector<CallRecord> latest = log_.recent(1);
  const std::uint64_t control_call_in_lanes = in_control_call_ ? next_in_lanes_() : 0;
  const std::uint64_t control_calls = control_calls_;
  control_lock.unlock();
  std::vector<Wait> own = waits();
  if (const kit::Note fault = read_note(status_.fault); fault.serial != 0 && fault.kind <= kit::kTimeoutNote) {
    own.insert(own.begin(), wait_of(fault));
  }
  Writer writer;
  writer.put(Answer::Numbers{question, same_sequence ? same_sequence->stamp : 0, log_.transfers(waiter, true),
                             log_.transfers(waiter, false), control_call_in_lanes, control_calls});
  writer.put_text(same_sequence ? same_sequence->describe() : "").put_text(same_stamp ? same_stamp->describe() : "");
  writer.put_text(latest.empty() ? "" : latest[0].describe()).put_text(waits_elsewhere());
  for (const Wait& wait : own) write_wait(writer, wait);
  context_.control->send(message.from, Topic::kAnswer, writer.take());
}

void Watchdog::read_answer(const transport::Message& message) {
  Reader reader{message.body};
  Answer heard{reader.get<Answer::Numbers>(), reader.get_text(), reader.get_text(), reader.get_text(),
               reader.get_text()};
  while (!reader.empty()) heard.waits.push_back(read_wait(reader));

  if (heard.numbers.question != kDiagnosisQuestion) {
    compare_notes(message.from, heard);
  } else if (diagnosis_ && diagnosis_->fault.kind == kit::kMismatchNote) {
    explain_mismatch(message.from, heard, *diagnosis_);
  } else if (diagnosis_) {
    follow_chain(message.from, heard, *diagnosis_);
  }
}

/// Catches ranks that chose different plans, and so never see each other's signatures.
void Watchdog::compare_notes(std::int32_t peer, const Answer& answer) {
  const std::optional<CallRecord> own = log_.by_id(answer.numbers.question);
  if (!own) return;
  if (!answer.same_sequence.empty() && answer.numbers.same_sequence_stamp != own->stamp &&
      log_.by_sequence(own->sequence)) {
    context_.failure->raise(different_calls(rank_, own->describe(), peer, answer.same_sequence));
  }
  // Replays are counted only by the lanes. The peer may be slow to end a control call that this rank has made too.
  const kit::Note& note = notes_[0];
  if (note.call == own->id && note.sequence != 0 && note.sequence == answer.numbers.control_call_in_lanes &&
      answer.numbers.control_calls > control_calls_)
    context_.failure->raise(different_calls(rank_, own->describe(), peer, answer.latest));
  for (const Wait& wait : answer.waits) {
    if (note.call == own->id && note.sequence != 0 && wait.lane_sequence == note.sequence && !wait.is_transfer &&
        wait.stamp != own->stamp) {
      context_.failure->raise(different_calls(rank_, own->describe(), peer, wait.call));
    }
  }
}

void Watchdog::explain_mismatch(std::int32_t peer, const Answer& answer, const Diagnosis& diagnosis) {
  std::string theirs = answer.same_stamp;
  if (!answer.same_sequence.empty() && answer.numbers.same_sequence_stamp != diagnosis.last_wait.stamp)
    theirs = answer.same_sequence;
  if (theirs.empty()) theirs = "something else at this point; its latest call is " + answer.latest;
  context_.failure->raise(different_calls(rank_, diagnosis.last_wait.call, peer, theirs));
}

/// Follows who waits for whom, to a rank that waits for nobody or to a cycle.
void Watchdog::follow_chain(std::int32_t peer, const Answer& answer, Diagnosis& diagnosis) {
  const Wait& wait = diagnosis.last_wait;
  diagnosis.story += ", which";
  if (diagnosis.chain.size() == 1 && wait.is_transfer &&
      (wait.sends ? answer.numbers.receives_posted : answer.numbers.sends_posted) < log_.transfers(peer, wait.sends)) {
    diagnosis.story += wait.sends ? " posted no receive and" : " posted no send and";
  }
  diagnosis.chain.push_back(peer);
  if (answer.waits.empty()) {
    diagnosis.story +=
        answer.latest.empty() ? " has made no call yet" : " is not waiting here; its latest call is " + answer.latest;
    context_.failure->raise(error_of(diagnosis.fault, diagnosis.story + answer.elsewhere));
    return;
  }
  const Wait& next = answer.waits.front();
  diagnosis.story += fmt::format(" is now in {} and waits for rank {}", next.call, next.peer);
  const bool cycle = std::find(diagnosis.chain.begin(), diagnosis.chain.end(), next.peer) != diagnosis.chain.end();
  if (cycle || diagnosis.chain.size() > kLongestChain || next.peer < 0 || next.peer >= context_.topology->size()) {
    context_.failure->raise(error_of(diagnosis.fault, diagnosis.story + (cycle ? ": a cycle" : "")));
    return;
  }
  ask(next.peer, kDiagnosisQuestion, 0, 0, peer);
}

}  // namespace tutti::exec
