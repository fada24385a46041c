#include "tests/support/trial.hpp"

#include <fmt/core.h>

#include <utility>

namespace tutti::test {

using enum Collective;

Trial::Trial(const Call& call, int rank, int size, Buffer& send, Buffer& recv)
    : call_{call}, rank_{rank}, size_{size}, send_{&send}, recv_{&recv} {
  set_activity(describe(call));
  if (call.collective == kBarrier) call_.count = 0;
  lay_out();
  refill(call.seed);
}

bool Trial::sends() const {
  return rank_ == call_.root || (call_.collective != kBroadcast && call_.collective != kScatter);
}

bool Trial::receives() const {
  return rank_ == call_.root || (call_.collective != kReduce && call_.collective != kGather);
}

std::size_t Trial::cell(int from, int to) const {
  if (call_.matrix != nullptr) return (*call_.matrix)[from][to];
  const auto uneven = [&](int key) {
    Random random{call_.seed * 4096 + key};
    return random.one_in(4) ? 0 : random.below(call_.count + 1);
  };
  const auto own_block = [&](int owner) {
    return std::cmp_equal(owner, call_.seed % size_) ? call_.count : uneven(owner);
  };
  if (call_.collective == kAllToAllV) return uneven(from * size_ + to);
  if (call_.collective == kAllGatherV) return own_block(from);
  return call_.collective == kReduceScatterV ? own_block(to) : call_.count;
}

Trial::Blocks Trial::blocks(bool per_rank, bool sending) const {
  Random random{(call_.seed * 64 + rank_) * 2 + (sending ? 1 : 0)};
  const bool uneven =
      call_.collective == kAllToAllV || call_.collective == kAllGatherV || call_.collective == kReduceScatterV;
  const int count = per_rank ? size_ : 1;
  Blocks result{std::vector<std::size_t>(count), std::vector<std::size_t>(count), Image::kGuardBytes};
  if (call_.misaligned) result.start += bytes_of(call_.dtype) * ((rank_ + call_.seed + (sending ? 0 : 2)) % 7);
  result.packed = !uneven || !call_.misaligned || random.one_in(3);
  std::size_t end = 0;
  for (int i = 0; i < count; ++i) {
    const int block = result.packed ? i : count - 1 - i;  // Backwards, with gaps.
    const int peer = per_rank ? block : rank_;
    result.counts[block] = sending ? cell(rank_, peer) : cell(peer, rank_);
    result.offsets[block] = end + (result.packed || !per_rank ? 0 : random.below(5U));
    end = result.offsets[block] + result.counts[block];
  }
  return result;
}

void Trial::lay_out() {
  const Collective collective = call_.collective;
  const bool exchange = collective == kAllToAll || collective == kAllToAllV;
  const bool scatters = collective == kReduceScatter || collective == kReduceScatterV || collective == kScatter;
  const bool gathers = collective == kAllGather || collective == kAllGatherV || collective == kGather;
  input_ = blocks(exchange || scatters, true);
  output_ = blocks(exchange || gathers, false);
  if (!call_.in_place) return;
  if (scatters) {
    output_.start = input_.start + input_.offsets[rank_] * bytes_of(call_.dtype);
  } else {
    input_.start = output_.start + (gathers ? output_.offsets[rank_] * bytes_of(call_.dtype) : 0);
  }
}

Image::Run Trial::run_of(const Blocks& blocks, std::size_t block, Pattern pattern, int pattern_shift) const {
  constexpr std::size_t kPatternStep = 37;  // Each block starts elsewhere in the pattern, so a swap shows.
  const std::size_t width = bytes_of(call_.dtype);
  return {blocks.start + blocks.offsets[block] * width, blocks.counts[block] * width, std::move(pattern),
          pattern_shift * kPatternStep * width};
}

void Trial::refill(std::uint64_t data_seed) {
  Call data = call_;
  data.seed = data_seed;
  const Inputs inputs{data, size_};
  factor_ = inputs.factor(rank_);
  send_image_ = recv_image_ = {};
  send_image_.cover(0);
  recv_image_.cover(0);

  const Pattern own = inputs.of_rank(rank_);
  for (std::size_t block = 0; sends() && block < input_.counts.size(); ++block) {
    (call_.in_place ? recv_image_ : send_image_).paint(run_of(input_, block, own, static_cast<int>(block)));
  }
  Image before = recv_image_;
  for (std::size_t block = 0; receives() && block < output_.counts.size(); ++block) {
    const int source = output_.counts.size() > 1 ? static_cast<int>(block) : call_.root;
    const Pattern pattern = folds(call_.collective) ? inputs.reduced() : inputs.of_rank(source);
    recv_image_.paint(run_of(output_, block, pattern, input_.counts.size() > 1 ? rank_ : 0));
  }
  before.cover(recv_image_.bytes() - Image::kGuardBytes);
  if (!call_.in_place) send_->write(send_image_);
  recv_->write(before);
}

tutti_status_t Trial::start(tutti_comm_t* comm, tutti_options_t options, tutti_request_t** request) const {
  options.flags |= call_.flags;
  options.max_blocks = call_.max_blocks;
  if (!call_.algorithm.empty()) options.algorithm = call_.algorithm.c_str();
  if (call_.prescale && options.prescale == nullptr) options.prescale = &factor_;
  // A buffer that the call must ignore is null half of the time.
  const bool null_if_ignored = call_.seed % 2 == 0;
  const void* send = !sends() && null_if_ignored ? nullptr : (call_.in_place ? recv_ : send_)->data() + input_.start;
  void* recv = !receives() && null_if_ignored ? nullptr : recv_->data() + output_.start;
  if (call_.in_place && options.send_window != nullptr) options.send_window = options.recv_window;
  const std::size_t count = call_.count;
  const tutti_dtype_t dtype = call_.dtype;
  switch (call_.collective) {
    case kAllReduce:
      return tutti_all_reduce(comm, send, recv, count, dtype, call_.op, &options, request);
    case kReduce:
      return tutti_reduce(comm, send, recv, count, dtype, call_.op, call_.root, &options, request);
    case kReduceScatter:
      return tutti_reduce_scatter(comm, send, recv, count, dtype, call_.op, &options, request);
    case kReduceScatterV:
      return tutti_reduce_scatter_v(comm, send, input_.counts.data(), input_.offsets_or_null(), recv, dtype, call_.op,
                                    &options, request);
    case kAllGather:
      return tutti_all_gather(comm, send, recv, count, dtype, &options, request);
    case kAllGatherV:
      return tutti_all_gather_v(comm, send, recv, output_.counts.data(), output_.offsets_or_null(), dtype, &options,
                                request);
    case kBroadcast:
      return tutti_broadcast(comm, send, recv, count, dtype, call_.root, &options, request);
    case kGather:
      return tutti_gather(comm, send, recv, count, dtype, call_.root, &options, request);
    case kScatter:
      return tutti_scatter(comm, send, recv, count, dtype, call_.root, &options, request);
    case kAllToAll:
      return tutti_all_to_all(comm, send, recv, count, dtype, &options, request);
    case kAllToAllV:
      return tutti_all_to_all_v(comm, send, input_.counts.data(), input_.offsets_or_null(), recv, output_.counts.data(),
                                output_.offsets_or_null(), dtype, &options, request);
    case kBarrier:
      break;
  }
  return tutti_barrier(comm, &options, request);
}

void Trial::verify(Where where) const {
  if (const auto wrong = recv_->difference(recv_image_)) {
    fail(fmt::format("wrong output at {}; it starts at byte {}", *wrong, output_.start), where);
  }
  const auto changed = call_.in_place ? std::nullopt : send_->difference(send_image_);
  expect(!changed, changed ? "an unchanged input, but see " + *changed : "", where);
}

void Trial::verify_bounds(Where where) const {
  for (std::size_t block = 0; receives() && block < output_.counts.size(); ++block) {
    const Image::Run output = run_of(output_, block, nullptr, 0);
    for (const Image::Run& run : recv_image_.runs()) {
      if (output.bytes == 0 || run.offset != output.offset) continue;
      Bytes right(run.bytes);
      run.render(right.data(), right.size());
      recv_->write(run.offset, right.data(), right.size());
    }
  }
  verify(where);
}

}  // namespace tutti::test
