#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <string>

#include "bench/home.hpp"
#include "commands.hpp"
#include "common/api.hpp"

namespace tutti::tools {

/// One rank's line to the others: a host communicator apart from those being measured.
class Team {
 public:
  Team(Comm comm, bool threads);

  [[nodiscard]] int rank() const { return info_.rank; }
  [[nodiscard]] int size() const { return info_.size; }
  [[nodiscard]] int machines() const { return info_.machine_count; }
  /// This rank's place among those of its machine, and their number.
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] int local_size() const { return local_size_; }
  [[nodiscard]] bool threads() const { return threads_; }

  void barrier();
  void broadcast(void* data, std::size_t bytes);
  /// Replaces each value with the largest of any rank.
  void maximum(std::span<double> values);
  [[nodiscard]] double maximum(double value);
  /// Gives rank 0 all ranks' texts, which hold no null character, and the other ranks none.
  [[nodiscard]] Words gather(std::string text);
  void abort();

  /// Runs `work` and prints its error, if any, before that unwinds further: cleaning up makes other ranks fail too.
  template <typename Work>
  auto reporting(const Work& work) const {
    try {
      return work();
    } catch (const std::exception& error) {
      report(error);
      throw;
    }
  }
  /// Prints only the process's first error, since the rest follow from it.
  void report(const std::exception& error) const;

  /// Says what this rank does next, for the report of an error or a stall.
  void announce(std::string activity);
  [[nodiscard]] std::string activity() const;
  [[nodiscard]] Clock::time_point last_progress() const;

 private:
  void finish_step(tutti_status_t status);

  Comm comm_;
  tutti_comm_info_t info_;
  bool threads_;
  int local_rank_ = 0;
  int local_size_ = 0;
  mutable std::mutex mutex_;
  std::string activity_ = "starting";
  Clock::time_point last_progress_ = Clock::now();
};

/// What a rank does; it returns an exit code.
using RankBody = std::function<int(Team&)>;

/// This program's file.
[[nodiscard]] std::string own_path();
/// The ranks that run_team() would start; 0 if a launcher has started them.
[[nodiscard]] int ranks_to_start(const JobOptions& job, int default_ranks);
/// Runs `body` on every rank: on threads, in copies of this command, or as one rank of a launcher's job.
[[nodiscard]] int run_team(const JobOptions& job, int default_ranks, const RankBody& body);

}  // namespace tutti::tools
