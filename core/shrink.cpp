#include "core/shrink.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/ballot.hpp"
#include "transport/control/wire.hpp"

namespace tutti::core {
namespace {

void require_present(const transport::ControlPlane& control, std::int32_t peer) {
  if (control.state_of(peer) != transport::PeerState::kPresent) {
    fail(TUTTI_ERROR_PEER_LOST, "rank {} is gone too, so it cannot join the shrink; shrink again without it", peer);
  }
  if (control.is_silent(peer)) {
    fail(TUTTI_ERROR_PEER_LOST,
         "rank {} does not answer, so it is stopped or cut off; shrink again without it, or call tutti_comm_recover",
         peer);
  }
}

}  // namespace

void Shrinker::start() {
  control_.handle(transport::Topic::kShrink, [this](const transport::Message& message) { receive(message); });
}

void Shrinker::send(std::int32_t peer, Kind kind, const Proposal& about, const Bytes& body) {
  Writer writer;
  writer.put(kind).put(about.attempt).put_bytes(body);
  for (const std::int32_t rank : about.lost) writer.put(rank);
  control_.send(peer, transport::Topic::kShrink, writer.take());
}

void Shrinker::receive(const transport::Message& message) {
  const std::lock_guard lock{mutex_};
  changed_.notify_all();
  try {
    Reader reader{message.body};
    const auto kind = reader.get<Kind>();
    Proposal about{reader.get<std::uint32_t>()};
    const auto body = reader.get_bytes();
    while (!reader.empty()) about.lost.push_back(reader.get<std::int32_t>());

    if (kind == Kind::kProposal) {
      proposals_[message.from] = about;
      if (answer(message.from, about)) proposals_.erase(message.from);
      return;
    }
    // The list and the number tell an answer from one to an earlier shrink.
    const bool is_current = waiting_ && !error_ && about.lost == own_.lost;
    if (kind == Kind::kAcceptance && is_current && about.attempt == own_.attempt) accepted_.insert(message.from);
    if (kind == Kind::kId && is_current) id_ = Reader{body}.get<tutti_id_t>();
    if (kind != Kind::kFailure) return;
    const auto theirs = proposals_.find(message.from);
    if (theirs != proposals_.end() && theirs->second.lost == about.lost) proposals_.erase(theirs);
    if (is_current && about.attempt >= own_.attempt) error_ = transport::decode_error(body);
  } catch (...) {
    if (!error_) error_ = current_error();  // The communicator may have failed already, so nobody would hear it there.
    throw;
  }
}

bool Shrinker::answer(std::int32_t peer, const Proposal& theirs) {
  const bool leads = leader_ == control_.rank();
  const bool is_open = waiting_ && !error_;
  if (is_open && theirs.lost == own_.lost) {
    if (leads) return true;
    own_.attempt = theirs.attempt;  // Ranks may have tried different numbers of times.
    send(peer, Kind::kAcceptance, theirs);
    return true;
  }
  // This rank's next shrink may well agree.
  if (theirs.attempt > own_.attempt) return false;
  if (theirs.lost == own_.lost) {
    if (leads && error_) send(peer, Kind::kFailure, theirs, transport::encode_error(*error_));  // It has come late.
    return leads && error_;
  }
  const bool is_left_out = std::ranges::binary_search(own_.lost, peer);
  if (id_ && !is_left_out) return false;
  // A healthy communicator may be shrunk several times, and that rank may be early for the next, to which it belongs.
  if (is_left_out && !error_ && !failure_.raised()) return false;
  const Error error{TUTTI_ERROR_MISMATCH,
                    fmt::format("rank {} shrinks without the ranks {}, but rank {} without {}; give every survivor the "
                                "same list",
                                control_.rank(), describe_ranks(own_.lost), peer, describe_ranks(theirs.lost))};
  send(peer, Kind::kFailure, theirs, transport::encode_error(error));
  // The survivors can do without a rank that they have left out, whatever it thinks.
  if (leads && is_open && !is_left_out && theirs.attempt == own_.attempt) error_ = error;
  return true;
}

void Shrinker::answer_waiting_proposals() {
  std::erase_if(proposals_, [&](const auto& entry) { return answer(entry.first, entry.second); });
}

void Shrinker::await(std::unique_lock<std::mutex>& lock, std::int32_t peer, const Deadline& deadline,
                     const std::function<bool()>& has_answered) {
  while (error_ || !has_answered()) {
    if (error_) throw Error{*error_};
    require_present(control_, peer);
    if (deadline.passed()) {
      fail(TUTTI_ERROR_TIMEOUT,
           "rank {} did not join the shrink in time; call it on every survivor, or name that rank as lost too", peer);
    }
    changed_.wait_for(lock, std::min<Clock::duration>(deadline.nap(), std::chrono::milliseconds{20}));
  }
}

tutti_id_t Shrinker::agree(const Ranks& lost, const Ranks& survivors, const Deadline& deadline,
                           const std::function<tutti_id_t()>& open) {
  const bool leads = survivors.front() == control_.rank();
  const std::span partners = leads ? std::span{survivors}.subspan(1) : std::span{survivors}.first(1);
  std::unique_lock lock{mutex_};
  own_ = {own_.attempt + 1, lost};
  leader_ = survivors.front();
  accepted_.clear();
  id_.reset();
  error_.reset();
  waiting_ = true;
  try {
    for (const std::int32_t survivor : survivors) require_present(control_, survivor);
    for (const std::int32_t partner : partners) send(partner, Kind::kProposal, own_);
    answer_waiting_proposals();
    for (const std::int32_t partner : partners)
      await(lock, partner, deadline, [&] { return leads ? accepted_.contains(partner) : id_.has_value(); });
    const tutti_id_t id = id_ ? *id_ : id_.emplace(open());
    for (const std::int32_t partner : partners) {
      if (leads) send(partner, Kind::kId, own_, Writer{}.put(id).take());
    }
    waiting_ = false;
    return id;
  } catch (...) {
    waiting_ = false;
    const bool is_news = leads || !error_;
    const Bytes error = transport::encode_error(error_.emplace(current_error()));
    for (const std::int32_t partner : partners) {
      if (is_news) send(partner, Kind::kFailure, own_, error);
    }
    answer_waiting_proposals();
    throw;
  }
}

}  // namespace tutti::core
