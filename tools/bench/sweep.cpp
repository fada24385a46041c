#include "bench/sweep.hpp"

#include <algorithm>
#include <numeric>

#include "common/api.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

bool means_all(const Words& words) { return words.size() == 1 && canonical_name(words.front()) == "all"; }

std::vector<std::uint64_t> list_sizes(const SweepOptions& options) {
  std::vector<std::uint64_t> sizes;
  for (const std::string& size : options.sizes) sizes.push_back(parse_size(size));
  if (!sizes.empty()) return sizes;
  const std::uint64_t first = parse_size(options.min_size);
  const std::uint64_t last = parse_size(options.max_size);
  if (first > last) throw Problem{"--min {} is more than --max {}", options.min_size, options.max_size};
  for (std::uint64_t size = first; size < last;) {
    sizes.push_back(size);
    size = size > last / options.factor ? last : std::max<std::uint64_t>(1, size * options.factor);
  }
  sizes.push_back(last);
  return sizes;
}

std::vector<const Collective*> list_collectives(const SweepOptions& options) {
  std::vector<const Collective*> list;
  if (means_all(options.collectives)) {
    for (const Collective& collective : all_collectives()) list.push_back(&collective);
    return list;
  }
  for (const std::string& name : options.collectives) list.push_back(&parse_collective(name));
  const bool takes_matrix = std::any_of(list.begin(), list.end(), [](auto* each) { return each->moves_matrix(); });
  if (!options.matrices.empty() && !takes_matrix) list.push_back(&parse_collective("all_to_all_v"));
  if (list.empty()) list.push_back(&parse_collective("all_reduce"));
  return list;
}

}  // namespace

std::uint64_t Case::bytes() const {
  if (matrix == nullptr) return count * collective->blocks(ranks) * tutti_dtype_size(dtype);
  std::uint64_t largest = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      sent += matrix->matrix.at(rank, peer);
      received += matrix->matrix.at(peer, rank);
    }
    largest = std::max({largest, sent, received});
  }
  return largest;
}

std::uint64_t Case::traffic() const {
  if (matrix != nullptr) {
    return 2 * std::accumulate(matrix->matrix.cells.begin(), matrix->matrix.cells.end(), std::uint64_t{0});
  }
  const Kind kind = collective->kind;
  const std::uint64_t all = ranks;
  const std::uint64_t readers = kind == Kind::kBroadcast || kind == Kind::kScatter ? 1 : all;
  const std::uint64_t writers = kind == Kind::kReduce || kind == Kind::kGather ? 1 : all;
  const std::uint64_t blocks =
      readers * (collective->input_per_rank ? all : 1) + writers * (collective->output_per_rank ? all : 1);
  return blocks * count * tutti_dtype_size(dtype);
}

std::string Case::describe() const {
  return fmt::format("{} of {} {} on {} ranks ({}, {}{})", custom != nullptr ? custom : collective->name,
                     matrix != nullptr ? matrix->name : format_size(bytes()), tutti_dtype_name(dtype), ranks,
                     windows ? "windows" : "plain", graph ? "graph" : "eager", in_place ? ", in place" : "");
}

Sweep::Sweep(const SweepOptions& options)
    : options_{options},
      collectives_{list_collectives(options)},
      sizes_{list_sizes(options)},
      op_{parse_op(options.op)} {
  if (means_all(options.dtypes)) {
    dtypes_ = all_dtypes();
    if (op_ >= TUTTI_AND) std::erase_if(dtypes_, is_float);
  } else {
    for (const std::string& name : options.dtypes) dtypes_.push_back(parse_dtype(name));
  }
  for (const std::string& path : options.matrices) {
    matrices_.push_back({path.substr(path.rfind('/') + 1), read_matrix(path)});
  }
}

int Sweep::default_ranks() const { return matrices_.empty() ? 2 : matrices_.front().matrix.ranks; }

std::vector<Case> Sweep::cases(int ranks) const {
  if (options_.root < 0 || options_.root >= ranks) throw Problem{"--root must be from 0 to {}", ranks - 1};
  for (const auto& [name, matrix] : matrices_) {
    if (matrix.ranks == ranks) continue;
    throw Problem{"{} is for {} ranks, but the job has {}; run it with -n {}", name, matrix.ranks, ranks, matrix.ranks};
  }
  std::vector<Case> cases;
  for (const Collective* collective : collectives_) {
    for (const std::string& mode : options_.modes) {
      for (const std::string& buffers : options_.buffers) {
        add_series(cases, {.collective = collective,
                           .ranks = ranks,
                           .op = collective->folds ? op_ : TUTTI_NO_OP,
                           .root = collective->rooted ? options_.root : 0,
                           .in_place = options_.in_place && collective->works_in_place(),
                           .windows = buffers == "windows",
                           .graph = mode == "graph"});
      }
    }
  }
  return cases;
}

void Sweep::add_series(std::vector<Case>& cases, Case base) const {
  if (base.collective->kind == Kind::kBarrier) {
    base.op = TUTTI_SUM;
    cases.push_back(base);
    return;
  }
  if (base.collective->moves_matrix() && !matrices_.empty()) {
    base.dtype = TUTTI_U8;
    for (const NamedMatrix& matrix : matrices_) {
      base.matrix = &matrix;
      cases.push_back(base);
    }
    return;
  }
  for (const tutti_dtype_t dtype : dtypes_) {
    base.dtype = dtype;
    for (const std::uint64_t& size : sizes_) {
      const std::uint64_t count = base.collective->count_for(size, base.ranks, dtype);
      if (count == base.count && &size != sizes_.data()) continue;  // Small sizes may all round up to one element.
      base.count = count;
      cases.push_back(base);
    }
  }
}

}  // namespace tutti::tools
