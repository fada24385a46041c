#include <cstdlib>

#include "common/problem.hpp"
#include "matrix/matrix.hpp"

// Any input is refused with a Problem, or gives a square matrix that reads back the same when written plainly.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tutti::tools;
  Matrix matrix;
  try {
    matrix = parse_matrix({reinterpret_cast<const char*>(data), size});
  } catch (const Problem&) {
    return 0;
  }
  const auto ranks = static_cast<std::size_t>(matrix.ranks);
  if (ranks == 0 || matrix.cells.size() != ranks * ranks) std::abort();
  std::string plain;
  for (std::size_t i = 0; i < matrix.cells.size(); ++i) {
    if (matrix.cells[i] > Matrix::kMaxCell) std::abort();
    plain += std::to_string(matrix.cells[i]) + (i % ranks + 1 == ranks ? ".0\n" : ".0,");
  }
  if (parse_matrix(plain).cells != matrix.cells) std::abort();
  return 0;
}
