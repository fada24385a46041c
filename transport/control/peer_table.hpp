#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {

inline constexpr std::int64_t kTickMs = 50;

/// A rank's connections to its peers, and whether each is present, has left or is lost. Not thread-safe.
///
/// A rank watches its neighbours in the tree. After a failure it also watches the neighbours of each watched rank that
/// is gone or silent, so the survivors stay connected and the news reaches them all.
class PeerTable {
 public:
  /// A connection that its peer has ended.
  struct HangUp {
    std::int32_t rank = 0;
    bool in_order = false;  ///< The peer had greeted, and all that it sent has arrived.
  };

  PeerTable(Connections& connections, std::int32_t rank, std::int32_t size, std::int64_t silence_ms);

  void set_secret(const Secret& secret) { secret_ = secret; }
  /// Until `confirmed`, the contacts' machine keys may be wrong.
  void set_contacts(std::vector<Contact> contacts, bool confirmed);
  [[nodiscard]] bool has_contacts() const { return !contacts_.empty(); }
  [[nodiscard]] PeerState state_of(std::int32_t rank) const { return peer(rank).state; }
  [[nodiscard]] bool is_silent(std::int32_t rank) const { return peer(rank).voice == Voice::kSilent; }
  [[nodiscard]] std::vector<std::int32_t> missing_ranks() const;
  /// Whether a rank has been cut off, and those that went with it may not have shown yet.
  [[nodiscard]] bool may_miss_more() const;
  [[nodiscard]] const Contact& contact(std::int32_t rank) const { return contacts_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] const Secret& secret() const { return secret_; }
  /// Throws if there is no such rank.
  [[nodiscard]] std::int32_t read_rank(Reader& reader) const;

  void connect(std::int32_t rank);
  /// Connects on first use. All frames for a peer take one connection, which keeps their order.
  void send(std::int32_t rank, Frame frame);
  /// Returns the sender if the event is a message.
  [[nodiscard]] std::optional<std::int32_t> take(const Connections::Event& event);
  /// Decides whether ranks that vanished without a goodbye have left or died. Call it every kTickMs.
  void tick();

  /// The first failure that was noticed or heard of, once.
  [[nodiscard]] std::optional<Error> take_failure() { return std::exchange(unraised_, std::nullopt); }
  void spread_failure(const Error& failure);
  /// Whether every watched rank knows of the failure, if there is one, so that this rank may leave.
  [[nodiscard]] bool failure_is_known() const;
  /// `exits` says that the process ends without having destroyed the communicator.
  void say_goodbye(bool exits);

  [[nodiscard]] std::vector<HangUp> take_hang_ups() { return std::exchange(hang_ups_, {}); }
  /// Each new connection with these ranks will begin with FrameKind::kRenounce. Returns those that there are already.
  [[nodiscard]] std::vector<std::pair<ConnectionId, std::int32_t>> renounce(const std::vector<std::int32_t>& ranks);
  [[nodiscard]] bool has_renounced(std::int32_t rank) const { return peer(rank).renounced; }
  void stop_awaiting(const std::vector<std::int32_t>& ranks);
  [[nodiscard]] bool is_awaited(std::int32_t rank) const { return peer(rank).awaited; }

 private:
  /// It only rises, so news of it may come in any order.
  enum class Voice : std::uint8_t { kUnknown, kSilent, kAwake };
  struct Peer {
    ConnectionId outbound = 0;
    std::int16_t open_connections = 0;  ///< Those on which it has greeted.
    PeerState state = PeerState::kPresent;
    bool met = false;   ///< It has greeted this rank at some time.
    bool gone = false;  ///< Set before `state`, which waits for messages on their way.
    bool said_goodbye = false;
    bool exited = false;  ///< Left by exiting. It counts as lost only after a failure.
    bool knows_failure = false;
    bool bridged = false;  ///< Its neighbours are watched in its place.
    bool renounced = false;
    bool awaited = true;  ///< This rank leaves only once the peer has its last words.
    Voice voice = Voice::kUnknown;
    std::int32_t unanswered_ticks = 0;  ///< Since it was told of the failure.
  };
  struct PeerConnection {
    std::int32_t rank = 0;
    bool greeted = false;
  };

  [[nodiscard]] Peer& peer(std::int32_t rank) { return peers_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] const Peer& peer(std::int32_t rank) const { return peers_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(peers_.size()); }
  [[nodiscard]] bool probably_died(std::int32_t rank) const;
  void introduce(ConnectionId connection, std::int32_t rank);
  void take_greeting(ConnectionId connection, const Frame& frame);
  void take_status(ConnectionId connection, std::int32_t from, const Frame& frame);
  void take_end(ConnectionId connection, int error);
  void drop_connection(ConnectionId connection);
  void mark_gone(std::int32_t rank);
  void mark_left(std::int32_t rank);
  void mark_exited(std::int32_t rank);
  void mark_lost(std::int32_t rank, const std::string& text, bool is_cut_off = false);
  void note_voice(std::int32_t rank, Voice voice);
  void broadcast(FrameKind kind, const Bytes& body);
  void note_failure(const Error& error);
  void update_watches();

  Connections& connections_;
  std::int32_t rank_;
  std::int64_t silence_ms_;
  Secret secret_;
  std::vector<Contact> contacts_;
  bool confirmed_ = false;
  std::vector<Peer> peers_;
  std::unordered_map<ConnectionId, PeerConnection> by_connection_;
  std::map<std::int32_t, std::size_t> watched_;  // With how many of leavers_ each has been told.
  std::map<std::int32_t, int> suspects_;         // Ranks that are gone, with the ticks since.
  std::vector<std::int32_t> leavers_;
  std::vector<HangUp> hang_ups_;
  std::vector<std::pair<FrameKind, Bytes>> broadcasts_;  // For every connection, later ones too.
  std::optional<Error> unraised_;
  bool noted_failure_ = false;
  bool failed_ = false;
  bool has_left_ = false;
  bool has_cut_off_ranks_ = false;
  std::int64_t quiet_ticks_ = 0;  // Since the failure, or the latest rank that went missing.
};

}  // namespace tutti::transport
