#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "transport/control/connections.hpp"

namespace tutti::transport {

/// The ranks of one new communicator finding each other. It checks their hellos and gives rank 0 their contacts. Until
/// a rank says that it has joined, it also hears from here of any that fails or dies.
class Rendezvous {
 public:
  /// `advice` is added to the error about ranks that did not arrive.
  explicit Rendezvous(Connections& connections, std::string advice = {});

  void hello(ConnectionId connection, std::span<const std::byte> body);
  /// Fails the rendezvous for a rank that will not say hello. `size` is 0 if unknown.
  void give_up(std::int32_t rank, std::int32_t size, const Error& error);
  /// Returns false if the connection belongs to none of its ranks.
  bool take(const Connections::Event& event);
  void check_time();
  void fail(const Error& error);
  /// Closes its connections, for when even an error cannot be sent.
  void hang_up();

  /// Whether it still expects hellos, and has not failed.
  [[nodiscard]] bool is_open() const { return !error_ && !complete_ && !hung_up_; }
  [[nodiscard]] bool empty() const { return contacts_.empty(); }
  /// Whether it has failed and this rank does not know.
  [[nodiscard]] bool owes_failure(std::int32_t rank) const { return error_ && !heard_from_.contains(rank); }
  /// Whether nobody needs it any more. After a failure it stays a while, for ranks that come late.
  [[nodiscard]] bool over() const;
  /// Whether it failed early for a cause that ranks still on their way should hear.
  [[nodiscard]] bool has_failure_to_report() const {
    return error_ && error_->status() != TUTTI_ERROR_TIMEOUT && error_->status() != TUTTI_ERROR_ABORTED;
  }
  [[nodiscard]] Bytes presence() const;  ///< The body of FrameKind::kPresence.

 private:
  void add_rank(ConnectionId connection, const Hello& hello);
  void admit(ConnectionId connection, const Hello& hello);
  /// Gives the ranks without an address the one by which other machines reach this one, as soon as that is known.
  void send_listen_address();
  void broadcast(FrameKind kind, const Bytes& body);
  [[nodiscard]] std::string missing_ranks() const;

  Connections& connections_;
  std::string advice_;
  Admission admission_;
  std::uint64_t own_process_;
  std::optional<Hello> first_;
  std::int32_t largest_size_ = 0;
  std::optional<std::int32_t> host_rank_;
  std::map<std::int32_t, Contact> contacts_;
  std::set<std::int32_t> heard_from_;  // Refused ranks too.
  std::unordered_map<ConnectionId, std::int32_t> waiting_;
  std::set<ConnectionId> without_address_;  // Those of waiting_ that are not admitted yet.
  std::vector<ConnectionId> to_get_address_;
  std::optional<Hello> first_with_address_;
  std::optional<Address> listen_address_;
  ConnectionId rank_zero_ = 0;
  bool complete_ = false;
  bool hung_up_ = false;
  std::optional<Error> error_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace tutti::transport
