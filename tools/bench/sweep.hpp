#pragma once

#include <memory>
#include <string>
#include <vector>

#include "commands.hpp"
#include "common/collective.hpp"
#include "matrix/matrix.hpp"

namespace tutti::tools {

struct NamedMatrix {
  std::string name;
  Matrix matrix;
};

/// One call to measure; the same on every rank.
struct Case {
  const Collective* collective = nullptr;
  int ranks = 0;
  std::uint64_t count = 0;              ///< Elements in a block.
  const NamedMatrix* matrix = nullptr;  ///< In place of `count`.
  tutti_dtype_t dtype = TUTTI_F32;
  tutti_op_t op = TUTTI_NO_OP;
  int root = 0;
  bool in_place = false;
  bool windows = false;
  bool graph = false;
  const char* custom = nullptr;  ///< A module's own collective, whose pattern is `collective`.

  /// The largest buffer of any rank.
  [[nodiscard]] std::uint64_t bytes() const;
  /// What all ranks together must read and write at the least.
  [[nodiscard]] std::uint64_t traffic() const;
  [[nodiscard]] std::string describe() const;
};

/// The options' lists, checked and with their files read.
class Sweep {
 public:
  explicit Sweep(const SweepOptions& options);

  /// The first matrix's ranks, or 2.
  [[nodiscard]] int default_ranks() const;
  /// Every combination. The cases point into this object.
  [[nodiscard]] std::vector<Case> cases(int ranks) const;

 private:
  void add_series(std::vector<Case>& cases, Case base) const;

  SweepOptions options_;
  std::vector<const Collective*> collectives_;
  std::vector<std::uint64_t> sizes_;
  std::vector<tutti_dtype_t> dtypes_;
  tutti_op_t op_;
  std::vector<NamedMatrix> matrices_;
};

}  // namespace tutti::tools
