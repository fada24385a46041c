#include "exec/gpu_launcher.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "device/images.hpp"
#include "device/kit/ordering.hpp"
#include "exec/gpu_staging.hpp"
#include "exec/leftovers.hpp"

namespace tutti::exec {
namespace {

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

/// Enough for the task to end without spinning. Only speed depends on it: the last phase waits for whatever is left.
std::uint32_t phases_for(const Task& task) {
  const kit::Call& call = task.call;
  std::uint64_t longest = call.part_bytes;
  for (const kit::Extent& extent : task.extents) longest = std::max(longest, extent.bytes);
  if ((call.flags & kit::kDynamic) != 0) longest = call.capacities[1] * call.element_bytes / call.rank_count;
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

GpuLauncher::Streams::Streams(const device::Gpu& gpu) {
  constexpr unsigned kNonBlocking = 1;
  const device::ContextScope scope{gpu.context()};
  for (device::Stream& stream : all)
    device::check(device::driver().stream_create(&stream, kNonBlocking, 0), "create a stream");
}

GpuLauncher::Streams::~Streams() {
  for (const device::Stream stream : all) device::driver().stream_destroy(stream);  // NOLINT(misc-misplaced-const)
}

GpuLauncher::GpuLauncher(std::shared_ptr<device::Gpu> gpu, const Settings& settings, CallLog& log)
    : gpu_{std::move(gpu)},
      log_{log},
      images_{KernelImage::load(gpu_, device::generic_image()), KernelImage::load(gpu_, device::transfer_image())},
      generic_{images_[0]->kernel("tutti_generic")},
      transfer_{images_[1]->kernel("tutti_transfer_copy")},
      streams_{*gpu_},
      pools_{gpu_},
      order_{gpu_, streams_.all[kSpare], settings.graph_order} {}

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
  hold_ = hold.release();
  held_capture_ = stream.capture;
  device::check(device::driver().graph_retain_user_object(stream.graph, object, 1, kMove), "tie memory to a graph");
  return *hold_;
}

MarkerRef GpuLauncher::launch(std::span<const Launched> tasks, const StreamState& stream) {
  Held held;
  std::vector<GpuStaging> stagings;
  for (const auto& [launcher, task] : tasks) launcher->order_.before(*task, stream);
  for (const auto& [launcher, task] : tasks) {
    if (!task->staged.empty()) stagings.emplace_back(*task, pools_, stream.stream);
  }
  Task& first = *tasks.front().task;
  const std::uint32_t* doorbell = doorbells_[first.is_transfer() ? 1 : 0];
  const bool in_phases = doorbell != nullptr && first.call.port_count != 0;
  if (in_phases) {
    first.call.doorbell = device::address_of(doorbell);
    first.call.resume = first.program->resume;
    if (first.call.resume == 0) held.push_back(prepare_phases(first));
  }
  run_kernels(tasks, stream.stream, in_phases ? phases_for(first) : 1, 0, held);
  for (GpuStaging& staging : stagings) held.push_back(staging.finish(stream.stream));

  MarkerRef marker = pools_.mark(stream);
  for (const auto& [launcher, task] : tasks) launcher->order_.after(*task, stream, marker);
  if (stream.capture == 0) {
    for (auto& thing : held) pools_.hold_until(marker, std::move(thing));
    return marker;
  }
  Held& parcels = hold_of(stream).parcels;
  parcels.insert(parcels.end(), held.begin(), held.end());
  for (const auto& [launcher, task] : tasks) {
    GraphHold& hold = launcher->hold_of(stream);
    launcher->log_.keep(task->record);
    hold.calls.push_back(task->record.id);
    hold.windows.insert(hold.windows.end(), task->windows.begin(), task->windows.end());
  }
  return marker;
}

MarkerRef GpuLauncher::launch_phase(Task& task, std::uint32_t phase) {
  Held held;
  const Launched alone{this, &task};
  run_kernels({&alone, 1}, streams_.all[kPolled], 1, phase, held);
  MarkerRef marker = pools_.mark(stream(kPolled));
  for (auto& thing : held) pools_.hold_until(marker, std::move(thing));
  return marker;
}

void GpuLauncher::run_kernels(std::span<const Launched> tasks, device::Stream stream, std::uint32_t phases,
                              std::uint32_t first_phase, Held& held) {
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
      .grid = {first.call.lanes, static_cast<unsigned>(tasks.size()), 1},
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
