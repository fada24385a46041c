#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/control/mesh.hpp"

namespace tutti::core {

/// Brings the survivors of a shrink together, and checks that they all name the same ranks as lost. It stands apart
/// from the sequence of collectives, of which the survivors may have finished different numbers.
///
/// The lowest survivor leads. It sends its list to the others and each sends its own to it; when all are alike, it
/// hands out a new id. A rank that is shown another list than its own objects, so two ranks that disagree on who leads
/// hear of it too.
class Shrinker {
 public:
  using Ranks = std::vector<std::int32_t>;

  /// It must live until the mesh's handlers are stopped.
  explicit Shrinker(transport::Mesh& mesh) : mesh_{mesh} {}
  void start();

  /// `lost` is sorted, and `survivors` are all other ranks. The leader calls `open` for the id.
  [[nodiscard]] tutti_id_t meet(const Ranks& lost, const Ranks& survivors, const Deadline& deadline,
                                const std::function<tutti_id_t()>& open);

 private:
  enum class Kind : std::uint8_t { kProposal, kInvitation, kFailure };
  struct Proposal {
    std::uint32_t attempt = 0;  ///< Counts the sender's shrinks. A later one may have learnt of further losses.
    Ranks lost;
  };

  void receive(const transport::Message& message);
  void judge(std::int32_t peer, const Proposal& theirs);
  void send(std::int32_t peer, Kind kind, const Proposal& about, const Bytes& body = {});
  void await(std::unique_lock<std::mutex>& lock, std::int32_t peer, const Deadline& deadline,
             const std::function<bool()>& has_answered);

  transport::Mesh& mesh_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Proposal own_;  ///< The latest.
  bool waiting_ = false;
  std::map<std::int32_t, Proposal> proposals_;  ///< Each rank's latest, until it is used or withdrawn.
  std::optional<tutti_id_t> invitation_;
  std::optional<Error> error_;
};

}  // namespace tutti::core
