#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "transport/control/hub.hpp"

namespace tutti::transport {

/// One gathering of ranks at a meeting point. It checks their hellos and gives rank 0 their cards. Until a rank says
/// that it has joined, it also hears from here of any that fails or dies.
class Meeting {
 public:
  explicit Meeting(Hub& hub);

  void hello(ConnectionId connection, std::span<const std::byte> body);
  /// Returns false if the connection is not one of this meeting's.
  bool take(const Hub::Event& event);
  void check_time();
  void fail(const Error& error);

  /// Whether it still expects hellos, and has not failed.
  [[nodiscard]] bool gathering() const { return !error_ && !complete_; }
  [[nodiscard]] bool empty() const { return cards_.empty(); }
  /// Whether it has failed and this hello is from a rank that does not know.
  [[nodiscard]] bool owes_news(std::span<const std::byte> hello_body) const;
  /// Whether nobody needs it any more. After a failure it stays a while, for ranks that come late.
  [[nodiscard]] bool over() const;
  [[nodiscard]] bool found_mismatch() const { return error_ && error_->status() == TUTTI_ERROR_MISMATCH; }
  [[nodiscard]] Bytes attendance() const;

 private:
  void admit(ConnectionId connection, const Hello& hello);
  void broadcast(FrameKind kind, const Bytes& body);
  [[nodiscard]] std::string missing_ranks() const;

  Hub& hub_;
  Admission admission_;
  std::uint64_t own_process_;
  std::optional<Hello> first_;
  std::int32_t largest_size_ = 0;
  std::optional<std::int32_t> host_rank_;
  std::map<std::int32_t, Card> cards_;
  std::set<std::int32_t> arrived_;  // Refused ranks too.
  std::unordered_map<ConnectionId, std::int32_t> waiting_;
  ConnectionId rank_zero_ = 0;
  bool complete_ = false;
  std::optional<Error> error_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace tutti::transport
