/// @file
/// What a rank tells those that look for the cause of a stall: its name, and its waits on all its communicators.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "transport/control/address.hpp"

namespace tutti::exec {

/// Who a job rank is, and where the user finds it.
struct RankName {
  std::uint64_t key = 0;  ///< No other job rank has it.
  std::int32_t job_rank = 0;
  std::int32_t process_id = 0;
  transport::Address status;  ///< Of its status server; with port 0 if it has none.
  std::string host;

  /// Such as "job rank 5, process 1234 on node7".
  [[nodiscard]] std::string describe() const;
  void write(Writer& writer) const;
  [[nodiscard]] static RankName read(Reader& reader);
};

/// The same on all its ranks, and short enough to read.
[[nodiscard]] std::string communicator_name(std::uint64_t identity);

/// Cuts the middle out of a call's text if that is long, but for what surrounds position `keep`.
[[nodiscard]] std::string shorten_call(const std::string& call, std::size_t keep = 0);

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
  std::uint64_t call_id = 0;
  std::uint64_t sequence = 0;  ///< That of CallRecord.
  bool in_background = false;  ///< The call has a request, for which the caller is not waiting.
  RankName peer_name;

  [[nodiscard]] std::string describe(std::int32_t rank) const;
  void write(Writer& writer) const;
  [[nodiscard]] static Wait read(Reader& reader);
};

/// A job rank's part in one communicator.
struct CommState {
  std::uint64_t identity = 0;
  std::int32_t rank = 0;
  std::uint64_t collectives = 0;
  bool searches = false;  ///< It has timed out, and is looking for the cause.
  std::string latest;     ///< Call; empty if it has made none.
  std::string timeout;    ///< The text of the communicator's failure, if that is a timeout.
  std::vector<Wait> waits;
};

struct RankState {
  RankName name;
  std::vector<CommState> communicators;  ///< Oldest first.

  [[nodiscard]] const CommState* find(std::uint64_t identity) const;
  /// Whether the caller is held by one of its waits.
  [[nodiscard]] bool is_blocked() const;
  void write(Writer& writer) const;
  [[nodiscard]] static RankState read(Reader& reader);
};

}  // namespace tutti::exec
