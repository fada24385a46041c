#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace tutti::tools {

/// What the library tells the launcher of its processes: their ranks in communicators, and which ranks a recovery
/// has left behind.
class Recoveries {
 public:
  Recoveries();
  Recoveries(const Recoveries&) = delete;
  Recoveries& operator=(const Recoveries&) = delete;
  ~Recoveries();

  /// Returns the process's TUTTI_SUPERVISOR. The last number may be given again, if its process did not start.
  [[nodiscard]] std::string add_process(std::size_t process);
  /// It is readable when there is news.
  [[nodiscard]] int descriptor() const { return socket_; }
  void read_news();

  [[nodiscard]] bool has_joined(std::size_t process) const { return processes_[process].has_joined; }
  /// Whether it is within a recovery or a shrink.
  [[nodiscard]] bool is_recovering(std::size_t process) const { return !processes_[process].recovering.empty(); }
  /// Whether others have said that they go on without it.
  [[nodiscard]] bool is_left_behind(std::size_t process) const;
  [[nodiscard]] bool any_recovery() const { return !lost_.empty(); }

 private:
  /// Communicators and growths go by their identities.
  struct Process {
    std::map<std::string, std::int32_t> ranks;
    std::set<std::string> recovering;
    std::set<std::string> recovered;
    std::string growth;  ///< For which it has left the lobby, until it has joined.
    bool has_joined = false;
  };

  void take_notice(const std::string& text);

  std::string name_;
  int socket_ = -1;
  std::map<std::string, std::size_t> by_key_;  // Anyone may write to the socket, but only the process knows its key.
  std::vector<Process> processes_;
  std::map<std::string, std::set<std::int32_t>> lost_;
  std::set<std::string> abandoned_;
};

/// 32 random hexadecimal digits.
[[nodiscard]] std::string random_token();

}  // namespace tutti::tools
