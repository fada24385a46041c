#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/link_end.hpp"
#include "transport/network/courier.hpp"
#include "transport/network/queue_mirror.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

/// Keeps a rank's queues in step with those on other machines. Data goes by the courier; setting up and parting go by
/// the mesh. One thread at a time may use it.
class Relay final : private Courier::Recipient {
 public:
  explicit Relay(const RankContext& context);

  /// Null after hang_up(), break_off() or forsake().
  [[nodiscard]] Courier* courier() const { return courier_.get(); }

  void add(const LinkEnd& end, std::byte* queues, const Cargo& gpu_payloads);
  void take_notice(const Message& message);
  enum class Pass : std::uint8_t {
    kSend,
    kExchange,
    kIdle,  ///< It also pays for what can wait.
  };
  /// Returns whether anything moved.
  bool pass(Pass kind);
  /// A number for undelivered_peer(), which stands for all that has been written so far. A pass must follow.
  [[nodiscard]] std::uint64_t begin_delivery() const { return rounds_begun_ + 1; }
  /// A peer to which some of that would be lost if the process ended now. Later traffic does not prolong the wait.
  [[nodiscard]] std::optional<std::int32_t> undelivered_peer(std::uint64_t delivery);
  /// Whether all that was written is in its readers' queues, or they are gone. Call it between passes, once the
  /// writing is over.
  [[nodiscard]] bool part();
  /// Tells peers that nothing more will be taken, and lets go of the queues.
  void hang_up();
  /// Starts no more detours, and returns whether those under way have ended.
  [[nodiscard]] bool cancel_transfers();
  /// Breaks off all that is under way. Only hang_up() may follow.
  void break_off() { courier_.reset(); }
  /// Likewise at the very end of the process, when UCX may not even be told to stop.
  void forsake() { forsaken_ = courier_.release(); }

  std::atomic<std::uint64_t> bytes_sent{0};
  std::atomic<std::uint64_t> bytes_received{0};

 private:
  struct Neighbour;
  struct End {
    QueueMirror mirror;
    Neighbour* neighbour;
    std::uint32_t name;
    bool writes;
    std::uint32_t number;
    std::optional<std::uint32_t> remote;  ///< The other end's number, once that is ready.
  };
  struct Neighbour {
    std::int32_t rank = 0;
    std::vector<End*> ends;
    std::map<std::pair<std::uint32_t, bool>, std::uint32_t> remote_ends;  ///< By name and whether they write.
    std::optional<std::uint64_t> key;
    bool takes_gpu_memory = false;
    bool route_is_open = false;
    Bytes letter;
    // These count the bytes of messages, each with its LaneUpdate.
    std::uint64_t sent = 0;
    std::uint64_t confirmed = 0;  ///< By its receipts.
    std::uint64_t due = 0;        ///< What had been sent when the latest round of delivery began.
    std::uint64_t landed = 0;
    std::uint64_t receipted = 0;
    std::optional<std::uint64_t> awaited;  ///< All that it will ever send, until that has landed here.
    bool told_of_parting = false;
    bool has_all = false;  ///< Or wants no more.
    std::optional<Deadline> blame_at;
    std::string breakage;
  };

  void take_letter(std::span<const std::byte> letter) override;
  std::optional<Cargo> place_parcel(std::span<const std::byte> label, std::size_t bytes) override;
  void take_parcel(std::span<const std::byte> label) override;
  void lose_parcel(std::span<const std::byte> label, const std::string& cause) override;
  void end_detour(UserBufferTransfer& detour) override;
  void take_route(std::int32_t peer) override;
  void lose_route(std::int32_t peer, const std::string& cause) override;

  [[nodiscard]] Neighbour& neighbour(std::int32_t rank);
  static void pair_ends(Neighbour& peer);
  void announce(const End& end);
  bool serve(Neighbour& peer);
  bool acknowledge(Neighbour& peer, bool eager);
  [[nodiscard]] bool has_unsent(const End& end) const;
  [[nodiscard]] bool is_gone(const Neighbour& peer) const;
  [[nodiscard]] bool next_to_send(const End& end, LaneUpdate& message) const;
  bool send_messages(End& end);
  static bool discard_messages(End& end);
  [[nodiscard]] Cargo start_parcel(const End& end, const LaneUpdate& message, std::uint64_t& uncopied);
  static void add_credits(Neighbour& peer, bool eager);
  void land(End& end, const LaneUpdate& message);
  void confirm_landing(Neighbour& peer);
  void judge_breakage(const Neighbour& peer) const;

  ControlPlane& control_;
  std::shared_ptr<device::Gpu> gpu_;
  std::uint64_t counter_start_;
  std::uint64_t key_;
  bool over_rdma_;
  bool recalled_ = false;
  std::uint64_t rounds_begun_ = 0;
  std::uint64_t rounds_ended_ = 0;
  std::size_t detours_under_way_ = 0;
  std::uint64_t uncopied_sent_ = 0;  // Bytes that passed through no queue in host memory.
  std::uint64_t uncopied_received_ = 0;
  std::deque<End> ends_;
  std::map<std::int32_t, Neighbour> neighbours_;
  std::unique_ptr<Courier> courier_;
  Courier* forsaken_ = nullptr;
};

}  // namespace tutti::transport
