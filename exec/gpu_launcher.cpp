#include "exec/gpu_launcher.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "device/images.hpp"
#include "device/kit/lane.hpp"
#include "exec/gpu_staging.hpp"
#include "exec/leftovers.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint64_t kNever = ~std::uint64_t{0};

std::uint32_t words_of(const kit::Call& call) {
  return kit::kCallWords + (2 * (call.extent_counts[0] + call.extent_counts[1])) +
         (call.program == 0 ? call.program_words : 0);
}

kit::WorkspaceLayout layout_of(const kit::Call& call) {
  std::uint32_t next = 8 * words_of(call);
  if (call.program == 0) next -= 8 * call.program_words;
  const auto place = [&](std::size_t bytes) {
    const std::uint32_t start = next;
    next = static_cast<std::uint32_t>(round_up(next + bytes, 16));
    return start;
  };
  const std::size_t seats = std::max(call.seat_count, kit::kDuties);
  return {.program = place(std::size_t{8} * call.program_words),
          .port_states = place(sizeof(kit::PortState) * call.port_count),
          .seats = place(sizeof(kit::Seat) * seats),
          .briefs = place((call.flags & kit::kHasDuties) != 0 ? sizeof(kit::Brief) * kit::kDuties : 0),
          .accesses = place(2 * sizeof(kit::Access) * seats),
          .jobs = place(2 * sizeof(kit::Job) * kit::kSchedulers * call.channel_count),
          .notices = place(2 * sizeof(kit::Notice) * call.seat_count),
          .channel_states = place(sizeof(kit::ChannelState) * call.channel_count),
          .end = next};
}

/// Writes the index and the calls, as kit::Launch describes them.
void write_calls(std::span<const Launched> tasks, std::uint64_t* words) {
  std::uint64_t next = tasks.size();
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const Task& task = *tasks[i].task;
    const std::uint64_t count = words_of(task.call);
    words[i] = next | count << 32U;
    std::memcpy(&words[next], &task.call, sizeof task.call);
    words[next + (offsetof(kit::Call, timeout_nanoseconds) / 8)] = kNever;  // KernelTimer ends a kernel's wait.
    std::copy(task.extents.begin(), task.extents.end(), reinterpret_cast<kit::Extent*>(&words[next + kit::kCallWords]));
    next += count;
    if (task.call.program == 0)
      std::copy(task.program->words.begin(), task.program->words.end(), &words[next - task.call.program_words]);
  }
}

bool can_sprint(const Launched& launched) {
  const kit::Call& call = launched.task->call;
  return call.errands != 0 && (call.flags & kit::kUneven) == 0 &&
         call.part_bytes <= std::uint64_t{call.lanes} * call.tile_bytes;
}

std::uint64_t longest_part(const Task& task) {
  std::uint64_t longest = task.call.part_bytes;
  for (const kit::Extent& extent : task.extents) longest = std::max(longest, extent.bytes);
  return longest;
}

/// The lanes that may have a tile, which are the first. The others end at once.
std::uint32_t busy_lanes(const Task& task) {
  const kit::Call& call = task.call;
  if ((call.flags & (kit::kUneven | kit::kDynamic)) != kit::kUneven) return call.lanes;
  const std::uint64_t tile = std::min<std::uint64_t>(kit::kSmallestUnevenTile, call.tile_bytes);
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>((longest_part(task) + tile - 1) / tile, 1, call.lanes));
}

/// Enough for the task to end without spinning. Only speed depends on it: the last phase waits for whatever is left.
std::uint32_t phases_for(const Task& task) {
  const kit::Call& call = task.call;
  const std::uint64_t longest = (call.flags & kit::kDynamic) != 0
                                    ? call.capacities[1] * call.element_bytes / call.rank_count
                                    : longest_part(task);
  const std::uint64_t tiles =
      1 + ((std::max<std::uint64_t>(longest, 1) - 1) / (std::uint64_t{call.lanes} * call.tile_bytes));
  const std::uint64_t messages =
      task.is_transfer() ? (task.extents.size() + call.channel_count - 1) / call.channel_count : 1;
  return static_cast<std::uint32_t>(std::min<std::uint64_t>((task.hops * tiles * messages) + 2, 256));
}

}  // namespace

