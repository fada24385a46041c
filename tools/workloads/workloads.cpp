#include "workloads/workloads.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "bench/nccl_api.hpp"
#include "workloads/array.hpp"
#include "workloads/kernels.hpp"

namespace tutti::tools {
namespace {

tutti_options_t on_stream(const Stage& stage) {
  return {.struct_size = sizeof(tutti_options_t), .stream = stage.home.stream()};
}

void nccl_all_reduce(const Stage& stage, const void* send, void* recv, std::size_t count, tutti_dtype_t dtype,
                     tutti_op_t op) {
  check_nccl(nccl.all_reduce(send, recv, count, kNcclTypes.at(dtype), kNcclOps.at(op), stage.nccl, stage.home.stream()),
             "start an all-reduce");
}

template <typename Calls>
Enqueue in_tutti_group(const Stage& stage, Calls calls) {
  return [=] {
    tutti_options_t options = on_stream(stage);
    require(tutti_group_create(&options.group));
    calls(options);
    require(tutti_group_submit(options.group, nullptr));
  };
}

template <typename Calls>
Enqueue in_nccl_group(Calls calls) {
  return [=] {
    check_nccl(nccl.group_start(), "start a group");
    calls();
    check_nccl(nccl.group_end(), "end a group");
  };
}

/// Rows of kHidden elements, to be summed over the ranks and normalised.
struct Layer {
  Layer(const Stage& on, std::uint32_t row_count) : stage{on}, rows{row_count} {}

  void reset() const {
    residual.fill([](std::size_t /*i*/) { return 1; });
    weight.fill([](std::size_t i) { return 1 + (i % 2); });
    sums.spoil();
    result.spoil();
  }
  void normalise(bool early) const {
    require_launch(
        launch_norm({sums.data(), residual.data(), weight.data(), result.data(), rows}, stage.home.stream(), early));
  }
  void sum_by_nccl() const { nccl_all_reduce(stage, parts.data(), sums.data(), count, TUTTI_BF16, TUTTI_SUM); }

  /// After one run on parts of input_at().
  [[nodiscard]] bool is_right() const {
    const auto added = [&](std::size_t i) { return sum_at(i, stage.team) + 1; };
    std::vector<double> squares(rows);
    for (std::size_t i = 0; i < count; ++i) squares[i / kHidden] += added(i) * added(i);
    const auto normalised = [&](std::size_t i) {
      return added(i) * static_cast<double>(1 + (i % 2)) / std::sqrt(squares[i / kHidden] / kHidden);
    };
    return residual.holds(added) && result.holds(normalised, 0x1p-8);
  }

