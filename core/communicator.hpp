#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/failure.hpp"
#include "base/process.hpp"
#include "core/dispatcher.hpp"
#include "core/join_watch.hpp"
#include "core/shrink.hpp"

namespace tutti::core {

/// What a rank brings to a communicator; a child inherits it.
struct Equipment {
  Settings settings;
  Modules modules;
  std::shared_ptr<device::Gpu> gpu;  ///< Null for a host rank.
  /// Of that GPU. Holding it from before the ranks meet makes each of them count the others' processes.
  std::shared_ptr<exec::BlockBudget> budget;
  std::string tuning;
};

/// How a rank comes into a communicator.
struct Entry {
  transport::Ticket ticket;
  /// In a split, the parent's failure: a rank that fails before it can tell the child's ranks tells the parent's.
  std::shared_ptr<Failure> parent_failure;
  std::shared_ptr<Failure> stranded;  ///< From the parent's JoinWatch, if there is a parent.
};

/// One rank's end of a communicator.
class Communicator {
 public:
  Communicator(Entry entry, Equipment equipment);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Joins the other ranks. With `in_background` it returns at once. A failure shows in status(), and the other ranks
  /// hear of it; if this throws, they have not.
  void start(bool in_background);

  /// Waits for creation to end, and throws if it failed. Everything below but status() and abort() needs this first.
  void await_creation() {
    origin_.require_own("communicator");
    if (!created_.load(std::memory_order_acquire)) await_creation_slowly();
  }
  /// Likewise, and throws the first failure.
  void require_sound() {
    await_creation();
    if (failure_->raised() || runner_->has_stopped()) throw runner_->stop_reason();
  }
  /// Runs this rank's part in something that other ranks wait for, if the communicator is sound. Any error but a
  /// refusal fails the communicator, so that they wait no longer.
  template <typename Body>
  void take_part(Body&& body) {
    require_sound();
    try {
      body();
    } catch (...) {
      if (is_refusal(current_error().status())) throw;
      runner_->fail_with_current();
    }
  }
  [[nodiscard]] Error status() const;
  void abort();
  /// Cancels what is unfinished. Returns a warning if a stopped peer may still use the caller's buffers.
  [[nodiscard]] std::optional<Error> close() noexcept;
  [[nodiscard]] const Origin& origin() const { return origin_; }

  /// Starts a collective, or records it in `group`. Returns its request if one is wanted.
  std::shared_ptr<exec::Completion> call(std::span<const CallArguments> calls, const tutti_options_t& options,
                                         exec::Batch* group, bool wants_request);

  /// Collective: the way into the child that this rank joins, if any.
  [[nodiscard]] std::optional<Entry> split(std::int32_t color, std::int32_t key, const Settings& child_settings);
  [[nodiscard]] Entry shrink(std::span<const std::int32_t> lost, const Settings& child_settings);
  [[nodiscard]] std::vector<std::int32_t> lost_ranks() const;

  [[nodiscard]] tutti_window* register_window(tutti_comm_t* handle, void* data, std::size_t bytes);
  void deregister_window(tutti_window* window);

  [[nodiscard]] std::int32_t rank() const { return rank_; }
  [[nodiscard]] std::int32_t size() const { return size_; }
  [[nodiscard]] const Equipment& equipment() const { return equipment_; }
  [[nodiscard]] const std::shared_ptr<const Model>& model() const { return agreement_.model; }
  [[nodiscard]] exec::Runner& runner() const { return *runner_; }
  [[nodiscard]] const tutti_call_info_t& last_call();
  /// The JSON document of tutti_describe_comm().
  [[nodiscard]] std::string report() const;

 private:
  void create() noexcept;
  void join_ranks();
  void await_creation_slowly();
  void raise_abort() noexcept;
  void run_alone(const CallArguments& call, const tutti_options_t& options);
  void prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task);
  [[nodiscard]] tutti_id_t open_child_meeting_point(const Settings& child_settings) const;
  [[nodiscard]] tutti_id_t receive_child_id(std::int32_t leader, const Deadline& deadline);
  [[nodiscard]] transport::RankContext context();

  Entry entry_;
  Equipment equipment_;
  std::int32_t rank_;
  std::int32_t size_;
  Origin origin_;
  std::shared_ptr<Failure> failure_ = std::make_shared<Failure>();  // A child in creation may outlive this.
  // In place, since only a mesh can tell the others that memory ran out.
  std::optional<transport::ControlPlane> control_storage_;
  transport::ControlPlane* control_ = nullptr;
  std::unique_ptr<Shrinker> shrinker_;
  std::unique_ptr<JoinWatch> join_watch_;
  Agreement agreement_;
  std::shared_ptr<exec::Runner> runner_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::list<tutti_window> windows_;
  std::uint64_t window_count_ = 0;
  exec::Task task_;  // Of the calls that end before the next begins, or that a launch copies.
  const char* last_algorithm_ = "";
  const char* last_kernel_ = "";
  tutti_call_info_t last_call_{};
  std::atomic<bool> created_ = false;
  std::atomic<bool> creating_ = false;
  std::thread creator_;
};

}  // namespace tutti::core

struct tutti_comm : tutti::core::Communicator {
  using Communicator::Communicator;
};
