#include "core/growth.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/membership.hpp"
#include "core/rank_set.hpp"
#include "transport/control/join.hpp"
#include "transport/control/supervisor.hpp"

namespace tutti::core {

std::vector<transport::Lobby::Newcomer> Growth::waiting_here() {
  const Settings& settings = parent_.resources().settings;
  if (settings.lobby.empty()) return {};
  if (lobby_ == nullptr) {
    const auto check = [own = terms_of(parent_.resources())](const std::string& name,
                                                             std::span<const std::byte> theirs) {
      compare_terms(own, "the job's ranks", theirs, name);
    };
    lobby_ = std::make_unique<transport::Lobby>(settings, control_.rank(), check);
    control_.on_tick([this] {
      // A rank that was voted out must not keep newcomers from those that go on.
      if (failure_.raised()) return lobby_->close(failure_.error());
      if (const std::optional<Error> loss = lobby_->serve()) failure_.raise(*loss);
    });
  }
  return lobby_->waiting();
}

std::int32_t Growth::count_waiting() { return static_cast<std::int32_t>(waiting_here().size()); }

transport::Ticket Growth::ticket_of(const Attempt& attempt, std::int32_t rank) const {
  return {attempt.id.value_or(tutti_id_t{}), rank, control_.size() + attempt.count};
}

OwnedComm Growth::grow(const std::optional<tutti_id_t>& id, std::int32_t count, const Join& join) {
  const auto child_failure = std::make_shared<Failure>();
  Attempt attempt{count, id};
  std::optional<exec::Monitor::ControlCall> call;
  OwnedComm child;
  try {
    {
      // The child's ranks cannot see each other until all have joined it, but the parent and its lobby see them.
      const Failure::Subscription watch{failure_, [&](const Error& error) { child_failure->raise(error); }};
      child = join([&](const Settings& settings) {
        if (id) static_cast<void>(transport::RendezvousInfo::decode(*id));
        const std::vector<transport::Lobby::Newcomer> here = id ? decltype(here){} : waiting_here();
        for (const auto& newcomer : here) attempt.waiting.push_back({newcomer, control_.rank()});
        attempt.label = call.emplace(parent_.executor().monitor(), "grow").label();
        commit_.begin();
        compare_calls(attempt);
        if (!attempt.id) call_from_lobby(attempt, settings);
        return Entry{.ticket = ticket_of(attempt, control_.rank()),
                     .failure = child_failure,
                     .newcomers = count,
                     .descent = parent_.descent("grow")};
      });
    }
    if (lobby_ != nullptr) lobby_->close();
    child_failure->throw_if_raised();
    settle(attempt, child->membership().growth());
    return child;
  } catch (...) {
    const Error error = current_error();
    if (!call && is_refusal(error.status())) throw;
    if (call) commit_.refuse();
    failure_.raise(error);
    child_failure->raise(failure_.error());
    if (attempt.id) {
      transport::tell_supervisor(parent_.resources().settings, transport::SupervisorEvent::kAbandoned,
                                 transport::identity_of_growth(*attempt.id));
    }
    // Newcomers may wait at the rendezvous, where this rank has not been.
    if (attempt.id && child == nullptr)
      transport::report_failed_join(ticket_of(attempt, control_.rank()), parent_.resources().settings,
                                    failure_.error());
    throw failure_.error();
  }
}

void Growth::compare_calls(Attempt& attempt) {
  Writer own;
  own.put(attempt.count).put_bytes(attempt.id ? Writer{}.put(*attempt.id).take() : Bytes{});
  for (const Waiting& waiting : std::exchange(attempt.waiting, {})) own.put(waiting.newcomer);
  const std::vector<Bytes> calls = control_.all_gather(own.take(), attempt.label);

  const auto first_count = Reader{calls.front()}.get<std::int32_t>();
  std::int32_t id_holder = -1;
  for (std::int32_t rank = 0; rank < control_.size(); ++rank) {
    Reader reader{calls[rank]};
    if (const auto count = reader.get<std::int32_t>(); count != first_count) {
      fail(TUTTI_ERROR_MISMATCH, "rank 0 grows by {}, but rank {} by {}; give all ranks the same count", first_count,
           rank, count);
    }
    const std::span<const std::byte> id = reader.get_bytes();
    while (!reader.empty()) attempt.waiting.push_back({reader.get<transport::Lobby::Newcomer>(), rank});
    if (id.empty()) continue;
    if (id_holder < 0) {
      id_holder = rank;
      if (!attempt.id) attempt.id = Reader{id}.get<tutti_id_t>();
    }
    Reader first{calls[id_holder]};
    static_cast<void>(first.get<std::int32_t>());
    if (!std::ranges::equal(id, first.get_bytes())) {
      fail(TUTTI_ERROR_MISMATCH, "ranks {} and {} grow with different ids; pass the newcomers' id, or else none",
           id_holder, rank);
    }
  }
}

void Growth::call_from_lobby(Attempt& attempt, const Settings& settings) {
  if (std::ssize(attempt.waiting) < attempt.count) {
    fail(TUTTI_ERROR_PEER_LOST,
         "cannot grow by {}: no rank gave an id, and {} wait in the lobby; recover, and grow by what "
         "tutti_comm_newcomers gives",
         attempt.count, attempt.waiting.size());
  }
  Writer own;
  if (control_.rank() == 0) {
    // The members are known to reach this rank where they do now. If that is loopback, newcomers may not.
    std::optional<transport::Address> address = control_.address();
    if (address->family == AF_UNSPEC) address = transport::kLoopbackAddress;
    if (address->is_loopback() && (lobby_ == nullptr || lobby_->is_public())) address.reset();
    attempt.life = std::make_shared<char>();
    own.put(attempt.id.emplace(transport::open_rendezvous(settings, address, attempt.life)));
  }
  attempt.id = Reader{control_.all_gather(own.take(), attempt.label).front()}.get<tutti_id_t>();

  // Machine by machine, since launchers on several machines may each count from 0.
  std::ranges::stable_sort(attempt.waiting, {}, [](const Waiting& one) { return one.newcomer.former_rank; });
  std::map<std::uint64_t, std::size_t> machines;
  for (const Waiting& one : attempt.waiting) machines.try_emplace(one.newcomer.machine, machines.size());
  std::ranges::stable_sort(attempt.waiting, {}, [&](const Waiting& one) { return machines.at(one.newcomer.machine); });
  for (std::int32_t index = 0; index < attempt.count; ++index) {
    const Waiting& chosen = attempt.waiting[index];
    if (chosen.host == control_.rank())
      lobby_->admit(chosen.newcomer.connection, ticket_of(attempt, control_.size() + index));
  }
}

void Growth::settle(const Attempt& attempt, Growth& child) {
  const Commit::Outcome outcome = commit_.vote(attempt.label, parent_.resources().settings.silence_limit_ms());
  if (outcome == Commit::Outcome::kCertain) return child.confirm(attempt.count);
  // A member that did not answer may have gone the other way. It must not count this rank as dead there, or it could
  // find a majority of its own. Newcomers stay out, since they would add to the child's.
  if (outcome == Commit::Outcome::kCommitted) {
    renounce(control_.size());
    if (control_.rank() == 0) child.failure_.raise(failure_.error());
    return;
  }
  child.renounce(control_.size());
  throw failure_.error();
}

void Growth::renounce(std::int32_t members) {
  std::vector<std::int32_t> others = RankSet::all(members).ranks();
  std::erase(others, control_.rank());
  renounce_ranks(control_, others);
}

void Growth::confirm(std::int32_t newcomers) noexcept {
  try {
    for (std::int32_t rank = control_.size() - newcomers; control_.rank() == 0 && rank < control_.size(); ++rank)
      control_.send(rank, transport::Topic::kMembership, {});
  } catch (...) {
    failure_.raise(current_error());  // The members have settled on the child, so the failure is the child's.
  }
}

void await_confirmation(transport::ControlPlane& control, const Settings& settings) {
  // A newcomer that fails here while the members go on is merely lost to them.
  static_cast<void>(control.receive(0, transport::Topic::kMembership, Deadline{settings.timeout_ms}));
}

}  // namespace tutti::core
