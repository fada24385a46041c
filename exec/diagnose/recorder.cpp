#include "exec/diagnose/recorder.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "exec/diagnose/monitor.hpp"
#include "transport/control/wire.hpp"

namespace tutti::exec {
namespace {

using RankPage = RecordFile::RankPage;

/// It tells which ranks belong together where they never all arrive. The id itself holds a secret.
std::string rendezvous_of(const transport::Ticket& ticket) try {
  return transport::RendezvousInfo::decode(ticket.id).root();
} catch (const Error&) {
  return {};  // The join will refuse the id.
}

void note_open_waits(const std::vector<OpenWait>& open, std::uint64_t sequence, records::State& state) {
  state.wait_seen = state.head.time;
  state.wait_length = (Clock::now() - std::ranges::min_element(open, {}, &OpenWait::began)->began).count();
  state.wait_sequence = sequence;
  std::vector<std::int32_t> peers;
  // A wait for data tells more than one for room.
  for (const bool sends : {false, true}) {
    for (const OpenWait& wait : open) {
      for (const Awaited& link : wait.awaited()) {
        if (link.sends == sends && peers.size() < state.awaited.size() &&
            std::ranges::find(peers, link.peer) == peers.end())
          peers.push_back(link.peer);
      }
    }
  }
  state.awaited_count = peers.size();
  std::ranges::copy(peers, state.awaited.begin());
}

void add_open_wait(const records::State& state, std::vector<PeerWaits>& totals) {
  auto total = std::ranges::find(totals, state.awaited[0], &PeerWaits::peer);
  if (total == totals.end()) total = totals.insert(total, {state.awaited[0]});
  ++total->waits;
  total->nanoseconds += static_cast<std::uint64_t>(state.wait_length);
}

records::Waits longest_of(std::vector<PeerWaits> totals, const records::Head& head) {
  records::Waits waits{head};
  waits.head.value = static_cast<std::int32_t>(totals.size());
  std::ranges::sort(totals, std::greater{}, &PeerWaits::nanoseconds);
  for (std::size_t i = 0; i < totals.size(); ++i) {
    waits.nanoseconds += totals[i].nanoseconds;
    const auto times = static_cast<std::uint32_t>(std::min<std::uint64_t>(totals[i].waits, UINT32_MAX));
    if (i < waits.peers.size()) waits.peers[i] = {totals[i].peer, times, totals[i].nanoseconds};
  }
  return waits;
}

}  // namespace

void Recorder::prepare(const Settings& settings) {
  if (!settings.record.empty()) static_cast<void>(RecordFile::of(settings));
}

std::unique_ptr<Recorder> Recorder::open(const Settings& settings, const transport::Ticket& ticket,
                                         const Descent& descent, std::int32_t gpu, Failure& failure) noexcept try {
  if (settings.record.empty()) return nullptr;
  records::Birth birth{
      .head = {.value = ticket.rank}, .size = ticket.size, .parent_key = descent.parent_key, .gpu = gpu};
  copy_text(birth.how, descent.how);
  copy_text(birth.machine, settings.machine);
  copy_text(birth.rendezvous, rendezvous_of(ticket));
  RecordFile& file = RecordFile::of(settings);
  if (const std::optional<RecordFile::Claim> claim = file.claim_page())
    return std::make_unique<Recorder>(file, *claim, birth, failure);
  log(TUTTI_LOG_WARN, ticket.rank, "the flight records have no room for another communicator; raise TUTTI_RECORD_KIB");
  return nullptr;
} catch (...) {
  return nullptr;  // Memory has run out, and the other ranks could not hear of it yet.
}

Recorder::Recorder(RecordFile& file, RecordFile::Claim claim, const records::Birth& birth, Failure& failure)
    : file_{file}, claim_{claim}, failure_{failure} {
  on_failure_.emplace(failure, [this](const Error& error) { record_failure(error); });
  records::Birth own = birth;
  own.head = head(birth.head.value);
  file_.put(claim_.offset + offsetof(RankPage, birth), records::Kind::kBirth, own);
}

Recorder::~Recorder() {
  on_failure_.reset();
  file_.put(claim_.offset + offsetof(RankPage, end), records::Kind::kEnd, records::Event{head(0)});
  file_.release_page(claim_, failure_.raised());
}

void Recorder::joined(std::uint64_t identity) noexcept {
  file_.put(claim_.offset + offsetof(RankPage, join), records::Kind::kJoin, records::Event{head(0), identity});
}

void Recorder::named(const RankName& name) noexcept {
  file_.put(claim_.offset + offsetof(RankPage, name), records::Kind::kName,
            records::Event{head(name.job_rank), name.key});
}

void Recorder::record_failure(const Error& error) noexcept {
  records::Failure failure{head(error.status())};
  const std::string_view text = error.what();
  copy_text(failure.text, text);
  if (text.size() >= failure.text.size()) std::fill_n(failure.text.end() - 4, 3, '.');
  file_.put(claim_.offset + offsetof(RankPage, failure), records::Kind::kFailure, failure);
}

void Recorder::look(Monitor& monitor, const transport::ControlPlane& control, bool is_last) noexcept try {
  const bool has_failed = failure_.raised();
  std::vector<std::int32_t> lost;
  for (std::int32_t rank = 0; has_failed && rank < control.size(); ++rank) {
    if (control.state_of(rank) == transport::PeerState::kLost) lost.push_back(rank);
  }
  const std::vector<OpenWait> open = monitor.wait_times().open_waits();
  const std::uint64_t collectives = monitor.log().collectives();
  std::uint64_t sequence = 0;
  for (const OpenWait& wait : open) {
    const std::optional<CallRecord> call = monitor.log().by_id(wait.call);
    if (call && call->sequence != 0) sequence = call->sequence;
  }
  constexpr std::uint64_t kTicksForTotals = 4;
  const bool has_totals = is_last || has_failed || ++ticks_ % kTicksForTotals == 0;
  std::vector<PeerWaits> totals = has_totals ? monitor.wait_times().totals() : std::vector<PeerWaits>{};

  const std::lock_guard lock{mutex_};
  const std::int64_t before = std::exchange(state_.head, head(static_cast<std::int32_t>(lost.size()))).time;
  const std::int64_t now = state_.head.time;
  if (states_ != 0 && now - before > state_.pause_length) state_.pause_end = now, state_.pause_length = now - before;
  state_.collectives = collectives;
  std::copy_n(lost.begin(), std::min(lost.size(), state_.lost.size()), state_.lost.begin());
  // The waits that a failure has cut short stay open, but they grow no longer.
  const bool is_waiting = !std::exchange(has_seen_failure_, has_failed) && !open.empty();
  if (is_waiting) note_open_waits(open, sequence, state_);
  file_.put(claim_.offset + offsetof(RankPage, states) + (states_++ % 2 * sizeof state_), records::Kind::kState,
            state_);
  if (!has_totals) return;
  if (!open.empty() && state_.awaited_count != 0) add_open_wait(state_, totals);
  file_.put(claim_.offset + offsetof(RankPage, waits) + (wait_lists_++ % 2 * sizeof(records::Waits)),
            records::Kind::kWaits, longest_of(std::move(totals), head(0)));
} catch (...) {  // NOLINT(bugprone-empty-catch): a lost record must not fail the job.
}

}  // namespace tutti::exec
