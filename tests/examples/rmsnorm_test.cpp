#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "tests/examples/examples.hpp"
#include "tests/support/buffer.hpp"
#include "tests/support/comm.hpp"
#include "tests/support/described_machine.hpp"
#include "tests/support/reference.hpp"

namespace tutti::test {
namespace {

constexpr const char* kFused = "all_reduce_rmsnorm";
constexpr double kEpsilon = 0.25;  // Large, so that ignoring it shows.

/// Eighths below 2, so that sums of a few are exact in bf16.
std::vector<double> activations(int seed, std::size_t count) {
  Random random{static_cast<std::uint64_t>(seed) + 1};
  std::vector<double> values(count);
  for (double& value : values) value = (random.below(31) - 15) / 8.0;
  return values;
}

/// Numbers of one type, `shift` elements into a buffer.
struct Tensor {
  Buffer& buffer;
  tutti_dtype_t dtype;
  std::size_t shift = 0;

  [[nodiscard]] void* data() const { return buffer.data() + (shift * bytes_of(dtype)); }

  void store(const std::vector<double>& values) const {
    const std::size_t size = bytes_of(dtype);
    Bytes bytes(values.size() * size);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Element element = encode(dtype, values[i]);
      std::memcpy(&bytes[i * size], &element, size);
    }
    buffer.write(shift * size, bytes.data(), bytes.size());
  }