std::size_t workspace_bytes(const kit::Call& call) { return layout_of(call).end; }

std::size_t resume_bytes(std::size_t lanes, std::size_t channels) {
  return lanes * (8 + (channels * sizeof(kit::Cursor)));
}

/// What a graph uses lives as long as it does.
struct GpuLauncher::GraphHold {
  std::shared_ptr<const void> owner;
  CallLog* log;
  std::vector<std::uint64_t> calls;
  Held parcels;
  Held windows;

  static void release(void* pointer) {
    const std::unique_ptr<GraphHold> hold{static_cast<GraphHold*>(pointer)};
    for (const std::uint64_t id : hold->calls) hold->log->forget(id);
    hold->parcels.clear();
    for (auto& window : hold->windows) leave_over(std::move(window));
    leave_over(std::move(hold->owner));
  }
};

GpuLauncher::GpuLauncher(std::shared_ptr<device::Gpu> gpu, const Settings& settings, CallLog& log)
    : gpu_{std::move(gpu)},
      log_{log},
      images_{KernelImage::load(gpu_, device::generic_image()), KernelImage::load(gpu_, device::transfer_image())},
      generic_{images_[0]->kernel("tutti_generic")},
      transfer_{images_[1]->kernel("tutti_transfer_copy")},
      pools_{gpu_},
      budget_{BlockBudget::of(gpu_)},
      gpu_budget_{block_budget(gpu_->multiprocessors(), settings.gpu_blocks)},
      order_{gpu_, settings.graph_order} {}

GpuLauncher::~GpuLauncher() = default;

void GpuLauncher::ring_doorbells() const {
  for (const std::uint32_t* doorbell : doorbells_) {
    if (doorbell != nullptr) kit::ring(device::address_of(doorbell));
  }
}

void GpuLauncher::follow_default_stream(const StreamState& stream) {
  // While a blocking stream is being captured, this fails harmlessly, whereas using the default stream would not.
  int status = 0;
  if (device::driver().stream_get_capture_info(nullptr, &status, nullptr, nullptr, nullptr, nullptr) !=
      device::kSuccess)
    return;
  pools_.mark({})->precede(stream);
}

Parcel GpuLauncher::prepare_phases(Task& task) {
  Parcel parcel = pools_.parcel(resume_bytes(task.call.lanes, task.call.channel_count));
  task.call.resume = device::address_of(std::memset(parcel.get(), 0, std::size_t{8} * task.call.lanes));
  return parcel;
}

GpuLauncher::GraphHold& GpuLauncher::hold_of(const StreamState& stream) {
  if (held_capture_ == stream.capture) return *hold_;
  constexpr unsigned kNoDestructorSync = 1;
  constexpr unsigned kMove = 1;
  auto hold = std::make_unique<GraphHold>(GraphHold{owner_.lock(), &log_});
  device::UserObject object = nullptr;
  device::check(device::driver().user_object_create(&object, hold.get(), GraphHold::release, 1, kNoDestructorSync),
                "tie memory to a graph");
  GraphHold* const held = hold.release();
  if (const device::Result result = device::driver().graph_retain_user_object(stream.graph, object, 1, kMove);
      result != device::kSuccess) {
    device::driver().user_object_release(object, 1);
    device::throw_driver_error(result, "tie memory to a graph");
  }
  held_capture_ = stream.capture;
  return *(hold_ = held);
}

MarkerRef GpuLauncher::launch(std::span<const Launched> tasks, const StreamState& stream) {
  Held held;
  try {
    return launch_in_order(tasks, stream, held);
  } catch (...) {
    // Part of the launch may be on the stream, with no marker after it.
    for (const auto& [launcher, task] : tasks) kit::report_stop(task->call);
    ring_doorbells();
    const device::RelaxedCapture relaxed;
    if (stream.capture == 0) device::driver().stream_synchronize(stream.stream);
    throw;
  }
}

