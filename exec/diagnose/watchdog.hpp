#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "device/kit/abi/layout.hpp"
#include "exec/diagnose/call_log.hpp"
#include "transport/rank_context.hpp"

namespace tutti::exec {

/// Something that a rank is waiting for now.
struct Wait {
  std::int32_t peer = 0;
  bool sends = false;
  std::uint64_t bytes = 0;
  std::uint64_t milliseconds = 0;
  std::uint64_t lane_sequence = 0;  ///< As counted by the lanes; 0 if unknown.
  std::uint32_t stamp = 0;
  bool is_transfer = false;
  std::string call;

  [[nodiscard]] std::string describe(std::int32_t rank) const;
};

/// Turns the lanes' notes into errors that name their cause, by asking the other ranks what they are doing. It runs on
/// the control thread.
class Watchdog {
 public:
  /// `next_in_lanes` gives the number that the lanes will give their next collective, or 0 if that is not known.
  Watchdog(const transport::RankContext& context, const kit::Status& status, const CallLog& log,
           std::function<std::uint64_t()> next_in_lanes);
  ~Watchdog();

  /// Gives the control plane its handlers, so it must live until those are stopped, even if this throws.
  void start();
  /// After a lane has stopped: waits a bounded time for the explanation, and returns the communicator's failure.
  [[nodiscard]] Error settle();
  /// What this rank alone can say of a lane's fault, if there is one. It never blocks.
  [[nodiscard]] std::optional<Error> suspicion() const;
  [[nodiscard]] std::vector<Wait> waits() const;
  /// Says that the rank is in a collective of the control plane, or no longer.
  void set_in_control_call(bool inside);
  /// How many collectives `rank` of this communicator has begun, if it is in this process.
  [[nodiscard]] std::optional<std::uint64_t> collectives_of(std::int32_t rank) const;

 private:
  /// What a rank says about itself.
  struct Answer {
    struct Numbers {
      std::uint64_t question;
      std::uint64_t same_sequence_stamp;
      std::uint64_t sends_posted;
      std::uint64_t receives_posted;
      std::uint64_t control_call_in_lanes;  ///< If `latest` is a control call, the collective that it stands in for.
      std::uint64_t control_calls;
    } numbers;
    std::string same_sequence;  ///< Its call with the number in question, if it has one.
    std::string same_stamp;
    std::string latest;
    std::string elsewhere;
    std::vector<Wait> waits;
  };

  /// The search for a fault's cause.
  struct Diagnosis {
    kit::Note fault{};
    Deadline deadline{0};
    std::string story;
    std::vector<std::int32_t> chain;
    Wait last_wait;
  };

  void tick();
  void start_diagnosis(const kit::Note& fault);
  void ask(std::int32_t peer, std::uint64_t question, std::uint64_t sequence, std::uint32_t stamp, std::int32_t asker);
  void answer(const transport::Message& message);
  void read_answer(const transport::Message& message);
  void compare_notes(std::int32_t peer, const Answer& answer);
  void explain_mismatch(std::int32_t peer, const Answer& answer, const Diagnosis& diagnosis);
  void follow_chain(std::int32_t peer, const Answer& answer, Diagnosis& diagnosis);
  [[nodiscard]] Wait wait_of(const kit::Note& note) const;
  [[nodiscard]] Error error_of(const kit::Note& fault, const std::string& story) const;
  [[nodiscard]] std::string waits_elsewhere() const;

  transport::RankContext context_;
  std::int32_t rank_;
  std::uint64_t identity_;
  const kit::Status& status_;
  const CallLog& log_;
  std::function<std::uint64_t()> next_in_lanes_;
  std::mutex control_mutex_;
  bool in_control_call_ = false;
  std::atomic<std::uint64_t> control_calls_ = 0;  ///< That the rank has begun.
  std::optional<Diagnosis> diagnosis_;
  std::array<kit::Note, 2> notes_{};
  std::array<Clock::time_point, 2> noted_at_{};
  Deadline next_question_{0};
  /// Peers that had left when a wait for them was noted, and when that was.
  std::map<std::int32_t, Clock::time_point> left_;
  mutable std::mutex mutex_;
  std::vector<Wait> waits_;
};

/// Copies a note that a lane may be writing.
[[nodiscard]] kit::Note read_note(const kit::Note& shared);

[[nodiscard]] Error different_sizes(std::int32_t sender, std::uint64_t sent, std::int32_t receiver,
                                    std::uint64_t expected, const std::string& call);

/// For a wait on the host that no lane sees: notes it as a lane would. Returns whether to go on waiting.
[[nodiscard]] bool note_host_wait(const kit::Call& call, std::int32_t peer, bool sends, std::uint64_t bytes,
                                  std::uint64_t idle_nanoseconds);

}  // namespace tutti::exec
