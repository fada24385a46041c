// Nothing here may allocate while the fault is armed, or the fault could hit the test.
#include "tests/injection/lifecycle.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "device/driver.hpp"
#include "tests/support/driver_constants.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kLifecycleCount = 6000;
constexpr int kUntouched = -7;
/// No run should come near it: a rank that times out was not told.
constexpr int kLifecycleTimeoutMs = 30'000;

int count_entries(const char* path) {
  int count = 0;
  DIR* folder = opendir(path);
  while (folder != nullptr && readdir(folder) != nullptr) ++count;
  if (folder != nullptr) closedir(folder);
  return count;
}

void* driver_symbol(const char* name) { return dlsym(dlopen(std::getenv("TUTTI_CUDA_DRIVER"), RTLD_NOW), name); }

/// For a function that involves no other rank. Only one operation fails, so the second attempt succeeds.
template <typename Call>
tutti_status_t twice(Call call) {
  return call() == TUTTI_OK ? TUTTI_OK : call();
}

class Lifecycle {
 public:
  Lifecycle(const Injection& injection, int rank, LifecycleRecord& record)
      : injection_{injection}, rank_{rank}, record_{record}, own_{record.ranks.at(rank)} {}

  void run() {
    if (injection_.gpu) open_gpu();
    const int threads = count_threads();
    if (rank_ == injection_.victim) arm_fault(injection_.kind, injection_.nth);
    static_cast<void>(create() && all_reduce(comm_, kLifecycleRanks, CallMode::kBlocking) &&
                      all_reduce(comm_, kLifecycleRanks, CallMode::kRequest) &&
                      all_reduce(comm_, kLifecycleRanks, CallMode::kStream) && exchange(false) && exchange(true) &&
                      use_window() && use_registered(memory_) && use_registered(allocation_) && split());
    for (tutti_comm_t* comm : {child_, comm_}) require(tutti_comm_destroy(comm) == TUTTI_OK, "destroy failed");
    require(twice([&] { return tutti_mem_free(memory_); }) == TUTTI_OK, "the window's memory cannot be freed");
    own_.operations = disarm_fault();
    if (injected_fault() != nullptr) std::string_view{injected_fault()}.copy(own_.fault.data(), own_.fault.size() - 1);
    if (injection_.gpu) call_driver("cuMemFree_v2", device::address_of(allocation_));
    check_leaks(threads);
  }

 private:
  enum class CallMode : std::uint8_t { kBlocking, kRequest, kStream };

  void require(bool holds, const char* complaint) {
    if (!holds && own_.complaint[0] == '\0')
      std::snprintf(own_.complaint.data(), own_.complaint.size(), "%s: %s (%s)", step_, complaint, tutti_last_error());
  }

  /// Returns whether the job goes on. `comm` is the communicator that an error must have failed, if any.
  bool ended_well(tutti_status_t status, tutti_comm_t* comm) {
    if (status == TUTTI_OK) return true;
    own_.had_error = true;
    require(status != TUTTI_ERROR_TIMEOUT, "it waited out the timeout");
    require(status != TUTTI_ERROR_INTERNAL && status != TUTTI_ERROR_MISMATCH, "the status misleads");
    require(std::string_view{tutti_last_error()}.find(';') != std::string_view::npos, "the text has no remedy");
    if (comm == nullptr) return false;
    require(status != TUTTI_ERROR_INVALID_ARGUMENT && status != TUTTI_ERROR_UNSUPPORTED && status != TUTTI_ERROR_MODULE,
            "a good call was refused");
    std::ranges::fill(output_, kUntouched);
    require(tutti_comm_status(comm, nullptr, 0) != TUTTI_OK, "the communicator has not failed");
    require(tutti_comm_flush(comm) != TUTTI_OK, "a flush succeeds");
    require(output_is(kUntouched), "the call ran after it had returned");
    return false;
  }

  [[nodiscard]] bool output_is(int value) const {
    return std::ranges::all_of(output_, [&](int found) { return found == value; });
  }

  template <typename... Arguments>
  void call_driver(const char* name, Arguments... arguments) {
    require(reinterpret_cast<int (*)(Arguments...)>(driver_symbol(name))(arguments...) == device::kSuccess, name);
  }