MarkerRef GpuLauncher::launch_in_order(std::span<const Launched> tasks, const StreamState& stream, Held& held) {
  std::vector<GpuStaging> stagings;
  std::uint32_t busy = 1;
  for (const auto& [launcher, task] : tasks) {
    launcher->join_graph(stream);
    launcher->order_.before(task->queues(), stream);
    busy = std::max(busy, busy_lanes(*task));
  }
  for (const auto& [launcher, task] : tasks) {
    if (!task->staged.empty()) stagings.emplace_back(*task, pools_, stream.stream);
  }

  Task& first = *tasks.front().task;
  const std::uint32_t* doorbell = doorbells_[first.is_transfer() ? 1 : 0];
  const bool may_wait = first.call.port_count != 0;
  const bool in_phases = doorbell != nullptr && may_wait;
  const auto ranks = static_cast<std::uint32_t>(tasks.size());
  // A peer may wait for all of one transfer before it posts the next, so the lanes of several must run together.
  const bool divisible = !in_phases && (!first.is_transfer() || first.extents.size() == 1);
  const BlockBudget::Demand demand{tasks.front().launcher, first.is_transfer(), stream,
                                   busy * ranks,           divisible,           gpu_budget_};
  const std::uint32_t width = may_wait ? std::max(budget_->take(demand) / ranks, 1U) : busy;
  if (in_phases) {
    first.call.doorbell = device::address_of(doorbell);
    first.call.resume = first.program->resume;
    if (first.call.resume == 0) held.push_back(prepare_phases(first));
  }
  if (width < busy) {
    run_in_slices(tasks, stream.stream, busy, width, held);
  } else {
    run_kernels(tasks, stream.stream, {first.call.lanes, in_phases ? phases_for(first) : 1}, held);
  }
  for (GpuStaging& staging : stagings) held.push_back(staging.finish(stream.stream));

  MarkerRef end = pools_.mark(stream);
  if (may_wait) budget_->launched(demand, end);
  for (const auto& [launcher, task] : tasks) launcher->order_.after(task->queues(), stream, end);
  keep_for(tasks, stream, end, held);
  return end;
}

/// Keeps what a launch uses until it has ended, or for as long as its graph lives.
void GpuLauncher::keep_for(std::span<const Launched> tasks, const StreamState& stream, const MarkerRef& end,
                           Held& held) {
  if (stream.capture == 0) {
    for (auto& thing : held) pools_.hold_until(end, std::move(thing));
    return;
  }
  Held& parcels = hold_of(stream).parcels;
  parcels.insert(parcels.end(), held.begin(), held.end());
  for (const auto& [launcher, task] : tasks) {
    GraphHold& hold = launcher->hold_of(stream);
    launcher->log_.keep(task->record);
    hold.calls.push_back(task->record.id);
    hold.windows.insert(hold.windows.end(), task->windows.begin(), task->windows.end());
  }
}

/// Runs the lanes in rising order, at most `width` at a time. A lane deals only with the same lane of its peers, so
/// they need not know: whatever their own slices are, the lowest lane that has not ended is running on every rank.
///
/// A kernel's lane is its block's number. So each later slice resumes the call, with the lanes before it marked as
/// ended and all cursors at the start. A window that slides over a run of ones and then zeros says just that.
void GpuLauncher::run_in_slices(std::span<const Launched> tasks, device::Stream stream, std::uint32_t busy,
                                std::uint32_t width, Held& held) {
  const std::uint32_t lanes = tasks.front().task->call.lanes;
  std::size_t zeros = 0;
  for (const auto& [launcher, task] : tasks) zeros = std::max(zeros, resume_bytes(lanes, task->call.channel_count));
  const Parcel parcel = pools_.parcel((std::size_t{8} * lanes) + zeros);
  held.push_back(parcel);
  std::uint64_t* const first_zero = std::fill_n(kit::at<std::uint64_t>(device::address_of(parcel.get())), lanes, 1);
  std::memset(first_zero, 0, zeros);

  const std::uint32_t slices = (busy + width - 1) / width;
  for (std::uint32_t slice = 0; slice < slices; ++slice) {
    for (const auto& [launcher, task] : tasks)
      task->call.resume = device::address_of(first_zero - (busy * slice / slices));
    const std::uint32_t end = slice + 1 == slices ? lanes : busy * (slice + 1) / slices;
    run_kernels(tasks, stream, {.lanes = end, .first_phase = slice == 0 ? 0U : kit::kResumes}, held);
  }
}