  [[nodiscard]] std::vector<double> load(std::size_t count) const {
    const std::size_t size = bytes_of(dtype);
    Bytes bytes(count * size);
    buffer.read(shift * size, bytes.data(), bytes.size());
    std::vector<double> values(count);
    for (std::size_t i = 0; i < count; ++i) {
      Element element = 0;
      std::memcpy(&element, &bytes[i * size], size);
      values[i] = decode(dtype, element);
    }
    return values;
  }
};

struct Layer {
  std::size_t rows;
  std::size_t hidden;
  tutti_dtype_t dtype;
  bool in_place;
  std::size_t shift;
};

void expect_normalised(const Layer& layer, const std::vector<double>& residual, const std::vector<double>& weight,
                       const std::vector<double>& out) {
  const double tolerance = layer.dtype == TUTTI_BF16 ? 0x1.01p-8 : 1e-6;
  for (std::size_t first = 0; first < out.size(); first += layer.hidden) {
    double squares = 0;
    for (std::size_t i = 0; i < layer.hidden; ++i) squares += residual[first + i] * residual[first + i];
    const double rms = std::sqrt((squares / static_cast<double>(layer.hidden)) + kEpsilon);
    for (std::size_t i = 0; i < layer.hidden; ++i) {
      const double exact = residual[first + i] / rms * weight[i];
      if (!(std::abs(out[first + i] - exact) <= tolerance * std::abs(exact))) {
        fail(fmt::format("element {} is {}, not {}", first + i, out[first + i], exact));
      }
    }
  }
}

/// Returns the output.
std::vector<double> check_layer(const Rank& rank, const Comm& comm, const Layer& layer, const char* algorithm) {
  set_activity(fmt::format("{}: {} rows of {} {}", algorithm, layer.rows, layer.hidden, tutti_dtype_name(layer.dtype)));
  const std::size_t count = layer.rows * layer.hidden;
  const std::size_t bytes = (count + layer.hidden) * bytes_of(layer.dtype);
  Buffer window_buffer{window_memory(rank.world), 2 * bytes};
  Buffer residual_buffer{home_memory(rank.world), bytes};
  Buffer weight_buffer{home_memory(rank.world), bytes};
  const Tensor send{window_buffer, layer.dtype, layer.shift};
  const Tensor recv{window_buffer, layer.dtype, layer.shift + (layer.in_place ? 0 : count)};
  const Tensor residual{residual_buffer, layer.dtype};
  const Tensor weight{weight_buffer, layer.dtype};
  std::vector<double> sum = activations(rank.size, count);
  const std::vector<double> gains = activations(rank.size + 1, layer.hidden);
  send.store(activations(rank.index, count));
  residual.store(sum);
  weight.store(gains);

  tutti_window_t* window = nullptr;
  expect_ok(tutti_window_register(comm, window_buffer.data(), window_buffer.capacity(), &window));
  const std::string hidden = std::to_string(layer.hidden);
  const std::string epsilon = std::to_string(kEpsilon);
  const std::array<tutti_param_t, 2> params{{{"hidden", hidden.c_str()}, {"epsilon", epsilon.c_str()}}};
  const std::array<tutti_buffer_t, 2> operands{{{residual.data(), bytes}, {weight.data(), bytes}}};
  const tutti_options_t options{.struct_size = sizeof options,
                                .algorithm = algorithm,
                                .send_window = window,
                                .recv_window = window,
                                .params = params.data(),
                                .operands = operands.data(),
                                .param_count = 2,
                                .operand_count = 2};
  expect_ok(tutti_call(comm, kFused, send.data(), recv.data(), count, layer.dtype, TUTTI_SUM, 0, &options, nullptr));
  expect_ok(tutti_window_deregister(window));
  if (rank.world.gpu) expect_words(comm.last_call().kernel, {"fused_rmsnorm"});

  for (int peer = 0; peer < rank.size; ++peer) {
    const std::vector<double> values = activations(peer, count);
    for (std::size_t i = 0; i < count; ++i) sum[i] += values[i];
  }
  expect(residual.load(count) == sum, "the residual is not the old one plus all ranks' inputs");
  expect_normalised(layer, sum, gains, recv.load(count));
  return recv.load(count);
}

TEST_CASE("the fused norm's plans verify for 1 to 33 ranks") {
  const RegistryHandle registry = with_example("fused_rmsnorm");
  const tutti_param_t hidden{"hidden", "64"};
  tutti_call_facts_t call = facts("all_reduce", 6400);
  call.collective = kFused;
  call.params = &hidden;
  call.param_count = 1;
  for (int ranks = 1; ranks <= 33; ++ranks) {
    const DescribedMachine machine{{.rank_count = ranks}, 0, registry.get()};
    CHECK(machine.fault(call, "fused_rmsnorm/staged") == "");
    CHECK(machine.fault(call, "fused_rmsnorm/zero_copy") == "");
  }
}

TEST_CASE("the fused norm adds the sum to the residual and normalises each row") {
  for (const int ranks : {1, 2, 5}) {
    run_ranks({.ranks = ranks}, [](const Rank& rank) {
      const RegistryHandle registry = with_example("fused_rmsnorm");
      const Comm comm{rank, {.registry = registry.get()}};
      for (const Layer& layer :
           {Layer{1, 8, TUTTI_F32, true, 0}, Layer{3, 1000, TUTTI_BF16, false, 1},
            Layer{scaled<std::size_t>(7, 37, 601), 4096, TUTTI_BF16, true, 0}, Layer{61, 1544, TUTTI_F32, false, 0}}) {
        check_layer(rank, comm, layer, "fused_rmsnorm/staged");
        if (rank.world.machines <= 1) check_layer(rank, comm, layer, "fused_rmsnorm/zero_copy");
      }
    });
  }
}

TEST_CASE("the fused norm's native variant gives the bits of its plans" * doctest::test_suite("native-examples")) {
  if (!can_run_native_examples()) return;
  for (const int ranks : scaled<std::vector<int>>({2, 4}, {2, 4}, {2, 4, 8})) {
    run_ranks({.ranks = ranks, .machines = 1}, [](const Rank& rank) {
      const RegistryHandle registry = with_example("fused_rmsnorm");
      const Comm comm{rank, {.registry = registry.get()}};
      for (const Layer& layer :
           {Layer{0, 8, TUTTI_F32, false, 0}, Layer{1, 8, TUTTI_F32, true, 0}, Layer{3, 1000, TUTTI_BF16, false, 1},
            Layer{scaled<std::size_t>(71, 71, 301), 4096, TUTTI_BF16, true, 0}, Layer{2, 5128, TUTTI_F32, false, 0},
            Layer{61, 5128, TUTTI_F32, false, 3}, Layer{70, 24, TUTTI_BF16, false, 1}}) {
        expect(check_layer(rank, comm, layer, "fused_rmsnorm/native") ==
                   check_layer(rank, comm, layer, "fused_rmsnorm/staged"),
               "the same bits");
      }
    });
  }
}

TEST_CASE("the fused norm refuses bad parameters and missing operands") {
  run_ranks({.ranks = 2}, [](const Rank& rank) {
    const RegistryHandle registry = with_example("fused_rmsnorm");
    const Comm comm{rank, {.registry = registry.get()}};
    const Buffer buffer{home_memory(rank.world), 64 * sizeof(float)};
    const auto call = [&](tutti_param_t param) {
      const tutti_options_t options{.struct_size = sizeof options, .params = &param, .param_count = 1};
      return tutti_call(comm, kFused, buffer.data(), buffer.data(), 64, TUTTI_F32, TUTTI_SUM, 0, &options, nullptr);
    };
    expect_error(call({"hidden", "24"}), TUTTI_ERROR_UNSUPPORTED, {"hidden", "divides the count"});
    expect_error(call({"hidden", "wide"}), TUTTI_ERROR_UNSUPPORTED, {"hidden", "whole number"});
    expect_error(call({"hidden", "32"}), TUTTI_ERROR_INVALID_ARGUMENT, {"two operands"});
    expect_ok(tutti_barrier(comm, nullptr, nullptr));
  });
}

}  // namespace
}  // namespace tutti::test
