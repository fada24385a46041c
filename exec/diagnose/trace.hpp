#pragma once

#include <sys/types.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "base/file_descriptor.hpp"

namespace tutti::exec {

struct CallRecord;

/// The file of TUTTI_TRACE for one rank of one communicator, in the JSON form that Perfetto opens. Nothing is buffered,
/// and the file is a whole document at every moment, since the process may end at any. Thread-safe.
class Trace {
 public:
  /// `pattern` is the setting. `is_created` says that the communicator does not come from another.
  Trace(const std::string& pattern, std::int32_t rank, std::uint64_t identity, bool is_created);

  /// The times are those of record_time(), which all of a machine's processes share, so that their traces line up.
  void add(const CallRecord& record, std::int64_t start, std::int64_t end) noexcept;

 private:
  [[nodiscard]] bool open(const std::string& path);
  void extend(std::string text);
  [[nodiscard]] bool write_at(off_t offset, const std::string& text) const;
  [[nodiscard]] bool move_to_next_page();

  std::int32_t rank_;
  std::mutex mutex_;
  FileDescriptor file_;
  off_t end_ = 0;  // Before the closing brackets.
};

}  // namespace tutti::exec