MarkerRef GpuLauncher::launch_phase(Task& task, std::uint32_t phase) {
  Held held;
  const Launched alone{this, &task};
  run_kernels({&alone, 1}, stream(kPolled).stream, {.lanes = task.call.lanes, .first_phase = phase}, held);
  MarkerRef end = pools_.mark(stream(kPolled));
  keep_for({&alone, 1}, stream(kPolled), end, held);
  return end;
}

void GpuLauncher::run_kernels(std::span<const Launched> tasks, device::Stream stream, const Pass& pass, Held& held) {
  const auto [lanes, phases, first_phase] = pass;
  constexpr int kProgrammaticSerialization = 6;
  constexpr unsigned kEqual = 1;
  const device::Driver& driver = device::driver();
  const Task& first = *tasks.front().task;
  std::size_t word_count = tasks.size();
  std::size_t shared_bytes = 0;
  bool oversized = false;
  for (const auto& [launcher, task] : tasks) {
    word_count += words_of(task->call);
    task->call.layout = layout_of(task->call);
    const std::size_t bytes = task->call.layout.end;
    if (bytes <= kit::kSharedWorkspaceBytes) {
      shared_bytes = std::max(shared_bytes, bytes);
    } else {
      oversized = true;
      device::check(driver.mem_alloc_async(&task->call.workspace, bytes * task->call.lanes, stream),
                    "allocate working memory for a large plan");
    }
  }

  kit::Launch parameter;  // NOLINT(cppcoreguidelines-pro-type-member-init): only the words in use are passed.
  parameter.spill = 0;
  const bool is_plain = phases == 1 && first_phase == 0 && word_count <= kit::kLaunchWords;
  parameter.sprints = is_plain && std::all_of(tasks.begin(), tasks.end(), can_sprint) ? 1 : 0;
  std::size_t parameter_bytes = offsetof(kit::Launch, words);
  if (word_count <= kit::kLaunchWords) {
    write_calls(tasks, parameter.words);
    parameter_bytes += 8 * word_count;
  } else {
    const Parcel spill = pools_.parcel(8 * word_count);
    parameter.spill = device::address_of(spill.get());
    write_calls(tasks, kit::at<std::uint64_t>(parameter.spill));
    held.push_back(spill);
  }

  const Kernel& kernel = oversized ? generic_ : first.kernel;
  device::LaunchAttribute early{.id = kProgrammaticSerialization, .value = {1}};
  const device::LaunchConfig config{
      .grid = {lanes, static_cast<unsigned>(tasks.size()), 1},
      .block = {kit::kBlockThreads, 1, 1},
      .shared_bytes = static_cast<unsigned>(shared_bytes),
      .stream = stream,
      .attributes = &early,
      .attribute_count = kernel.starts_early && phases == 1 && !oversized && first.staged.empty() ? 1U : 0U};
  // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and the end.
  std::array<void*, 5> extra{device::pointer_to(1), &parameter, device::pointer_to(2), &parameter_bytes, nullptr};
  for (std::uint32_t phase = 0; phase < phases; ++phase) {
    const bool sleeps = phase + 1 < phases;
    parameter.phase = first_phase | (phase != 0 ? kit::kResumes : 0U) | (sleeps ? kit::kYields : 0U);
    if (sleeps) device::check(driver.stream_write_value(stream, first.call.doorbell, 0, 0), "reset a doorbell");
    device::check(driver.launch_kernel(&config, kernel.function, nullptr, extra.data()),
                  "launch a kernel on the call's stream, which must belong to the rank's GPU");
    if (sleeps) device::check(driver.stream_wait_value(stream, first.call.doorbell, 1, kEqual), "wait for a doorbell");
  }
  for (const auto& [launcher, task] : tasks) {
    if (task->call.workspace != 0)
      device::check(driver.mem_free_async(task->call.workspace, stream), "return working memory");
  }
}

}  // namespace tutti::exec
