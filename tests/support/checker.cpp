#include "tests/support/checker.hpp"

#include <algorithm>

namespace tutti::test {

Checker::Checker(const Rank& rank, const Comm& comm, std::size_t bytes, Memory send, Memory recv)
    : comm_{comm}, info_{comm.info()}, send_{send, bytes}, recv_{recv, bytes} {
  if (rank.world.gpu) stream_.emplace();
  const bool windows = send == Memory::kHostWindow || send == Memory::kDeviceWindow;
  if (windows) {
    expect_ok(tutti_window_register(comm, send_.data(), send_.capacity(), &send_window_));
    expect_ok(tutti_window_register(comm, recv_.data(), recv_.capacity(), &recv_window_));
  }
  expect_ok(tutti_model_of_comm(comm, &model_));
  const int slowest_link = tutti_model_topology(model_)->outer_class;
  const bool one_home = slowest_link == TUTTI_LINK_SHARED_MEMORY || slowest_link == TUTTI_LINK_SAME_GPU;
  zero_copy_ = one_home && (windows || !rank.world.processes);
}

Checker::~Checker() {
  tutti_model_destroy(model_);
  tutti_window_deregister(send_window_);
  tutti_window_deregister(recv_window_);
}

tutti_options_t Checker::options(Mode mode) const {
  tutti_options_t options = default_options();
  options.send_window = send_window_;
  options.recv_window = recv_window_;
  if (mode == Mode::kStream && stream_) options.stream = stream_->get();
  return options;
}

tutti_status_t Checker::run(const Trial& trial, Mode mode) const {
  if (mode == Mode::kBlocking) return trial.start(comm_, options(), nullptr);
  if (mode == Mode::kStream && stream_) {
    const tutti_status_t status = trial.start(comm_, options(mode), nullptr);
    stream_->synchronize();  // Not a flush: the stream alone must be enough.
    if (status != TUTTI_OK) return status;
    return tutti_comm_status(comm_, nullptr, 0) == TUTTI_OK ? TUTTI_OK : tutti_comm_flush(comm_);
  }
  tutti_request_t* request = nullptr;
  const tutti_status_t status = trial.start(comm_, options(), &request);
  return status == TUTTI_OK ? tutti_request_wait(request) : status;
}

void Checker::check(const Call& call, Where where) {
  const Trial trial = prepare(call);
  expect_ok(run(trial, call.mode), where);
  trial.verify(where);
  if (call.algorithm.empty() || (call.flags & TUTTI_PREFER) != 0) return;
  tutti_call_info_t last{.struct_size = sizeof last};
  expect_ok(tutti_comm_last_call(comm_, &last), where);
  expect_words(last.algorithm, {call.algorithm}, where);
}

void Checker::map_without_launch(const Call& call) {
  const Trial trial = prepare(call);
  const Graph unused{stream(), false, [&] { expect_ok(trial.start(comm_, options(Mode::kStream), nullptr)); }};
}

void Checker::check_every_variant(Call call, Where where) {
  for (const std::string& variant : variants(call)) {
    call.algorithm = variant;
    ++call.seed;  // What an earlier variant left in a link must not pass as a result.
    check(call, where);
  }
}

std::vector<std::string> Checker::variants(const Call& call) const {
  const bool barrier = call.collective == Collective::kBarrier;
  tutti_call_facts_t facts{
      .struct_size = sizeof facts,
      .collective = name_of(call.collective),
      .count = barrier || call.collective == Collective::kAllToAllV ? 0 : call.count,
      .dtype = call.dtype,
      .op = folds(call.collective) ? call.op : tutti_op_t{TUTTI_NO_OP},
      .root = call.root,
      .max_blocks = call.max_blocks,
  };
  if (zero_copy_) facts.flags |= TUTTI_FACT_ZERO_COPY;
  if (call.prescale) facts.flags |= TUTTI_FACT_PRESCALE;
  if ((call.flags & TUTTI_REPRODUCIBLE) != 0) facts.flags |= TUTTI_FACT_REPRODUCIBLE;
  std::vector<tutti_candidate_t> candidates(64, {.struct_size = sizeof(tutti_candidate_t)});
  std::uint32_t count = 0;
  expect_ok(tutti_model_candidates(model_, &facts, nullptr, candidates.data(), candidates.size(), &count));
  std::vector<std::string> names;
  for (std::uint32_t i = 0; i < count; ++i) {
    if (candidates.at(i).declined == nullptr) names.emplace_back(candidates[i].algorithm);
  }
  expect(!names.empty(), "a variant for " + describe(call));
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace tutti::test
