#include "bindings/nccl/group.hpp"

#include <tutti/inspect.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>

#include "bindings/nccl/process.hpp"

namespace tutti::nccl {
namespace {

void run_in_order(const std::vector<Group::AsyncOp>& operations) {
  for (const Group::AsyncOp& operation : operations) operation();
}

double predicted_microseconds(const Comm& comm, const tutti_call_facts_t& facts) {
  tutti_model_t* raw_model = nullptr;
  check(tutti_model_of_comm(comm.raw(), &raw_model));
  const std::unique_ptr<tutti_model_t, decltype(&tutti_model_destroy)> model{raw_model, tutti_model_destroy};
  const tutti_options_t hints{.struct_size = sizeof(tutti_options_t),
                              .flags = TUTTI_PREFER,
                              .algorithm = comm.settings.algorithm(facts.collective)};
  std::uint32_t count = 0;
  std::vector<tutti_candidate_t> candidates;
  do {
    candidates.assign(std::max(count, 32U), {.struct_size = sizeof(tutti_candidate_t)});
    const auto capacity = static_cast<std::uint32_t>(candidates.size());
    check(tutti_model_candidates(model.get(), &facts, &hints, candidates.data(), capacity, &count));
  } while (count > candidates.size());
  const auto chosen = std::find_if(candidates.begin(), candidates.end(), [](const auto& bid) { return bid.chosen; });
  return chosen == candidates.end() ? 0 : chosen->microseconds;
}

}  // namespace

Group& Group::of_this_thread() {
  static_assert(std::is_trivially_destructible_v<Group>);
  thread_local Group group;
  if (group.generation_ != fork_generation()) {  // A group that was open at a fork stays the parent's.
    group = {};
    group.generation_ = fork_generation();
  }
  return group;
}

void Group::record_error(ncclResult_t result) noexcept {
  if (open() && first_error_ == ncclSuccess) first_error_ = result;
}

Group::Work& Group::work() {
  if (work_ == nullptr) work_ = new Work;
  return *work_;
}

tutti_group_t* Group::add_call(std::shared_ptr<Comm> comm, const tutti_call_facts_t& facts) {
  if (!work().recorded) {
    tutti_group_t* made = nullptr;
    check(tutti_group_create(&made));
    work().recorded.reset(made);
  }
  work().calls.push_back({std::move(comm), facts});
  return work().recorded.get();
}

void Group::add_creation(std::shared_ptr<Comm> comm, ncclComm_t* handle) {
  work().creations.push_back({std::move(comm), handle});
}

void Group::add_operation(const std::shared_ptr<Comm>& comm, AsyncOp operation, bool may_outlast) {
  auto operations = std::find_if(work().operations.begin(), work().operations.end(),
                                 [&](const CommOps& each) { return each.comm == comm; });
  if (operations == work().operations.end())
    operations = work().operations.insert(operations, {comm, {}, !comm->settings.blocking()});
  operations->list.push_back(std::move(operation));
  operations->may_outlast = operations->may_outlast && may_outlast;
}

void Group::add_undo(Undo undo) { work().undos.push_back(std::move(undo)); }

ncclResult_t Group::end(float* microseconds) {
  if (!open()) refuse(ncclInvalidUsage, "this thread has no open group; call ncclGroupStart first");
  if (--depth_ > 0) return ncclSuccess;
  const std::unique_ptr<Work> ended{std::exchange(work_, nullptr)};
  const ncclResult_t first_error = std::exchange(first_error_, ncclSuccess);
  if (first_error != ncclSuccess || microseconds != nullptr) {
    if (ended) ended->drop();
    if (first_error == ncclSuccess) *microseconds = ended ? ended->price() : 0;
    return first_error;
  }
  if (!ended) return ncclSuccess;
  ncclResult_t created = ncclSuccess;
  try {
    created = ended->finish_creations();
    ended->creations.clear();  // Other ranks count on them by now, whatever becomes of the calls.
    // Splits and registrations count among a communicator's collectives. On every rank they follow the group's calls.
    ended->submit_calls();
  } catch (...) {
    ended->drop();
    throw;
  }
  const ncclResult_t ran = ended->run_operations();
  return created != ncclSuccess ? created : ran;
}

ncclResult_t Group::Work::finish_creations() {
  // All are polled, since the failure of a later one may be why an earlier one waits.
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (const Creation& creation : creations) {
      if (creation.comm->settings.blocking() && creation.comm->poll() == ncclInProgress) waiting = true;
    }
    if (waiting) std::this_thread::sleep_for(std::chrono::microseconds{500});
  }
  const auto blocks = [](const Creation& creation) { return creation.comm->settings.blocking(); };
  return std::all_of(creations.begin(), creations.end(), blocks) ? ncclSuccess : ncclInProgress;
}

void Group::Work::drop() {
  for (const Undo& undo : undos) undo();
  for (const Creation& creation : creations) {
    creation.comm->abort();
    withdraw(*creation.comm);
    *creation.handle = nullptr;
  }
}

void Group::Work::submit_calls() {
  if (!recorded) return;
  const tutti_status_t status = tutti_group_submit(recorded.release(), nullptr);
  if (status == TUTTI_OK) return;
  const auto failed = [&](const Call& call) { return tutti_comm_status(call.comm->raw(), nullptr, 0) == status; };
  if (const auto call = std::find_if(calls.begin(), calls.end(), failed); call != calls.end())
    call->comm->check(status);
  check(status);
}

ncclResult_t Group::Work::run_operations() {
  ncclResult_t result = ncclSuccess;
  std::vector<std::future<void>> running;
  try {
    running.reserve(operations.size());
    for (CommOps& each : operations) {
      auto run = [list = std::move(each.list)] { run_in_order(list); };
      if (each.may_outlast) {
        each.comm->run_in_background(std::move(run));
        result = ncclInProgress;
      } else {
        each.comm->await_background();
        running.push_back(
            std::async(operations.size() == 1 ? std::launch::deferred : std::launch::async, std::move(run)));
      }
    }
  } catch (...) {
    // No thread or no memory. The operations that did start, and other ranks, would wait for those that never will.
    for (const CommOps& each : operations) each.comm->abort();
    throw;
  }
  for (std::future<void>& each : running) each.get();
  return result;
}

/// A communicator's collectives run in turn, and everything else side by side.
float Group::Work::price() const {
  std::map<const Comm*, double> in_turn;
  double longest = 0;
  for (const auto& [comm, facts] : calls) {
    if (facts.collective != nullptr) {
      longest = std::max(longest, in_turn[comm.get()] += predicted_microseconds(*comm, facts));
    } else {
      tutti_call_facts_t nearest = facts;  // No module prices a transfer.
      nearest.collective = "broadcast";
      longest = std::max(longest, predicted_microseconds(*comm, nearest));
    }
  }
  return static_cast<float>(longest);
}

}  // namespace tutti::nccl

using namespace tutti::nccl;

ncclResult_t ncclGroupStart() {
  Group::of_this_thread().start();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return guarded([] { return Group::of_this_thread().end(); });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  const ncclResult_t valid = guarded_in_group([&] {
    if (info == nullptr || info->size < sizeof *info || info->magic != kSimInfoMagic) {
      refuse(ncclInvalidArgument, "the simulation info is not initialised; start from NCCL_SIM_INFO_INITIALIZER");
    }
    return ncclSuccess;
  });
  float* microseconds = valid == ncclSuccess ? &info->estimatedTime : nullptr;
  const ncclResult_t ended = guarded([&] { return Group::of_this_thread().end(microseconds); });
  return valid != ncclSuccess ? valid : ended;
}