  Stage stage;
  std::uint32_t rows;
  std::size_t count = std::size_t{rows} * kHidden;
  Halves parts{stage.home, count};
  Halves sums{stage.home, count};
  Halves residual{stage.home, count};
  Halves result{stage.home, count};
  Halves weight{stage.home, kHidden};
};

}  // namespace

/// One token: each rank multiplies by its share of a square matrix's columns.
Workload make_decoding(const Stage& stage) {
  const Layer layer{stage, 1};
  const std::uint32_t columns = std::max(kHidden / stage.team.size() / 8, 1U) * 8;
  const Halves matrix{stage.home, std::size_t{kHidden} * columns};
  const Halves vector{stage.home, columns};
  matrix.fill(
      [&](std::size_t i) { return i % columns == i / columns % 8 ? input_at(i / columns, stage.team.rank()) : 0; });
  vector.fill([](std::size_t /*i*/) { return 1; });
  const auto around = [=](const Enqueue& sum) -> Enqueue {
    return [=] {
      require_launch(launch_product({matrix.data(), vector.data(), layer.parts.data(), columns}, stage.home.stream()));
      sum();
      layer.normalise(false);
    };
  };
  return {.name = "decoding",
          .bytes = layer.parts.bytes(),
          .tutti = around([=] {
            const tutti_options_t options = on_stream(stage);
            require(tutti_all_reduce(stage.tutti, layer.parts.data(), layer.sums.data(), kHidden, TUTTI_BF16, TUTTI_SUM,
                                     &options, nullptr));
          }),
          .peers = {around([=] { layer.sum_by_nccl(); })},
          .baseline = around([] {}),
          .check = [=](const Enqueue& run) {
            layer.reset();
            layer.parts.spoil();
            run();
            return layer.is_right();
          }};
}

/// As a framework averages a model's small tensors: in place, and each on a 512-byte boundary.
Workload make_averages(const Stage& stage) {
  constexpr std::size_t kTensors = 200;
  constexpr std::size_t kShortest = 100;
  constexpr std::size_t kStride = 384;
  const Floats values{stage.home, kTensors * kStride};
  return {.name = "averages",
          .bytes = sizeof(float) * kTensors * ((2 * kShortest) + kTensors - 1) / 2,
          .tutti = in_tutti_group(stage,
                                  [=](const tutti_options_t& options) {
                                    for (std::size_t i = 0; i < kTensors; ++i) {
                                      float* tensor = values.data() + (i * kStride);
                                      require(tutti_all_reduce(stage.tutti, tensor, tensor, kShortest + i, TUTTI_F32,
                                                               TUTTI_AVG, &options, nullptr));
                                    }
                                  }),
          .peers = {in_nccl_group([=] {
            for (std::size_t i = 0; i < kTensors; ++i) {
              float* tensor = values.data() + (i * kStride);
              nccl_all_reduce(stage, tensor, tensor, kShortest + i, TUTTI_F32, TUTTI_AVG);
            }
          })},
          .check = [=](const Enqueue& run) {
            const auto own = [&](std::size_t i) { return input_at(i, stage.team.rank()); };
            values.fill(own);
            run();
            return values.holds(
                [&](std::size_t i) {
                  const bool inside = i % kStride < kShortest + (i / kStride);
                  return inside ? static_cast<double>(sum_at(i, stage.team)) / stage.team.size() : own(i);
                },
                1e-6);
          }};
}

/// An all-to-all of 1 KiB, as grouped sends and receives.
Workload make_exchange(const Stage& stage) {
  const int ranks = stage.team.size();
  const std::size_t count = std::max(256 / ranks, 1);
  const Floats send{stage.home, count * ranks};
  const Floats recv{stage.home, count * ranks};
  return {
      .name = "exchange",
      .bytes = send.bytes(),
      .tutti = in_tutti_group(
          stage,
          [=](const tutti_options_t& options) {
            for (int peer = 0; peer < ranks; ++peer) {
              require(tutti_send(stage.tutti, send.data() + (peer * count), count, TUTTI_F32, peer, &options, nullptr));
              require(tutti_recv(stage.tutti, recv.data() + (peer * count), count, TUTTI_F32, peer, &options, nullptr));
            }
          }),
      .peers = {in_nccl_group([=] {
        const int type = kNcclTypes[TUTTI_F32];
        void* stream = stage.home.stream();
        for (int peer = 0; peer < ranks; ++peer) {
          check_nccl(nccl.send(send.data() + (peer * count), count, type, peer, stage.nccl, stream), "send");
          check_nccl(nccl.recv(recv.data() + (peer * count), count, type, peer, stage.nccl, stream), "receive");
        }
      })},
      .check = [=](const Enqueue& run) {
        const std::size_t rank = stage.team.rank();
        send.fill([&](std::size_t i) { return (rank * count * ranks) + i; });
        recv.spoil();
        run();
        return recv.holds([&](std::size_t i) { return (i / count * count * ranks) + (rank * count) + (i % count); });
      }};
}

Workload make_fused_norm(const Stage& stage, std::uint32_t rows) {
  const Layer layer{stage, rows};
  const auto apart = [=](bool early) -> Enqueue {
    return [=] {
      layer.sum_by_nccl();
      layer.normalise(early);
    };
  };
  return {.name = "fused_norm",
          .bytes = layer.parts.bytes(),
          .tutti =
              [=, hidden = std::to_string(kHidden)] {
                const tutti_param_t param{"hidden", hidden.c_str()};
                const std::array<tutti_buffer_t, 2> operands{
                    {{layer.residual.data(), layer.residual.bytes()}, {layer.weight.data(), layer.weight.bytes()}}};
                tutti_options_t options = on_stream(stage);
                options.params = &param;
                options.param_count = 1;
                options.operands = operands.data();
                options.operand_count = operands.size();
                require(tutti_call(stage.tutti, "all_reduce_rmsnorm", layer.parts.data(), layer.result.data(),
                                   layer.count, TUTTI_BF16, TUTTI_SUM, 0, &options, nullptr));
              },
          .peers = {apart(false), apart(true)},
          .check =
              [=](const Enqueue& run) {
                layer.reset();
                layer.parts.fill([&](std::size_t i) { return input_at(i, stage.team.rank()); });
                run();
                return layer.is_right();
              }};
}

}  // namespace tutti::tools
