// Shows what Tutti adds to a vendor's kernel. It times two example modules on windows in turns with the same kernels
// run bare, which shows the core's cost, and with stripped kernels, which adds that of the primitives and their checks.
#include <tutti/module.h>

#include <algorithm>

#include "common/problem.hpp"
#include "common/shared_library.hpp"
#include "workloads/array.hpp"
#include "workloads/race.hpp"
#include "workloads/stripped.hpp"

namespace tutti::tools {
namespace {

constexpr std::uint32_t kMostBytes = 1 << 20;

class Window {
 public:
  explicit Window(const Stage& stage) {
    void* data = nullptr;
    require(tutti_mem_alloc(TUTTI_HOME_DEVICE, stage.home.device(), kMostBytes, &data));
    memory_ = {data, tutti_mem_free};
    tutti_window_t* window = nullptr;
    require(tutti_window_register(stage.tutti, data, kMostBytes, &window));
    window_.reset(window);
  }
  [[nodiscard]] const std::shared_ptr<void>& memory() const { return memory_; }
  [[nodiscard]] tutti_window_t* get() const { return window_.get(); }

 private:
  std::shared_ptr<void> memory_;
  std::unique_ptr<tutti_window_t, Destroyer<tutti_window_deregister>> window_;
};

struct Example {
  const char* module;
  std::string path;
  decltype(&launch_stripped_flags) launch_stripped;
  std::uint32_t key;  ///< Of the stripped kernel's flags.
};

void* own_input(const StrippedCall& call) {
  return static_cast<std::byte*>(call.send.base) + (call.rank * call.send.stride);
}

/// Calls a module's `enqueue` as a program would launch a kernel of its own: with no core around it.
Enqueue launch_bare(const Stage& stage, const std::string& path, const StrippedCall& on) {
  decltype(&tutti_module_entry) entry = nullptr;
  SharedLibrary{path}.need(entry, "tutti_module_entry");
  // The examples ask for key 0, which here would be the input's.
  constexpr std::uint32_t kKey = 100;
  const tutti_services_t services{
      .struct_size = sizeof services,
      .rank = on.rank,
      .lanes = on.blocks,
      .context = stage.tutti,
      .symmetric =
          [](const tutti_services_t* self, std::uint32_t /*key*/, std::uint64_t bytes, tutti_symmetric_t* made) {
            return tutti_comm_symmetric(static_cast<tutti_comm_t*>(self->context), kKey, bytes, made) == TUTTI_OK
                       ? nullptr
                       : tutti_last_error();
          },
      .mailbox =
          [](const tutti_services_t* self, std::uint32_t /*key*/, std::uint32_t lanes, std::uint32_t packets,
             tutti_mailbox_t* made) {
            return tutti_comm_mailbox(static_cast<tutti_comm_t*>(self->context), kKey, lanes, packets, made) == TUTTI_OK
                       ? nullptr
                       : tutti_last_error();
          }};
  tutti_native_call_t call{.struct_size = sizeof call,
                           .send = own_input(on),
                           .recv = on.recv,
                           .count = on.bytes / sizeof(float),
                           .dtype = TUTTI_F32,
                           .element_bytes = sizeof(float),
                           .op = TUTTI_SUM,
                           .lanes = on.blocks,
                           .peer_send = {on.send.base, on.send.stride, 0}};
  require(tutti_comm_device_call(stage.tutti, "bare", &call.device));
  return [=, table = entry(TUTTI_MODULE_ABI)] {
    const tutti_native_call_t* const only = &call;
    const tutti_batch_t batch{sizeof batch, TUTTI_LAUNCH_EARLY, &only, 1, call.lanes, stage.home.stream()};
    require_launch(table->enqueue(table->user_data, nullptr, &services, &batch));
  };
}

Workload make_workload(const Stage& stage, const Example& example, std::uint32_t bytes, const Window& send,
                       const Window& recv) {
  const std::size_t count = bytes / sizeof(float);
  const Floats input{stage.home, count, send.memory()};
  const Floats output{stage.home, count, recv.memory()};
  const tutti_options_t options{.struct_size = sizeof options,
                                .stream = stage.home.stream(),
                                .algorithm = example.module,
                                .send_window = send.get(),
                                .recv_window = recv.get()};
  const auto through_tutti = [=] {
    require(tutti_all_reduce(stage.tutti, input.data(), output.data(), count, TUTTI_F32, TUTTI_SUM, &options, nullptr));
  };
  // The others get as many blocks as the library grants.
  through_tutti();
  tutti_call_info_t granted{.struct_size = sizeof granted};
  require(tutti_comm_last_call(stage.tutti, &granted));
  require(tutti_comm_flush(stage.tutti));

  StrippedCall call{{}, {}, output.data(), bytes, granted.channels, stage.team.rank(), stage.team.size()};
  require(tutti_comm_symmetric(stage.tutti, example.key, kStrippedFlagBytes, &call.flags));
  require(tutti_comm_symmetric(stage.tutti, 0, kMostBytes, &call.send));
  return {.name = example.module,
          .bytes = bytes,
          .tutti = through_tutti,
          .peers = {launch_bare(stage, example.path, call),
                    [=] { require_launch(example.launch_stripped(call, stage.home.stream())); }},
          .check = [=](const Enqueue& run) {
            input.fill([&](std::size_t i) { return input_at(i, stage.team.rank()); });
            stage.home.copy(own_input(call), input.data(), bytes);
            output.spoil();
            run();
            return output.holds([&](std::size_t i) { return sum_at(i, stage.team); });
          }};
}

int run_examples(Team& team, const std::string& folder, int runs_in_graph) {
  Home home{choose_gpu(team)};
  const Example barriers{"barrier_all_reduce", folder + "/barrier_all_reduce.so", launch_stripped_barriers, 1};
  const Example flags{"flag_all_reduce", folder + "/flag_all_reduce.so", launch_stripped_flags, 2};
  const Comm comm = create_comm(team, home, {barriers.path.c_str(), flags.path.c_str()});
  const Stage stage{team, home, comm.get()};
  const Window send{stage};
  const Window recv{stage};
  bool right = true;
  for (const Example& example : {barriers, flags}) {
    for (std::uint32_t bytes = 1024; bytes <= kMostBytes; bytes *= 4) {
      const Race result = race(stage, make_workload(stage, example, bytes, send, recv), runs_in_graph);
      const bool correct = result.tutti.correct && std::ranges::all_of(result.peers, &Figure::correct);
      right = right && correct;
      if (team.rank() != 0) continue;
      fmt::print("{:18} {:4} KiB: {:6.2f} µs, bare {:6.2f}, stripped {:6.2f}{}\n", example.module, bytes / 1024,
                 result.tutti.time_us, result.peers[0].time_us, result.peers[1].time_us, correct ? "" : "  WRONG");
    }
  }
  team.barrier();
  return right ? 0 : 1;
}

}  // namespace
}  // namespace tutti::tools

int main(int count, char** words) try {
  using namespace tutti::tools;
  if (count != 3) throw Problem{"usage: tutti run -n RANKS {} FOLDER_OF_EXAMPLE_MODULES CALLS_IN_A_GRAPH", words[0]};
  const int runs_in_graph = std::stoi(words[2]);
  return run_team({.launch = "external", .timeout_ms = 10000}, 0,
                  [&](Team& team) { return run_examples(team, words[1], runs_in_graph); });
} catch (const std::exception& error) {
  fmt::print(stderr, "tutti: {}\n", error.what());
  return 2;
}
