#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "base/failure.hpp"
#include "base/process.hpp"
#include "core/dispatcher.hpp"
#include "core/group.hpp"
#include "core/repeats.hpp"
#include "exec/diagnose/recorder.hpp"
#include "exec/gpu/registrations.hpp"

struct tutti_registration {
  tutti_comm_t* comm;
  tutti::exec::Registrations::Registration* range;  ///< Null where no peer could use it.
};

namespace tutti::core {

class Membership;
using OwnedComm = std::unique_ptr<tutti_comm_t>;

/// How a rank comes into a communicator.
struct Entry {
  transport::Ticket ticket;
  /// In a split, the parent's failure: a rank that fails before it can tell the child's ranks tells the parent's.
  std::shared_ptr<Failure> parent_failure;
  std::shared_ptr<Failure> obstacle;       ///< The parent, if any, raises it once a member cannot be expected to join.
  std::shared_ptr<Failure> failure;        ///< In a growth, the new communicator's own, which the parent raises too.
  std::int32_t newcomers = 0;              ///< In a growth, for those that were members before.
  bool from_lobby = false;                 ///< The ticket is yet to be got there.
  std::vector<std::int32_t> parent_ranks;  ///< Of each rank, if the parent has them all. Errors of creation use these.
  exec::Descent descent;
  /// Keeps open the rendezvous server that this rank opened for a child. The rank may fail before it gets there.
  std::shared_ptr<const void> attempt;
};

/// One rank's end of a communicator.
class Communicator {
 public:
  Communicator(Entry entry, CommResources resources);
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
  void require_healthy() {
    await_creation();
    if (failure_->raised() || executor_->monitor().has_stopped()) throw executor_->monitor().stop_reason();
  }
  /// Runs this rank's part in something that other ranks wait for, if the communicator has not failed. Any error but a
  /// refusal fails the communicator, so that they wait no longer.
  template <typename Body>
  void take_part(Body&& body) {
    require_healthy();
    try {
      body();
    } catch (...) {
      if (is_refusal(current_error().status())) throw;
      executor_->monitor().fail_with_current();
    }
  }
  [[nodiscard]] Error status() const;
  void abort();
  /// Cancels what is unfinished. Returns a warning if a stopped peer may still use the caller's buffers.
  [[nodiscard]] std::optional<Error> close() noexcept;
  [[nodiscard]] const Origin& origin() const { return origin_; }

  /// Starts a collective, or records it in `group`. `request` is null unless one is wanted.
  void call(std::span<const CallArguments> calls, const tutti_options_t& options, Group* group,
            exec::Completion* request);
  /// Likewise for a send or a receive.
  void transfer(const exec::Transfer& transfer, const tutti_options_t& options, Group* group,
                exec::Completion* request);
  /// Waits for all calls that were started.
  void flush();

  [[nodiscard]] tutti_window* register_window(tutti_comm_t* handle, void* data, std::size_t bytes);
  void deregister_window(tutti_window* window);
  /// Any thread may call these two, also during creation.
  [[nodiscard]] tutti_registration* register_buffer(tutti_comm_t* handle, void* data, std::size_t bytes);
  void deregister_buffer(tutti_registration* registration);

  /// For the program's own kernels; see <tutti/device.h>.
  [[nodiscard]] tutti_symmetric_t symmetric(std::uint32_t key, std::size_t bytes);
  [[nodiscard]] tutti_mailbox_t mailbox(std::uint32_t key, std::uint32_t lanes, std::uint32_t packets);
  [[nodiscard]] tutti_device_call_t device_call(std::string_view name);

  [[nodiscard]] std::int32_t rank() const { return entry_.ticket.rank; }
  [[nodiscard]] std::int32_t size() const { return entry_.ticket.size; }
  [[nodiscard]] const CommResources& resources() const { return resources_; }
  [[nodiscard]] const std::shared_ptr<const Model>& model() const { return agreement_.model; }
  [[nodiscard]] exec::Executor& executor() const { return *executor_; }
  [[nodiscard]] Membership& membership() const { return *membership_; }
  /// For a child that comes to be in that way.
  [[nodiscard]] exec::Descent descent(const char* how) const { return {how, recorder_ ? recorder_->key() : 0}; }
  [[nodiscard]] tutti_comm_info_t info() const;
  [[nodiscard]] const tutti_call_info_t& last_call();
  /// The JSON document of tutti_describe_comm().
  [[nodiscard]] std::string report() const;

 private:
  void create() noexcept;
  [[nodiscard]] transport::ControlPlane& join_ranks(Failure* obstacle);
  void await_creation_slowly();
  [[nodiscard]] Error creation_error() const;
  void raise_abort() noexcept;
  void prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task);
  /// A lone call's task. It lasts until the next call.
  [[nodiscard]] exec::Task& task_for(const CallArguments& call, const tutti_options_t& options);
  /// The tasks of a call that has several: a composite's, or those that carry its counts and then its own.
  [[nodiscard]] std::vector<exec::Task> parts_of(std::span<const CallArguments> calls, const tutti_options_t& options);
  template <typename Add>
  void join_group(Group* group, exec::Completion* request, Add add);
  void note_last(const exec::Task& task);
  void start_executor(transport::ControlPlane& control);
  void start_recording(transport::ControlPlane& control);

  Entry entry_;
  CommResources resources_;
  Origin origin_;
  std::shared_ptr<Failure> failure_;  // A child in creation may outlive this.
  std::unique_ptr<exec::Recorder> recorder_;
  // In place, since only a control plane can tell the others that memory ran out.
  std::optional<transport::ControlPlane> control_;
  std::unique_ptr<Membership> membership_;
  Agreement agreement_;
  std::shared_ptr<exec::Executor> executor_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::list<tutti_window> windows_;
  std::uint64_t window_count_ = 0;
  std::mutex registration_mutex_;
  std::map<const tutti_registration*, std::unique_ptr<tutti_registration>> registrations_;
  exec::Task task_;                   // The latest. A group or a launch that outlasts the call copies it.
  std::unique_ptr<Repeats> repeats_;  // Only a host rank's.
  Group lone_;                        // For a call that the short path cannot serve. Empty between calls.
  const char* last_algorithm_ = "";
  const char* last_kernel_ = "";
  const ModuleServices* last_module_ = nullptr;  // If that was native, it picks its kernel as it launches.
  tutti_call_info_t last_call_{};
  std::atomic<bool> created_ = false;
  std::atomic<bool> creating_ = false;
  std::thread creator_;
};

/// tutti_mem_alloc() and tutti_mem_free(): memory that can become a window. `gpu` is null for the host's.
[[nodiscard]] void* allocate_memory(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes);
void free_memory(void* data);

}  // namespace tutti::core

struct tutti_comm : tutti::core::Communicator {
  using Communicator::Communicator;
};
