#include "exec/diagnose/job_rank.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "transport/control/status_server.hpp"

namespace tutti::exec {
namespace {

struct JobRanks {
  std::mutex mutex;
  std::vector<std::weak_ptr<JobRank>> all;
};

std::string own_host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? printable(name.data()) : "an unnamed machine";
}

/// Nothing for a rank that has no id.
std::optional<transport::RendezvousInfo> launcher_of(const transport::Ticket& ticket) {
  if (std::ranges::all_of(ticket.id.bytes, [](auto byte) { return byte == 0; })) return std::nullopt;
  transport::RendezvousInfo info = transport::RendezvousInfo::decode(ticket.id);
  return info.from_launcher ? std::optional{std::move(info)} : std::nullopt;
}

/// A rank that is new to a running job may have a number that is taken. It gets the lowest that is free, which is that
/// of a rank that it replaces.
void number_newcomers(std::vector<RankName>& names, const std::vector<bool>& is_new) {
  if (std::ranges::count(is_new, true) == std::ssize(is_new)) return;
  std::set<std::int32_t> taken;
  for (std::size_t rank = 0; rank < names.size(); ++rank) {
    if (!is_new[rank]) taken.insert(names[rank].job_rank);
  }
  std::int32_t free = 0;
  for (std::size_t rank = 0; rank < names.size(); ++rank) {
    if (!is_new[rank]) continue;
    while (taken.contains(free)) ++free;
    names[rank].job_rank = free++;
  }
}

/// Whether its calls have gone on without a wait for much longer than they used to.
bool has_stopped_waiting(const std::vector<EndedWait>& waits, std::uint64_t latest_call) {
  constexpr std::size_t kCompared = 24;
  constexpr std::uint64_t kFewestCalls = 64;
  const std::uint64_t last = waits.back().call;
  const std::uint64_t first = std::min(last, waits[waits.size() - std::min(waits.size(), kCompared)].call);
  return latest_call > last + std::max(kFewestCalls, last - first);
}

}  // namespace

JobRank::JobRank(std::thread::id creator, std::int32_t number, std::string token)
    : creator_{creator},
      token_{std::move(token)},
      name_{transport::random_word() | 1U, number, ::getpid(), {}, own_host_name()} {}

JobRank::~JobRank() = default;

std::shared_ptr<JobRank> JobRank::find(std::thread::id creator, std::int32_t rank, const std::string& token) {
  std::vector<std::shared_ptr<JobRank>> candidates;
  {
    auto& [mutex, all] = process_wide<JobRanks>();
    const std::lock_guard lock{mutex};
    std::erase_if(all, [](const auto& each) { return each.expired(); });
    for (const auto& each : all) candidates.push_back(each.lock());
  }
  std::erase_if(candidates, [&](const auto& each) { return each == nullptr || each->token_ != token; });
  if (candidates.size() > 1) std::erase_if(candidates, [&](const auto& each) { return each->creator_ != creator; });
  if (candidates.size() > 1) std::erase_if(candidates, [&](const auto& each) { return each->name_.job_rank != rank; });
  return candidates.empty() ? std::make_shared<JobRank>(creator, rank, token) : candidates.front();
}

Bytes JobRank::offer(const transport::ControlPlane& control, const transport::Ticket& ticket,
                     const Settings& settings) {
  const std::optional<transport::RendezvousInfo> launcher = launcher_of(ticket);
  const std::lock_guard lock{mutex_};
  if (server_ == nullptr && (launcher || !settings.token.empty())) {
    server_ = std::make_unique<transport::StatusServer>(
        control.address(), settings.token, launcher ? launcher->root() : settings.root, control.rank(),
        [this](std::span<const std::byte> question) { return answer(question); });
    name_.status = server_->address();
    log(TUTTI_LOG_INFO, control.rank(), "answers `tutti status` at {}", name_.status.text());
  }
  if (launcher && ticket.hosts_rendezvous) server_->stay_at(*launcher);
  Writer writer;
  name_.write(writer);
  return writer.put<std::uint8_t>(first_names_ == nullptr ? 1 : 0).take();
}

