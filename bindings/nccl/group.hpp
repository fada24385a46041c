#pragma once

#include <tutti/module.h>

#include <functional>
#include <memory>
#include <vector>

#include "bindings/nccl/handles.hpp"

namespace tutti::nccl {

/// What one thread has asked for since its outermost ncclGroupStart(). It has no destructor, because exit handlers run
/// after the thread's objects are destroyed, and they end communicators.
class Group {
 public:
  /// Work that waits for other ranks or for the GPU.
  using AsyncOp = std::function<void()>;
  using Undo = std::function<void()>;

  [[nodiscard]] static Group& of_this_thread();
  [[nodiscard]] bool open() const { return depth_ > 0; }
  [[nodiscard]] bool has_calls() const { return work_ != nullptr && !work_->calls.empty(); }

  void start() { ++depth_; }
  /// Closing the outermost level does the work. With `microseconds`, it prices the calls and drops everything.
  [[nodiscard]] ncclResult_t end(float* microseconds = nullptr);
  /// Makes end() fail and start nothing.
  void record_error(ncclResult_t result) noexcept;

  /// Adds a call, and gives the group to record it in. A transfer has no `facts.collective`.
  [[nodiscard]] tutti_group_t* add_call(std::shared_ptr<Comm> comm, const tutti_call_facts_t& facts);
  /// Adds a communicator whose creation has begun. If the group fails, it is destroyed and `*handle` is cleared.
  void add_creation(std::shared_ptr<Comm> comm, ncclComm_t* handle);
  /// One communicator's operations run in order, and different ones' side by side: they may be ranks that wait for each
  /// other. Only `may_outlast` ones of a non-blocking communicator go on after end(). `operation` holds no share of
  /// `comm`.
  void add_operation(const std::shared_ptr<Comm>& comm, AsyncOp operation, bool may_outlast);
  /// `undo` runs if the group ends before its operations start. It must not throw.
  void add_undo(Undo undo);

 private:
  struct Call {
    std::shared_ptr<Comm> comm;
    tutti_call_facts_t facts;
  };
  struct Creation {
    std::shared_ptr<Comm> comm;
    ncclComm_t* handle;
  };
  struct CommOps {
    std::shared_ptr<Comm> comm;
    std::vector<AsyncOp> list;
    bool may_outlast;
  };
  struct DiscardGroup {
    void operator()(tutti_group_t* group) const { tutti_group_discard(group); }
  };
  struct Work {
    std::vector<Call> calls;  ///< They keep the communicators of `recorded` alive.
    std::unique_ptr<tutti_group_t, DiscardGroup> recorded;
    std::vector<Creation> creations;
    std::vector<CommOps> operations;
    std::vector<Undo> undos;

    [[nodiscard]] ncclResult_t finish_creations();
    void submit_calls();
    [[nodiscard]] ncclResult_t run_operations();
    [[nodiscard]] float price() const;
    /// Takes back what the group has begun.
    void drop();
  };

  [[nodiscard]] Work& work();

  int depth_ = 0;
  ncclResult_t first_error_ = ncclSuccess;
  Work* work_ = nullptr;  ///< Owned. Null while there is none.
  unsigned generation_ = 0;
};

/// Runs the body of an exported function that may be called inside a group, whose end then returns its error.
template <typename Body>
ncclResult_t guarded_in_group(Body&& body) noexcept {
  const ncclResult_t result = guarded(std::forward<Body>(body));
  if (result != ncclSuccess && result != ncclInProgress) Group::of_this_thread().record_error(result);
  return result;
}

/// Lets `body` add to this thread's group. If none is open, the work is done before this returns.
template <typename Body>
ncclResult_t as_group(Body&& body) noexcept {
  Group& group = Group::of_this_thread();
  group.start();
  const ncclResult_t added = guarded_in_group([&] {
    std::forward<Body>(body)(group);
    return ncclSuccess;
  });
  const ncclResult_t ended = guarded([&] { return group.end(); });
  return added != ncclSuccess ? added : ended;
}

}  // namespace tutti::nccl
