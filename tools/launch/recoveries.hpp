#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace tutti::tools {

/// What the library tells the launcher of its processes: which communicators each has joined, and from which it has
/// recovered. Processes are numbered in the order of add_process().
class Recoveries {
 public:
  Recoveries();
  Recoveries(const Recoveries&) = delete;
  Recoveries& operator=(const Recoveries&) = delete;
  ~Recoveries();

  /// Returns the process's TUTTI_SUPERVISOR.
  [[nodiscard]] std::string add_process();
  /// It is readable when there is news.
  [[nodiscard]] int descriptor() const { return socket_; }
  void read_news();

  [[nodiscard]] bool has_joined(std::size_t process) const { return !processes_[process].joined.empty(); }
  /// Whether it has shown that it outlives a failure.
  [[nodiscard]] bool recovers(std::size_t process) const { return processes_[process].recovers; }
  /// Whether others have recovered without it.
  [[nodiscard]] bool is_left_behind(std::size_t process) const;
  [[nodiscard]] bool any_recovery() const { return !recovered_.empty(); }

 private:
  struct Process {
    std::set<std::string> joined;
    std::set<std::string> recovered;
    bool recovers = false;
  };

  std::string name_;
  int socket_ = -1;
  std::map<std::string, std::size_t> by_key_;  // Anyone may write to the socket, but only the process knows its key.
  std::vector<Process> processes_;
  std::set<std::string> recovered_;
};

/// 32 random hexadecimal digits.
[[nodiscard]] std::string random_token();

}  // namespace tutti::tools
