#include "exec/diagnose/inquiry.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "transport/control/tree.hpp"

namespace tutti::exec {

void Inquiry::start(OnState on_state) {
  on_state_ = std::move(on_state);
  control_.handle(transport::Topic::kInquiry, [this](const transport::Message& message) { take(message); });
}

void Inquiry::ask_state(std::uint64_t question, const Route& route) { send({Kind::kAskState, question, 0, route}); }

void Inquiry::send(const Envelope& envelope) const {
  Writer writer;
  writer.put(envelope.kind).put(envelope.question).put(envelope.hop).put_bytes(envelope.body);
  for (const Hop& each : envelope.route) writer.put(each);
  const Hop& hop = envelope.route.at(envelope.hop);
  const std::int32_t peer = envelope.kind == Kind::kAskState || envelope.kind == Kind::kAskHistory ? hop.to : hop.from;
  if (hop.communicator == control_.identity()) return control_.send(peer, transport::Topic::kInquiry, writer.take());
  job_rank_.send(hop.communicator, peer, transport::Topic::kInquiry, writer.take());
}

void Inquiry::take(const transport::Message& message) {
  Reader reader{message.body};
  Envelope envelope{reader.get<Kind>(), reader.get<std::uint64_t>(), reader.get<std::uint32_t>()};
  const auto body = reader.get_bytes();
  envelope.body.assign(body.begin(), body.end());
  while (!reader.empty()) envelope.route.push_back(reader.get<Hop>());

  Writer answer;
  if (envelope.kind == Kind::kAskHistory) {
    spread(envelope.question, envelope.route, Reader{body}.get<std::int32_t>());
    job_rank_.history().write(answer);
    envelope.kind = Kind::kHistory;
    envelope.body = answer.take();
  } else if (envelope.kind == Kind::kAskState && envelope.hop + 1 < envelope.route.size()) {
    ++envelope.hop;
  } else if (envelope.kind == Kind::kAskState) {
    job_rank_.state().write(
        answer.put(Posted{log_.transfers(message.from, false), log_.transfers(message.from, true)}));
    envelope.kind = Kind::kState;
    envelope.body = answer.take();
  } else if (envelope.hop != 0) {
    --envelope.hop;
  } else if (envelope.kind == Kind::kHistory) {
    return take_history(envelope);
  } else {
    Reader state{body};
    const auto posted = state.get<Posted>();
    return on_state_(envelope.question, RankState::read(state), posted);
  }
  send(envelope);
}

/// Asks this rank's neighbours, but not the one that it `came_by`; and in place of one that is gone, that one's.
void Inquiry::spread(std::uint64_t question, const Route& route, std::int32_t came_by) const {
  std::vector<std::pair<std::int32_t, std::int32_t>> open{{control_.rank(), came_by}};
  while (!open.empty()) {
    const auto [rank, before] = open.back();
    open.pop_back();
    for (const std::int32_t next : transport::tree_neighbours(rank, control_.size())) {
      if (next == before) continue;
      if (control_.state_of(next) != transport::PeerState::kPresent) {
        open.emplace_back(next, rank);
        continue;
      }
      Envelope envelope{Kind::kAskHistory, question, static_cast<std::uint32_t>(route.size()), route,
                        Writer{}.put(rank).take()};
      envelope.route.push_back({control_.identity(), control_.rank(), next});
      send(envelope);
    }
  }
}

void Inquiry::take_history(const Envelope& envelope) {
  Reader reader{envelope.body};
  WaitHistory history = WaitHistory::read(reader);
  const std::lock_guard lock{mutex_};
  const auto found = collections_.find(envelope.question);
  const std::shared_ptr<Collection> collection = found != collections_.end() ? found->second.lock() : nullptr;
  if (collection == nullptr) return;
  history.align(collection->asked_at, WaitHistory::time_of_day());
  collection->histories.at(envelope.route.back().to) = std::move(history);
}

/// A rank that is silent hides those behind it, so this looks outwards along the tree.
std::optional<std::int32_t> Inquiry::first_missing(const Collection& collection) const {
  std::vector<std::pair<std::int32_t, std::int32_t>> reached{{control_.rank(), -1}};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const auto [rank, before] = reached[i];
    std::unique_lock lock{mutex_};
    const bool has_answered = collection.histories[rank].has_value();
    lock.unlock();
    if (!has_answered && control_.state_of(rank) == transport::PeerState::kPresent) return rank;
    for (const std::int32_t next : transport::tree_neighbours(rank, control_.size())) {
      if (next != before) reached.emplace_back(next, rank);
    }
  }
  return std::nullopt;
}

std::vector<WaitHistory> Inquiry::collect_histories(std::int64_t timeout_ms) {
  const auto collection = std::make_shared<Collection>(Collection{WaitHistory::time_of_day()});
  collection->histories.resize(static_cast<std::size_t>(control_.size()));
  collection->histories[control_.rank()] = job_rank_.history();
  std::unique_lock lock{mutex_};
  const std::uint64_t question = ++questions_;
  std::erase_if(collections_, [](const auto& entry) { return entry.second.expired(); });
  collections_.emplace(question, collection);
  lock.unlock();

  const Deadline deadline{timeout_ms};
  Deadline again{0};
  for (std::int64_t pause_ms = 250; const std::optional<std::int32_t> missing = first_missing(*collection);) {
    if (deadline.passed()) {
      fail(TUTTI_ERROR_TIMEOUT,
           "rank {} did not answer within {} ms; it may be stopped or cut off, or else ask for longer", *missing,
           timeout_ms);
    }
    // A rank that leaves takes the questions with it that it should have passed on.
    if (again.passed()) spread(question, {}, -1), again = Deadline{pause_ms *= 2};
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  std::vector<WaitHistory> histories;
  lock.lock();
  for (std::optional<WaitHistory>& each : collection->histories)
    histories.push_back(each ? std::move(*each) : WaitHistory{.is_whole = false});
  return histories;
}

}  // namespace tutti::exec
