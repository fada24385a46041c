// Shows what Tutti adds to a module's kernel: times two example modules on windows, in turns with their kernels run
// bare.
#include "common/problem.hpp"
#include "workloads/array.hpp"
#include "workloads/bare.hpp"
#include "workloads/race.hpp"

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
  decltype(&launch_bare_flags) launch_bare;
  std::uint32_t key;  ///< Of the bare kernel's flags.
};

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
  // The bare kernel gets as many blocks as the library grants.
  through_tutti();
  tutti_call_info_t granted{.struct_size = sizeof granted};
  require(tutti_comm_last_call(stage.tutti, &granted));
  require(tutti_comm_flush(stage.tutti));

  BareCall bare{{}, {}, output.data(), bytes, granted.channels, stage.team.rank(), stage.team.size()};
  require(tutti_comm_symmetric(stage.tutti, example.key, kBareFlagBytes, &bare.flags));
  require(tutti_comm_symmetric(stage.tutti, 0, kMostBytes, &bare.send));
  void* const own_part = static_cast<std::byte*>(bare.send.base) + (bare.rank * bare.send.stride);
  return {.name = example.module,
          .bytes = bytes,
          .tutti = through_tutti,
          .peers = {[=] { require_launch(example.launch_bare(bare, stage.home.stream())); }},
          .check = [=](const Enqueue& run) {
            input.fill([&](std::size_t i) { return input_at(i, stage.team.rank()); });
            stage.home.copy(own_part, input.data(), bytes);
            output.spoil();
            run();
            return output.holds([&](std::size_t i) { return sum_at(i, stage.team); });
          }};
}

int run_examples(Team& team, const std::string& folder, int runs_in_graph) {
  Home home{choose_gpu(team)};
  const Comm comm =
      create_comm(team, home, {(folder + "/barrier_all_reduce.so").c_str(), (folder + "/flag_all_reduce.so").c_str()});
  const Stage stage{team, home, comm.get()};
  const Window send{stage};
  const Window recv{stage};
  bool right = true;
  for (const Example& example :
       {Example{"barrier_all_reduce", launch_bare_barriers, 1}, Example{"flag_all_reduce", launch_bare_flags, 2}}) {
    for (std::uint32_t bytes = 1024; bytes <= kMostBytes; bytes *= 4) {
      const Race result = race(stage, make_workload(stage, example, bytes, send, recv), runs_in_graph);
      right = right && result.tutti.correct && result.peer.correct;
      if (team.rank() != 0) continue;
      fmt::print("{:18} {:4} KiB: {:6.2f} µs, bare {:6.2f}, {:+.2f}{}\n", example.module, bytes / 1024,
                 result.tutti.time_us, result.peer.time_us, result.tutti.time_us - result.peer.time_us,
                 result.tutti.correct && result.peer.correct ? "" : "  WRONG");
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
