// Times the least that an all-reduce of ranks on one GPU can take, with the fastest of a few grids.
#include <algorithm>
#include <array>
#include <charconv>

#include "bench/home.hpp"
#include "bench/pattern.hpp"
#include "bench/trial.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "workloads/array.hpp"
#include "workloads/floor_kernel.hpp"

namespace tutti::tools {
namespace {

constexpr std::array<FloorGrid, 6> kGrids{{{256, 1}, {512, 1}, {1024, 1}, {256, 4}, {512, 4}, {512, 16}}};
constexpr int kLaunchesInGraph = 10;
constexpr int kTimings = 5;

class Floor {
 public:
  Floor(Home& home, std::uint32_t ranks, std::size_t bytes)
      : home_{home},
        pattern_{TUTTI_F32, TUTTI_SUM, static_cast<int>(ranks), 0},
        buffers_{.ranks = ranks, .bytes = bytes} {
    for (std::uint32_t rank = 0; rank < ranks; ++rank) {
      auto* input = static_cast<std::byte*>(memory_.emplace_back(home.allocate(bytes)).get());
      home.repeat({input, bytes}, {pattern_.input(static_cast<int>(rank), 0), Pattern::kPeriod * sizeof(float)});
      buffers_.inputs[rank] = input;
      buffers_.outputs[rank] = memory_.emplace_back(home.allocate(bytes)).get();
    }
  }

  /// The median microseconds of a launch that is replayed from a graph, as `tutti bench --mode graph` times calls.
  [[nodiscard]] double time(FloorGrid grid) {
    launch(grid);  // Loads the kernel, which a capture cannot.
    const Graph graph = home_.capture([&] {
      for (int i = 0; i < kLaunchesInGraph; ++i) launch(grid);
    });
    home_.launch(graph);
    std::array<double, kTimings> times{};
    for (double& each : times) {
      home_.start_timer();
      home_.launch(graph);
      each = home_.stop_timer() / kLaunchesInGraph;
    }
    std::ranges::sort(times);
    return times[kTimings / 2];
  }

  [[nodiscard]] bool is_right(FloorGrid grid) const {
    const std::span outputs{buffers_.outputs, buffers_.ranks};
    for (void* output : outputs) home_.set(output, kPoison, buffers_.bytes);
    launch(grid);
    return std::ranges::all_of(outputs, [&](void* output) { return holds_sum(static_cast<std::byte*>(output)); });
  }

 private:
  void launch(FloorGrid grid) const { require_launch(launch_floor(buffers_, grid, home_.stream())); }

  [[nodiscard]] bool holds_sum(const std::byte* output) const {
    for (std::size_t done = 0; done < buffers_.bytes;) {
      const auto chunk = home_.read({output + done, buffers_.bytes - done});
      if (pattern_.compare(chunk.data(), chunk.size() / sizeof(float), Pattern::kFold, done / sizeof(float)))
        return false;
      done += chunk.size();
    }
    return true;
  }

  Home& home_;
  Pattern pattern_;
  FloorBuffers buffers_;
  std::vector<Owned> memory_;
};

/// Prints a row, and tells whether the result was right.
bool report_size(Home& home, std::uint32_t ranks, std::size_t bytes) {
  Floor floor{home, ranks, bytes};
  std::array<double, kGrids.size()> times{};
  std::ranges::transform(kGrids, times.begin(), [&](FloorGrid grid) { return floor.time(grid); });
  const auto* const best = std::ranges::min_element(times);
  const FloorGrid grid = kGrids.at(best - times.data());
  const bool right = floor.is_right(grid);
  fmt::print("| {} | {:.1f} | {:.0f} | {} | {} | {} |\n", format_size(bytes), *best,
             2.0 * ranks * static_cast<double>(bytes) / *best / 1000, grid.threads,
             grid.packs_per_thread * kFloorPackBytes, right ? "ok" : "WRONG");
  return right;
}

std::uint32_t parse_ranks(std::string_view text) {
  std::uint32_t ranks = 0;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), ranks).ptr;
  if (end != text.data() + text.size() || ranks == 0 || ranks > kMostFloorRanks) {
    throw Problem{"'{}' is not a number of ranks from 1 to {}", text, kMostFloorRanks};
  }
  return ranks;
}

int run_floor(std::span<char*> words) {
  if (words.size() < 3) throw Problem{"usage: {} RANKS SIZE...", words[0]};
  const std::uint32_t ranks = parse_ranks(words[1]);
  std::vector<std::size_t> sizes;
  for (const char* word : words.subspan(2)) {
    const std::size_t bytes = sizes.emplace_back(parse_size(word));
    if (bytes == 0 || bytes % kFloorPackBytes != 0) {
      throw Problem{"the size {} is not a positive multiple of {} bytes", word, kFloorPackBytes};
    }
  }
  Home home{0};
  fmt::print("One kernel sums {0} f32 inputs into {0} outputs on {1}\n", ranks, home.name());
  fmt::print("| Size | µs | GB/s read and written | Threads a block | Bytes a thread | Check |\n");
  fmt::print("|---|---|---|---|---|---|\n");
  bool right = true;
  for (const std::size_t bytes : sizes) right = report_size(home, ranks, bytes) && right;
  return right ? 0 : 1;
}

}  // namespace
}  // namespace tutti::tools

int main(int count, char** words) try {
  return tutti::tools::run_floor({words, static_cast<std::size_t>(count)});
} catch (const std::exception& error) {
  fmt::print(stderr, "tutti: {}\n", error.what());
  return 2;
}
