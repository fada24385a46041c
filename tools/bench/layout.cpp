#include "bench/layout.hpp"

#include <numeric>

namespace tutti::tools {
namespace {

std::vector<Segment> expected_segments(const Case& call, int rank) {
  const Collective& collective = *call.collective;
  const bool root_alone = collective.kind == Kind::kReduce || collective.kind == Kind::kGather;
  if (root_alone && rank != call.root) return {};
  const std::size_t own_block = collective.input_per_rank ? rank * call.count : 0;
  if (collective.folds) return {{0, call.count, Segment::kAllRanks, own_block}};
  if (collective.kind == Kind::kSendRecv) return {{0, call.count, (rank + call.ranks - 1) % call.ranks, 0}};
  if (!collective.output_per_rank) return {{0, call.count, call.root, own_block}};

  std::vector<Segment> segments;
  std::size_t offset = 0;
  for (int peer = 0; peer < call.ranks; ++peer) {
    Segment segment{offset, call.count, peer, own_block};
    if (call.matrix != nullptr) {
      const Matrix& matrix = call.matrix->matrix;
      segment.count = matrix.at(peer, rank);
      for (int earlier = 0; earlier < rank; ++earlier) segment.source_offset += matrix.at(peer, earlier);
    }
    offset += segment.count;
    segments.push_back(segment);
  }
  return segments;
}

}  // namespace

Layout::Layout(const Case& call, int rank)
    : send_counts(call.ranks, call.count),
      recv_counts(call.ranks, call.count),
      segments{expected_segments(call, rank)} {
  const Collective& collective = *call.collective;
  for (int peer = 0; call.matrix != nullptr && peer < call.ranks; ++peer) {
    send_counts[peer] = call.matrix->matrix.at(rank, peer);
    recv_counts[peer] = call.matrix->matrix.at(peer, rank);
  }
  const bool root_alone = collective.kind == Kind::kBroadcast || collective.kind == Kind::kScatter;
  if (!root_alone || rank == call.root) {
    input_count = collective.input_per_rank ? std::accumulate(send_counts.begin(), send_counts.end(), std::size_t{0})
                                            : call.count;
  }
  for (const Segment& segment : segments) output_count += segment.count;
  if (call.in_place && collective.input_per_rank != collective.output_per_rank) {
    (collective.input_per_rank ? output_offset : input_offset) = rank * call.count;
  }
}

}  // namespace tutti::tools
