#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <string>
#include <vector>

namespace tutti::test {

enum class Collective : std::uint8_t {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kReduceScatterV,
  kAllGather,
  kAllGatherV,
  kBroadcast,
  kGather,
  kScatter,
  kAllToAll,
  kAllToAllV,
  kBarrier
};
inline constexpr int kCollectiveCount = 12;

[[nodiscard]] const char* name_of(Collective collective);
[[nodiscard]] inline bool folds(Collective collective) { return collective <= Collective::kReduceScatterV; }
[[nodiscard]] bool has_root(Collective collective);

/// Row i, column j: the elements that rank i sends to rank j.
using Matrix = std::vector<std::vector<std::size_t>>;

enum class Mode : std::uint8_t { kBlocking, kRequest, kStream };

/// One collective, as all ranks see it. The data, uneven counts and misalignments follow from `seed`.
struct Call {
  Collective collective = Collective::kAllReduce;
  std::size_t count = 0;  ///< Of a block; of the largest, where they differ.
  tutti_dtype_t dtype = TUTTI_F32;
  tutti_op_t op = TUTTI_SUM;
  int root = 0;
  std::string algorithm;
  std::uint32_t flags = 0;
  std::uint32_t max_blocks = 0;
  bool in_place = false;
  bool prescale = false;
  bool misaligned = false;  ///< Buffers start some elements off, differently on each rank.
  Mode mode = Mode::kBlocking;
  std::uint64_t seed = 0;
  const Matrix* matrix = nullptr;  ///< For an all-to-all-v, in place of random counts.
};

[[nodiscard]] std::string describe(const Call& call);
/// Any valid call whose blocks hold up to `most_bytes`.
[[nodiscard]] Call random_call(std::uint64_t seed, int ranks, std::size_t most_bytes, bool streams);

}  // namespace tutti::test
