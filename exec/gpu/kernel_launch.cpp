#include "exec/gpu/kernel_launch.hpp"

#include <algorithm>
#include <cstring>

#include "exec/kernel_v1/tables.hpp"

namespace tutti::exec {
namespace {

bool can_sprint(const RankTask& each) {
  const v1::Tables* tables = each.task->kernel.v1_tables;
  return tables != nullptr && tables->sprints(each.task->call);
}

template <typename T>
std::uint64_t* put(std::uint64_t* words, const T* items, std::size_t count = 1) {
  static_assert(sizeof(T) % 8 == 0);
  if (count != 0) std::memcpy(words, items, sizeof(T) * count);
  return words + (sizeof(T) / 8 * count);
}

/// Writes the index and the calls, as kit::Launch describes them.
void write_calls(std::span<const RankTask> tasks, bool is_v1, bool sprints, std::uint64_t* words) {
  std::uint64_t* next = words + tasks.size();
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const Task& task = *tasks[i].task;
    kit::Call call = task.call;
    call.timeout_nanoseconds = kit::kNoTimeout;  // KernelTimer ends a kernel's wait.
    const std::uint64_t* start = next;
    if (is_v1) {
      const v1::Call old = task.kernel.v1_tables->translate(call);
      next = put(next, &old);
    } else {
      next = put(next, &call);
    }
    next = put(next, task.extents.data(), task.extents.size());
    if (call.program == 0) next = put(next, task.program->words.data(), call.program_words);
    words[i] = static_cast<std::uint64_t>(start - words) | static_cast<std::uint64_t>(next - start) << 32U;
    if (sprints && !is_v1) next = put(next, &task.kernel.v1_tables->sprint);
  }
}

}  // namespace

std::size_t workspace_bytes(const Task& task) {
  return task.kernel.is_v1 ? task.kernel.v1_tables->translate(task.call).layout.end : kit::workspace_bytes(task.call);
}

void KernelLaunch::run(std::uint32_t lanes, std::uint32_t phase) {
  encode(phase == 0);
  enqueue(lanes, phase, true);
  free_workspaces();
}

void KernelLaunch::encode(bool may_sprint) {
  const auto is_oversized = [](const RankTask& each) {
    return workspace_bytes(*each.task) > kit::kSharedWorkspaceBytes;
  };
  // Ranks may have loaded different builds of a module, and only today's kernels can run the tasks of both.
  const auto newest =
      std::ranges::min_element(tasks_, {}, [](const RankTask& each) { return each.task->kernel.is_v1; });
  kernel_ = std::ranges::any_of(tasks_, is_oversized) ? &generic_ : &newest->task->kernel;
  std::size_t words = tasks_.size();
  shared_bytes_ = 0;
  for (const auto& [launcher, task] : tasks_) {
    kit::Call& call = task->call;
    words += kit::words_with_extents(call) + (call.program == 0 ? call.program_words : 0);
    const std::size_t bytes = kernel_->is_v1 ? workspace_bytes(*task) : kit::workspace_bytes(call);
    if (bytes <= kit::kSharedWorkspaceBytes) {
      shared_bytes_ = std::max(shared_bytes_, bytes);
    } else {
      device::check(device::driver().mem_alloc_async(&call.workspace, bytes * call.lanes, stream_),
                    "allocate working memory for a large plan");
    }
  }
  // The sprint scheduler reads its call from the parameter itself.
  const std::size_t table_words = kernel_->is_v1 ? 0 : tasks_.size() * sizeof(kit::SprintTable) / 8;
  words += kernel_->is_v1 ? tasks_.size() * (sizeof(v1::Call) - sizeof(kit::Call)) / 8 : 0;
  const bool sprints =
      may_sprint && words + table_words <= kit::kLaunchWords && std::ranges::all_of(tasks_, can_sprint);
  words += sprints ? table_words : 0;

  const bool spills = words > kit::kLaunchWords;
  parameter_.sprints = sprints ? 1 : 0;
  parameter_.spill = spills ? device::address_of(held.emplace_back(pools_.pinned(8 * words)).get()) : 0;
  parameter_bytes_ = offsetof(kit::Launch, words) + (spills ? 0 : 8 * words);
  write_calls(tasks_, kernel_->is_v1, sprints, spills ? kit::at<std::uint64_t>(parameter_.spill) : parameter_.words);
}

void KernelLaunch::enqueue(std::uint32_t lanes, std::uint32_t phase, bool may_start_early) {
  // A kernel that starts early waits only for the kernel before it, not for an allocation or a copy.
  const bool early = may_start_early && kernel_->starts_early && kernel_ != &generic_ && first().staged.empty();
  device::LaunchAttribute attribute{.id = device::kProgrammaticSerialization, .value = {1}};
  const device::LaunchConfig config{.grid = {lanes, static_cast<unsigned>(tasks_.size()), 1},
                                    .block = {kit::kBlockThreads, 1, 1},
                                    .shared_bytes = static_cast<unsigned>(shared_bytes_),
                                    .stream = stream_,
                                    .attributes = &attribute,
                                    .attribute_count = early ? 1U : 0U};
  std::array<void*, 5> extra{device::pointer_to(device::kParameterBuffer), &parameter_,
                             device::pointer_to(device::kParameterBufferSize), &parameter_bytes_, nullptr};
  parameter_.phase = phase;
  device::check(device::driver().launch_kernel(&config, kernel_->function, nullptr, extra.data()),
                "launch a kernel on the call's stream, which must belong to the rank's GPU");
}

void KernelLaunch::free_workspaces() {
  for (const auto& [launcher, task] : tasks_) {
    if (task->call.workspace != 0)
      device::check(device::driver().mem_free_async(task->call.workspace, stream_), "return working memory");
  }
}

}  // namespace tutti::exec