  void open_gpu() {
    device::Context context = nullptr;
    device::Address allocation = 0;
    call_driver("cuInit", kNoDriverFlags);
    call_driver("cuDevicePrimaryCtxRetain", &context, 0);
    call_driver("cuCtxPushCurrent_v2", context);
    call_driver("cuStreamCreateWithPriority", &stream_, device::kStreamNonBlocking, kDefaultStreamPriority);
    call_driver("cuMemAlloc_v2", &allocation, sizeof input_);
    allocation_ = device::pointer_to(allocation);
  }

  bool create() {
    step_ = "create";
    if (rank_ == 0) {
      require(twice([&] { return tutti_id_create(&record_.id); }) == TUTTI_OK, "there is no id");
      record_.has_id = true;
    }
    while (!record_.has_id) usleep(200);
    const tutti_param_t machine{"TUTTI_MACHINE", rank_ * injection_.machines < kLifecycleRanks ? "first" : "second"};
    const tutti_comm_config_t config{.struct_size = sizeof config,
                                     .home = home(),
                                     .timeout_ms = kLifecycleTimeoutMs,
                                     .settings = &machine,
                                     .setting_count = 1};
    const tutti_status_t status = tutti_comm_create(&record_.id, rank_, kLifecycleRanks, &config, &comm_);
    require((status == TUTTI_OK) == (comm_ != nullptr), "the handle does not go with the status");
    return ended_well(status, nullptr);
  }

  bool all_reduce(tutti_comm_t* comm, int ranks, CallMode mode) {
    step_ = std::array{"blocking all-reduce", "all-reduce with a request", "all-reduce on a stream"}.at(
        static_cast<std::size_t>(mode));
    if (mode == CallMode::kStream && !injection_.gpu) return true;
    std::ranges::fill(input_, ++round_);
    const tutti_options_t options{.struct_size = sizeof options,
                                  .stream = mode == CallMode::kStream ? stream_ : nullptr};
    tutti_request_t* request = nullptr;
    tutti_status_t status = tutti_all_reduce(comm, input_.data(), output_.data(), kLifecycleCount, TUTTI_I32, TUTTI_SUM,
                                             &options, mode == CallMode::kRequest ? &request : nullptr);
    if (request != nullptr) status = tutti_request_wait(request);
    if (status == TUTTI_OK && mode == CallMode::kStream) status = tutti_comm_flush(comm);
    require(status != TUTTI_OK || output_is(ranks * round_), "the sum is wrong");
    return ended_well(status, comm);
  }

  /// A ring of sends beside a barrier, in one group.
  bool exchange(bool with_request) {
    step_ = with_request ? "group with a request" : "group";
    const int previous = (rank_ + kLifecycleRanks - 1) % kLifecycleRanks;
    std::ranges::fill(input_, (100 * ++round_) + rank_);
    tutti_options_t options{.struct_size = sizeof options, .stream = with_request ? nullptr : stream_};
    require(twice([&] { return tutti_group_create(&options.group); }) == TUTTI_OK, "there is no group");
    tutti_status_t status =
        tutti_send(comm_, input_.data(), kLifecycleCount, TUTTI_I32, (rank_ + 1) % kLifecycleRanks, &options, nullptr);
    if (status == TUTTI_OK)
      status = tutti_recv(comm_, output_.data(), kLifecycleCount, TUTTI_I32, previous, &options, nullptr);
    if (status == TUTTI_OK) status = tutti_barrier(comm_, &options, nullptr);
    tutti_request_t* request = nullptr;
    if (status == TUTTI_OK) {
      status = tutti_group_submit(options.group, with_request ? &request : nullptr);
    } else {
      tutti_group_discard(options.group);
    }
    if (status == TUTTI_OK) status = with_request ? tutti_request_wait(request) : tutti_comm_flush(comm_);
    require(status != TUTTI_OK || output_is((100 * round_) + previous), "the wrong data came");
    return ended_well(status, comm_);
  }

  /// The CPU can read the fake driver's GPU memory.
  bool use_window() {
    step_ = "window";
    require(twice([&] { return tutti_mem_alloc(home(), 0, sizeof input_, &memory_); }) == TUTTI_OK,
            "there is no memory");
    tutti_window_t* window = nullptr;
    if (!ended_well(tutti_window_register(comm_, memory_, sizeof input_, &window), comm_)) return false;
    const std::span values{static_cast<int*>(memory_), kLifecycleCount};
    std::ranges::fill(values, rank_ + 1);
    const tutti_options_t options{.struct_size = sizeof options,
                                  .flags = TUTTI_PREFER,
                                  .algorithm = "direct/zero_copy",
                                  .send_window = window,
                                  .recv_window = window};
    const tutti_status_t status =
        tutti_all_reduce(comm_, memory_, memory_, kLifecycleCount, TUTTI_I32, TUTTI_SUM, &options, nullptr);
    require(status != TUTTI_OK || std::cmp_equal(std::ranges::count(values, 1 + 2 + 3), kLifecycleCount),
            "the sum is wrong");
    const bool goes_on = ended_well(status, comm_);
    require(tutti_window_deregister(window) == TUTTI_OK, "the window cannot go");
    return goes_on;
  }

