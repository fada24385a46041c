#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "base/failure.hpp"
#include "exec/diagnose/record_file.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::exec {

class Monitor;
struct RankName;

/// How a communicator came to be.
struct Descent {
  const char* how = "create";
  std::uint32_t parent_key = 0;  ///< From the parent's recorder, if it has one.

  [[nodiscard]] bool is_created() const { return std::string_view{how} == "create"; }
};

/// Writes one rank's life in a communicator to the flight records: its birth, signs of life, failure and end. The call
/// log writes its calls. Thread-safe.
class Recorder {
 public:
  /// Makes the process's file, if TUTTI_RECORD is set. Whatever is wrong with the folder shows here.
  static void prepare(const Settings& settings);
  /// Null unless TUTTI_RECORD is set and there is room. It records the birth; `gpu` is -1 on the host.
  [[nodiscard]] static std::unique_ptr<Recorder> open(const Settings& settings, const transport::Ticket& ticket,
                                                      const Descent& descent, std::int32_t gpu,
                                                      Failure& failure) noexcept;
  Recorder(RecordFile& file, RecordFile::Claim claim, const records::Birth& birth, Failure& failure);
  /// Records the orderly end.
  ~Recorder();

  /// All ranks have arrived.
  void joined(std::uint64_t identity) noexcept;
  void named(const RankName& name) noexcept;
  /// Records a sign of life, with what the rank waits for and has waited for. It is due at every tick, and last.
  void look(Monitor& monitor, const transport::ControlPlane& control, bool is_last) noexcept;

  [[nodiscard]] RecordFile& file() const { return file_; }
  [[nodiscard]] std::uint32_t key() const { return claim_.rank_key; }

 private:
  [[nodiscard]] records::Head head(std::int32_t value) const {
    return {.rank_key = claim_.rank_key, .value = value, .time = record_time()};
  }
  void record_failure(const Error& error) noexcept;

  RecordFile& file_;
  RecordFile::Claim claim_;
  Failure& failure_;
  std::optional<Failure::Subscription> on_failure_;
  std::atomic<std::uint64_t> ticks_ = 0;
  std::mutex mutex_;
  records::State state_;
  std::uint64_t states_ = 0;  ///< Written so far, as are the lists.
  std::uint64_t wait_lists_ = 0;
  bool has_seen_failure_ = false;
};

}  // namespace tutti::exec
