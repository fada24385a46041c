#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "exec/runner.hpp"

namespace tutti::exec {

/// The stream that a call brought, if any.
using GivenStream = std::optional<device::Stream>;

/// Calls that start together, on any ranks and streams: a group, or one call.
class Batch {
 public:
  void add(Runner& runner, Task collective, GivenStream stream);
  void add(Runner& runner, const Transfer& transfer, GivenStream stream);
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Starts everything. With `wants_request` it returns the request; otherwise it waits for the calls with no stream.
  /// If it refuses the batch, nothing has started. After any other error nothing still runs, and every communicator
  /// whose calls did not all end well has failed.
  [[nodiscard]] std::shared_ptr<Completion> submit(bool wants_request);

 private:
  /// One rank's collectives, or its transfers. Strands progress independently of each other.
  struct Strand {
    Runner* runner = nullptr;
    bool of_transfers = false;
    std::vector<Task> collectives;
    std::vector<Transfer> transfers;
    std::vector<StreamState> streams;
    bool has_streamless = false;

    StreamState target;
    bool on_side_stream = false;
    bool meets = false;
    bool holds_caller = false;  ///< It has stream calls that no stream can wait for.
    std::vector<DepositRef> deposits;
    MarkerRef end;
    std::vector<CallRecord> traced;

    Task& enter(Task& task);
    [[nodiscard]] std::uint64_t capture() const { return streams.empty() ? 0 : streams.front().capture; }
  };

  [[nodiscard]] Strand& strand_of(Runner& runner, bool of_transfers, GivenStream stream);
  void check(Strand& strand, bool wants_request) const;
  [[nodiscard]] bool runs_side_by_side() const;
  [[nodiscard]] bool can_meet(const Strand& strand) const;
  [[nodiscard]] bool start(bool wants_request);
  [[nodiscard]] Error give_up(Error error, bool (*is_open)(const Strand&)) noexcept;
  void start_on_host(Strand& strand);
  [[nodiscard]] static bool is_polled(const Strand& strand, const Transfer& transfer, bool wants_request);
  static void choose_target(Strand& strand, bool forks, bool wants_request);
  void start_collectives(Strand& strand, bool wants_request) const;
  void start_transfers(Strand& strand, bool wants_request);
  void finish_on_gpu(Strand& strand, bool wants_request);
  void add_job(Runner& runner, std::uint64_t queue, std::unique_ptr<Job> job);

  std::vector<Strand> strands_;
  std::size_t size_ = 0;
  std::shared_ptr<Completion> completion_;
};

}  // namespace tutti::exec
