// Times the fused collective against an all-reduce followed by a norm kernel, and checks that they give the same bits.
// Usage: fused_rmsnorm_timing PATH/fused_rmsnorm.so. The ranks are threads on GPU 0.
#include <cuda_runtime.h>
#include <tutti/module.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "row.cuh"

namespace {

using Type = tutti::kit::Bfloat16;
using Stored = Type::Stored;
constexpr rmsnorm::Arguments kRow{.hidden = 4096, .epsilon = 1e-6F};
constexpr tutti_param_t kHidden{"hidden", "4096"};

void require(bool holds, const char* failure) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", failure);
  std::_Exit(EXIT_FAILURE);
}
void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
void check(tutti_status_t status) { require(status == TUTTI_OK, tutti_last_error()); }

/// The module's own row code, with a block for each row.
__global__ void add_and_normalise(Stored* values, Stored* residual, const Stored* weight) {
  __builtin_assume(threadIdx.x < rmsnorm::kTeam);  // Else it reserves all 16 barriers, and few blocks fit.
  const std::size_t first = std::size_t{blockIdx.x} * kRow.hidden;
  rmsnorm::normalise_row<Type, true>(values + first, residual + first, weight, values + first,
                                     {kRow.hidden, kRow.epsilon});
}

class Rows {
 public:
  Rows(std::size_t rows, unsigned seed) : count_{rows * kRow.hidden} {
    std::minstd_rand random{seed};
    std::vector<Stored> values(count_);
    for (Stored& value : values) value = Type::narrow(std::uniform_real_distribution<float>{-1, 1}(random));
    check(cudaMalloc(&data_, bytes()));
    check(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice));
    check(cudaStreamSynchronize(nullptr));
  }
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows() { cudaFree(data_); }

  [[nodiscard]] Stored* data() const { return data_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(Stored); }
  [[nodiscard]] std::vector<Stored> read() const {
    std::vector<Stored> values(count_);
    check(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  std::size_t count_;
  Stored* data_ = nullptr;
};

struct Rank {
  unsigned index;
  tutti_comm_t* comm;
  cudaStream_t stream;
  std::barrier<>& all;
};

/// Microseconds a call, with the launches: the median of five bursts.
template <typename Call>
double time_calls(const Rank& rank, Call call) {
  constexpr int kCalls = 20;
  std::array<double, 5> times{};
  for (double& time : times) {
    rank.all.arrive_and_wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    check(cudaStreamSynchronize(rank.stream));
    rank.all.arrive_and_wait();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void compare(const Rank& rank, int ranks, unsigned tokens, const char* fused_name, const char* plain_name) {
  const Rows send{tokens, rank.index + 3}, weight{1, 1};
  const Rows fused_residual{tokens, 2}, plain_residual{tokens, 2}, fused_out{tokens, 1}, plain_out{tokens, 2};
  const std::array<tutti_buffer_t, 2> operands{
      {{fused_residual.data(), send.bytes()}, {weight.data(), weight.bytes()}}};
  const double fused = time_calls(rank, [&] {
    const tutti_options_t options{.struct_size = sizeof(tutti_options_t),
                                  .stream = rank.stream,
                                  .algorithm = fused_name,
                                  .params = &kHidden,
                                  .operands = operands.data(),
                                  .param_count = 1,
                                  .operand_count = 2};
    check(tutti_call(rank.comm, "all_reduce_rmsnorm", send.data(), fused_out.data(), send.count(), TUTTI_BF16,
                     TUTTI_SUM, 0, &options, nullptr));
  });
  const double plain = time_calls(rank, [&] {
    const tutti_options_t options{
        .struct_size = sizeof(tutti_options_t), .stream = rank.stream, .algorithm = plain_name};
    check(tutti_all_reduce(rank.comm, send.data(), plain_out.data(), send.count(), TUTTI_BF16, TUTTI_SUM, &options,
                           nullptr));
    add_and_normalise<<<tokens, rmsnorm::kTeam, 0, rank.stream>>>(plain_out.data(), plain_residual.data(),
                                                                  weight.data());
  });
  check(tutti_comm_flush(rank.comm));
  require(fused_out.read() == plain_out.read() && fused_residual.read() == plain_residual.read(), "the results differ");
  if (rank.index == 0)
    std::printf("%5d %6u  %-23s %9.1f  %-16s %9.1f\n", ranks, tokens, fused_name, fused, plain_name, plain);
}

void run_job(int ranks, tutti_registry_t* registry) {
  tutti_id_t id;
  check(tutti_id_create(&id));
  std::barrier all{ranks};
  const auto run_rank = [&](int index) {
    const tutti_comm_config_t config{.struct_size = sizeof(tutti_comm_config_t),
                                     .home = TUTTI_HOME_DEVICE,
                                     .timeout_ms = 20000,
                                     .registry = registry};
    Rank rank{static_cast<unsigned>(index), nullptr, nullptr, all};
    check(cudaStreamCreateWithFlags(&rank.stream, cudaStreamNonBlocking));
    check(tutti_comm_create(&id, index, ranks, &config, &rank.comm));
    for (const unsigned tokens : {16U, 512U, 4096U}) {
      compare(rank, ranks, tokens, "fused_rmsnorm/staged", "direct/two_shot");
      compare(rank, ranks, tokens, "fused_rmsnorm/zero_copy", "direct/zero_copy");
    }
    check(tutti_comm_destroy(rank.comm));
    check(cudaStreamDestroy(rank.stream));
  };
  std::vector<std::jthread> threads(ranks);
  for (int index = 0; index < ranks; ++index) threads[index] = std::jthread{run_rank, index};
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "give the path of fused_rmsnorm.so");
  check(cudaSetDevice(0));
  tutti_registry_t* registry = nullptr;
  check(tutti_registry_create(0, &registry));
  check(tutti_registry_add_path(registry, argv[1]));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::printf("bf16 rows of 4,096; microseconds a call\n%5s %6s  %-23s %9s  %-16s %9s\n", "ranks", "rows", "fused",
              "time", "then a norm", "time");
  for (const int ranks : {2, 8}) run_job(ranks, registry);
  check(tutti_registry_destroy(registry));
}