  bool use_registered(void* memory) {
    step_ = "registered buffer";
    if (!injection_.gpu) return true;
    tutti_registration_t* registration = nullptr;
    require(twice([&] { return tutti_buffer_register(comm_, memory, sizeof input_, &registration); }) == TUTTI_OK,
            "there is no registration");
    const std::span values{static_cast<int*>(memory), kLifecycleCount};
    std::ranges::fill(values, rank_ + 1);
    const tutti_options_t options{
        .struct_size = sizeof options, .flags = TUTTI_PREFER, .algorithm = "mesh", .max_blocks = 1};
    const tutti_status_t status =
        tutti_all_reduce(comm_, memory, memory, kLifecycleCount, TUTTI_I32, TUTTI_SUM, &options, nullptr);
    require(status != TUTTI_OK || std::cmp_equal(std::ranges::count(values, 1 + 2 + 3), kLifecycleCount),
            "the sum is wrong");
    return ended_well(status, comm_) && ended_well(tutti_buffer_deregister(registration), comm_);
  }

  bool split() {
    step_ = "split";
    return ended_well(tutti_comm_split(comm_, rank_ == 1 ? 1 : 0, 0, nullptr, &child_), comm_) &&
           all_reduce(child_, rank_ == 1 ? 1 : 2, CallMode::kBlocking);
  }

  /// The library's. UCX and the fake driver have their own.
  int count_threads() {
    int count = 0;
    DIR* tasks = opendir("/proc/self/task");
    for (const dirent* task = nullptr; tasks != nullptr && (task = readdir(tasks)) != nullptr;) {
      std::array<char, 300> text{};
      std::snprintf(text.data(), text.size(), "/proc/self/task/%s/comm", static_cast<const char*>(task->d_name));
      std::FILE* file = std::fopen(text.data(), "r");
      if (file == nullptr) continue;
      if (std::fgets(text.data(), text.size(), file) != nullptr &&
          std::string_view{text.data()}.starts_with("tutti-")) {
        ++count;
        text.at(std::strcspn(text.data(), "\n")) = '\0';
        std::snprintf(thread_complaint_.data(), thread_complaint_.size(), "the thread %.15s is left", text.data());
      }
      std::fclose(file);
    }
    if (tasks != nullptr) closedir(tasks);
    return count;
  }

  /// Memory is left to the sanitizer.
  void check_leaks(int threads) {
    step_ = "after destroy";
    // A rendezvous that has failed stays for a moment, for ranks that come late.
    // A listing can miss one thread while another ends, so it takes two clean ones in a row.
    const auto none_left = [&] { return std::max(count_threads(), count_threads()) <= threads; };
    int naps = 1500;
    for (; naps > 0 && !none_left(); --naps) usleep(10'000);
    require(naps > 0, thread_complaint_.data());
    own_.descriptors = count_entries("/proc/self/fd");
    if (!injection_.gpu) return;
    require(reinterpret_cast<std::size_t (*)()>(driver_symbol("fake_bytes_in_use"))() == 0,
            "GPU or pinned memory is left");
  }

  [[nodiscard]] tutti_home_t home() const { return injection_.gpu ? TUTTI_HOME_DEVICE : TUTTI_HOME_HOST; }

  const Injection& injection_;
  int rank_;
  LifecycleRecord& record_;
  LifecycleRecord::OfRank& own_;
  const char* step_ = "start";
  std::array<char, 48> thread_complaint_{};  ///< About the last one that was counted.
  int round_ = 0;
  device::Stream stream_ = nullptr;
  tutti_comm_t* comm_ = nullptr;
  tutti_comm_t* child_ = nullptr;
  void* memory_ = nullptr;
  void* allocation_ = nullptr;  ///< As from cudaMalloc.
  std::array<int, kLifecycleCount> input_{};
  std::array<int, kLifecycleCount> output_{};
};

}  // namespace

void run_lifecycle(const Injection& injection, int rank, LifecycleRecord& record) {
  Lifecycle{injection, rank, record}.run();
}

}  // namespace tutti::test
