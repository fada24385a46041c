#include "request.hpp"

#include <nanobind/stl/unique_ptr.h>

#include <algorithm>

#include "call.hpp"

namespace tutti::python {
namespace {

/// Calls that start together, and their communicators.
class Batch {
 public:
  explicit Batch(nb::tuple calls) : owners_{std::move(calls)} {
    for (const nb::handle call : owners_) {
      calls_.push_back(&nb::cast<const Call&>(call));
      comms_.push_back(&calls_.back()->comm());
    }
    // One order of locking for all threads.
    std::ranges::sort(comms_);
    comms_.erase(std::ranges::unique(comms_).begin(), comms_.end());
    for (const Comm* comm : comms_) comm->require_own();
  }

  [[nodiscard]] std::span<Comm* const> comms() const { return comms_; }
  [[nodiscard]] bool holds_caller() const { return std::ranges::any_of(calls_, &Call::holds_caller); }

  /// Needs no GIL.
  [[nodiscard]] Outcome submit(tutti_request_t** request) const {
    std::vector<std::unique_lock<std::mutex>> locks;
    locks.reserve(comms_.size());
    for (Comm* comm : comms_) locks.emplace_back(comm->calls);
    if (calls_.size() == 1) return calls_.front()->make(nullptr, request);
    tutti_group_t* group = nullptr;
    Outcome outcome{tutti_group_create(&group)};
    for (auto call = calls_.begin(); call != calls_.end() && !outcome.is_error(); ++call)
      outcome = (*call)->make(group, nullptr);
    if (!outcome.is_error()) return Outcome{tutti_group_submit(group, request)};
    static_cast<void>(tutti_group_discard(group));
    return outcome;
  }

  /// Which of several communicators the error is of, only its text tells.
  void check(const Outcome& outcome) const { comms_.size() == 1 ? comms_.front()->check(outcome) : outcome.check(); }

 private:
  nb::tuple owners_;
  std::vector<const Call*> calls_;
  std::vector<Comm*> comms_;
};

/// Calls that are under way. Their arrays live until the library has let go of them.
class Request {
 public:
  explicit Request(nb::tuple calls) : batch_{std::move(calls)} {
    batch_.check(await(batch_.comms(), [&] { return batch_.submit(&handle_); }));
  }
  Request(Request&&) = delete;
  /// Its communicators keep it until it has ended, or else were closed, which ends it.
  ~Request() {
    if (handle_ == nullptr || is_inherited()) return;
    if (!is_done()) {
      for (Comm* comm : batch_.comms()) static_cast<void>(comm->abort());
    }
    const WithoutGil released;
    static_cast<void>(tutti_request_wait(handle_));
  }

  void wait() {
    for (const Comm* comm : batch_.comms()) comm->require_own();
    batch_.check(await(batch_.comms(), [&] {
      const std::lock_guard lock{mutex_};
      if (handle_ != nullptr) outcome_ = Outcome{tutti_request_wait(std::exchange(handle_, nullptr))};
      return outcome_;
    }));
  }

  [[nodiscard]] bool is_done() {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    return lock && (handle_ == nullptr || tutti_request_test(handle_) != TUTTI_IN_PROGRESS);
  }

 private:
  [[nodiscard]] bool is_inherited() const { return std::ranges::any_of(batch_.comms(), &Comm::is_inherited); }

  Batch batch_;
  std::mutex mutex_;
  tutti_request_t* handle_ = nullptr;
  Outcome outcome_;
};

void run_together(nb::tuple calls) {
  const Batch batch{calls};
  if (batch.holds_caller()) return Request{std::move(calls)}.wait();
  batch.check(await(batch.comms(), [&] { return batch.submit(nullptr); }));
}

nb::object run(const Call& call) {
  Comm* const comm = &call.comm();
  if (call.holds_caller) {
    run_together(nb::make_tuple(nb::find(call)));
  } else {
    comm->require_own();
    comm->check(await({&comm, 1}, [&] {
      const std::lock_guard lock{comm->calls};
      return call.make(nullptr, nullptr);
    }));
  }
  return call.result;
}

}  // namespace

void bind_requests(nb::module_& module) {
  module.def("run", &run);
  module.def("run_together", &run_together);
  nb::class_<Request>(module, "Request")
      .def(nb::init<nb::tuple>())
      .def("wait", &Request::wait)
      .def("is_done", &Request::is_done);
}

}  // namespace tutti::python