std::shared_ptr<const CommNames> JobRank::introduce(Lineage& lineage, transport::ControlPlane& control,
                                                    const transport::Ticket& ticket, const Settings& settings) {
  std::shared_ptr<JobRank>& own = lineage.job_rank;
  if (own == nullptr) own = find(lineage.creator, control.rank(), settings.token);
  auto names = std::make_shared<CommNames>(CommNames{control.identity(), launcher_of(ticket).has_value()});
  std::vector<bool> is_new;
  for (std::unordered_map<std::uint64_t, int> uses; uses.size() != static_cast<std::size_t>(control.size());) {
    uses.clear(), is_new.clear(), names->ranks.clear();
    for (const Bytes& offered : control.all_gather(own->offer(control, ticket, settings))) {
      Reader reader{offered};
      ++uses[names->ranks.emplace_back(RankName::read(reader)).key];
      is_new.push_back(reader.get<std::uint8_t>() != 0);
    }
    // Only now does it show that the process has several callers.
    if (uses[names->ranks[control.rank()].key] > 1)
      own = std::make_shared<JobRank>(lineage.creator, control.rank(), settings.token);
  }
  number_newcomers(names->ranks, is_new);
  if (!is_new[control.rank()]) return names;
  {
    const std::lock_guard lock{own->mutex_};
    own->name_.job_rank = names->ranks[control.rank()].job_rank;
    own->first_names_ = names;
  }
  auto& [mutex, all] = process_wide<JobRanks>();
  const std::lock_guard lock{mutex};
  all.push_back(own);
  return names;
}

void JobRank::add(const Member& member) {
  const std::lock_guard lock{mutex_};
  members_.push_back(&member);
  added_at_ = Clock::now();
}

void JobRank::remove(const Member& member) noexcept try {
  const std::lock_guard lock{mutex_};
  if (std::erase(members_, &member) == 0 || members_.empty()) return;
  for (const EndedWait& wait : member.times->recent()) former_waits_.push_back({0, wait.began, wait.ended});
  if (former_waits_.size() > WaitTimes::kMostRecent)
    former_waits_.erase(former_waits_.begin(), former_waits_.end() - WaitTimes::kMostRecent);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is removed all the same.
}

RankState JobRank::state() const {
  const std::lock_guard lock{mutex_};
  return locked_state();
}

WaitHistory JobRank::history() const {
  const std::lock_guard lock{mutex_};
  return locked_history();
}

RankState JobRank::locked_state() const {
  RankState state{name_};
  for (const Member* member : members_) {
    CommState& comm = state.communicators.emplace_back(member->state());
    // A rank that has gone on with a new communicator has left behind what it waited for in the one that failed.
    if (!comm.timeout.empty() && member->failed_at() < added_at_) comm.waits.clear(), comm.timeout.clear();
  }
  return state;
}

WaitHistory JobRank::locked_history() const {
  std::vector<WaitHistory::Wait> all = former_waits_;
  for (const Member* member : members_) {
    const std::vector<EndedWait> waits = member->times->recent();
    const bool accuses = !waits.empty() && !has_stopped_waiting(waits, member->latest_call());
    for (const EndedWait& wait : waits)
      all.push_back({accuses ? member->names->ranks[wait.peer].key : 0, wait.began, wait.ended});
  }
  WaitHistory history = WaitHistory::of(name_.key, std::move(all), Clock::now());
  history.is_whole = std::ranges::all_of(members_, &Member::counts_all_waits);
  return history;
}

void JobRank::send(std::uint64_t communicator, std::int32_t peer, transport::Topic topic, Bytes body) const {
  const std::lock_guard lock{mutex_};
  const auto member =
      std::ranges::find(members_, communicator, [](const Member* each) { return each->names->identity; });
  if (member != members_.end()) (*member)->control->send(peer, topic, std::move(body));
}

Bytes JobRank::answer(std::span<const std::byte> question) const {
  const std::lock_guard lock{mutex_};
  Writer writer;
  if (question.empty()) return writer.put_text(fmt::format(R"({{"status_address":"{}"}})", name_.status.text())).take();
  Reader reader{question};
  if (reader.get<StatusQuestion>() == StatusQuestion::kState) {
    locked_state().write(writer);
    locked_history().write(writer);
    writer.put(first_names_ != nullptr ? first_names_->identity : 0);
    for (const Member* member : members_) writer.put_text(member->report());
    return writer.take();
  }
  const auto identity = reader.get<std::uint64_t>();
  const CommNames* names = first_names_.get();
  for (const Member* member : members_) names = member->names->identity == identity ? member->names.get() : names;
  if (names == nullptr || names->identity != identity) return {};
  writer.put<std::uint8_t>(names->from_launcher ? 1 : 0);
  for (const RankName& name : names->ranks) name.write(writer);
  return writer.take();
}

}  // namespace tutti::exec
