#include "commands.hpp"
#include "common/problem.hpp"
#include "matrix/matrix.hpp"

namespace tutti::tools {
namespace {

void print_matrix(const Matrix& matrix) {
  for (int row = 0; row < matrix.ranks; ++row) {
    for (int column = 0; column < matrix.ranks; ++column) {
      fmt::print("{}{}", matrix.at(row, column), column + 1 < matrix.ranks ? ',' : '\n');
    }
  }
}

/// Calls `visit(from, to, sent, expected)` for each pair that disagrees, and returns their number.
template <typename Visit>
std::size_t visit_disagreements(const Matrix& send, const Matrix& receive, bool same_layout, const Visit& visit) {
  std::size_t count = 0;
  for (int from = 0; from < send.ranks; ++from) {
    for (int to = 0; to < send.ranks; ++to) {
      const std::uint64_t expected = same_layout ? receive.at(from, to) : receive.at(to, from);
      if (expected == send.at(from, to)) continue;
      visit(from, to, send.at(from, to), expected);
      ++count;
    }
  }
  return count;
}

}  // namespace

int check_command(const CheckOptions& options) {
  const Matrix send = read_matrix(options.send);
  if (options.receive.empty()) {
    print_matrix(send);
    return 0;
  }
  const Matrix receive = read_matrix(options.receive);
  if (send.ranks != receive.ranks) {
    throw Problem{"{} has {} ranks, but {} has {}", options.send, send.ranks, options.receive, receive.ranks};
  }
  const std::size_t count =
      visit_disagreements(send, receive, options.same_layout, [](int from, int to, auto sent, auto expected) {
        fmt::print("rank {} sends {} bytes to rank {}, which expects {}\n", from, sent, to, expected);
      });
  if (count == 0) {
    fmt::print("all {} cells agree\n", send.cells.size());
    return 0;
  }
  fmt::print("{} of {} cells disagree\n", count, send.cells.size());
  const std::size_t other_way = visit_disagreements(send, receive, !options.same_layout, [](auto...) {});
  if (other_way < count) {
    fmt::print("{} would disagree if the rows of {} were {}; if they are, {} --same-layout\n", other_way,
               options.receive, options.same_layout ? "receivers" : "senders", options.same_layout ? "drop" : "add");
  }
  return 1;
}

}  // namespace tutti::tools
