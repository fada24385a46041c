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
#include "core/dispatcher.hpp"

namespace tutti::core {

/// What a rank brings to a communicator; a child inherits it.
struct Equipment {
  Settings settings;
  Modules modules;
  std::shared_ptr<device::Gpu> gpu;  ///< Null for a host rank.
  std::string tuning;
};

/// One rank's end of a communicator.
class Communicator {
 public:
  /// With `in_background` it returns at once, and a failure shows in status().
  Communicator(const transport::Ticket& ticket, Equipment equipment, bool in_background);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Waits for creation to end, and throws if it failed. Everything below but status() and abort() needs this first.
  void await_creation() {
    if (!created_.load(std::memory_order_acquire)) await_creation_slowly();
  }
  /// Likewise, and throws the first failure.
  void require_sound() {
    await_creation();
    failure_.throw_if_raised();
    if (runner_->has_stopped()) throw runner_->stop_reason();
  }
  [[nodiscard]] Error status() const;
  void abort();

  /// Starts a collective, or records it in `group`. Returns its request if one is wanted.
  std::shared_ptr<exec::Completion> call(std::span<const CallArguments> calls, const tutti_options_t& options,
                                         exec::Batch* group, bool wants_request);

  /// Collective: the ticket to the child that this rank joins, if any.
  [[nodiscard]] std::optional<transport::Ticket> split(std::int32_t color, std::int32_t key,
                                                       const Settings& child_settings);
  [[nodiscard]] transport::Ticket shrink(std::span<const std::int32_t> lost, const Settings& child_settings);
  [[nodiscard]] std::vector<std::int32_t> lost_ranks() const;

  [[nodiscard]] tutti_window* register_window(tutti_comm_t* handle, void* data, std::size_t bytes);
  void deregister_window(const tutti_window* window);

  [[nodiscard]] std::int32_t rank() const { return rank_; }
  [[nodiscard]] std::int32_t size() const { return size_; }
  [[nodiscard]] const Equipment& equipment() const { return equipment_; }
  [[nodiscard]] const std::shared_ptr<const Model>& model() const { return agreement_.model; }
  [[nodiscard]] exec::Runner& runner() const { return *runner_; }
  [[nodiscard]] const tutti_call_info_t& last_call();
  /// The JSON document of tutti_describe_comm().
  [[nodiscard]] std::string report() const;

 private:
  void create(const transport::Ticket& ticket);
  void await_creation_slowly();
  void run_alone(const CallArguments& call, const tutti_options_t& options);
  void prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task);
  [[nodiscard]] transport::Ticket gather_members(const std::vector<std::int32_t>& members, std::uint64_t occasion,
                                                 const Settings& child_settings, bool despite_failure);
  [[nodiscard]] transport::Site site();

  Equipment equipment_;
  std::int32_t rank_;
  std::int32_t size_;
  Failure failure_;
  std::unique_ptr<transport::Mesh> mesh_;
  Agreement agreement_;
  std::shared_ptr<exec::Runner> runner_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::list<tutti_window> windows_;
  std::uint64_t window_count_ = 0;
  std::uint64_t split_count_ = 0;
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
