#include "matrix/matrix.hpp"

#include <doctest/doctest.h>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

using Cells = std::vector<std::uint64_t>;

std::string refusal_of(std::string_view text) {
  try {
    static_cast<void>(parse_matrix(text));
  } catch (const Problem& problem) {
    return problem.what();
  }
  return "accepted";
}

TEST_CASE("a matrix reads the same however people save it") {
  const Cells expected{0, 4096, 12, 1048576, 0, 7, 300, 5, 0};
  for (const char* text : {
           "0,4096,12\n1048576,0,7\n300,5,0\n",
           "0;4096;12\r\n1048576;0;7\r\n300;5;0",
           "0\t4096\t12\r1048576\t0\t7\r300\t5\t0\r",
           "      0 4096 12\n1048576    0  7\n    300    5  0\n",
           "\357\273\2770, 4096, 12\n\n1048576, 0, 7\n,,\n300, 5, 0,\n\n",
           "Bytes sent; step 1, layer 2\n\nto 0,to 1,to 2\n0,4096,12\n1048576,0,7\n300,5,0\nSource: our run\n",
           "sep=;\n# A comment\n\"0\";\"4096\";\"12\"\n1048576;0;7\n300;5;0\n",
           ",0,1,2\n0,0,4096,12\n1,1048576,0,7\n2,300,5,0\n",
           "rank,1,2,3\n1,0,4096,12\n2,1048576,0,7\n3,300,5,0\n",
           "0,1,2\n0,4096,12\n1048576,0,7\n300,5,0\n",
           "0,0,4096,12\n1,1048576,0,7\n2,300,5,0\n",
           "   0 1 2\n0 0 4096 12\n1 1048576 0 7\n2 300 5 0\n",
           ",a,b,c\na,0,4096,12\nb,1048576,0,7\nc,300,5,0\n",
           "0.0,4096.0,12.0\n1048576.0,0.0,7.0\n300.0,5.0,0.0\n",
           "0.000,4096.000,12.000\n1048576.000,0.000,7.000\n300.000,5.000,0.000\n",
           "0.000e+00 4.096e+03 1.200e+01\n1.048576E6 0 7\n3e2 +5 0\n",
           "0,0;4096,0;12,0\n1048576,0;0,0;7,0\n300,0;5,0;0,0\n",
           "0,\"4,096\",12\n\"1,048,576\",0,7\n300,5,0\n",
           "0;4.096;12\n1.048.576;0;7\n300;5;0\n",
       }) {
    const std::string shown = text;
    CAPTURE(shown);
    CHECK(parse_matrix(text).cells == expected);
  }
}

TEST_CASE("a spreadsheet's UTF-16 text is read") {
  std::string wide = "\xFF\xFE";
  for (const char letter : std::string_view{"1\t20\r\n3\t4\r\n"}) wide += {letter, '\0'};
  CHECK(parse_matrix(wide).cells == Cells{1, 20, 3, 4});
}

TEST_CASE("sizes that happen to count up are not taken for labels") {
  CHECK(parse_matrix("0,1\n1,0\n").cells == Cells{0, 1, 1, 0});
  CHECK(parse_matrix("0,1,2\n1,5,6\n2,7,8\n").ranks == 3);
  CHECK(parse_matrix("0\n").cells == Cells{0});
}

TEST_CASE("a matrix that is wrong or ambiguous is refused with the line and the cause") {
  const auto refused = [](std::string_view text, std::string_view line, std::string_view cause) {
    const std::string message = refusal_of(text);
    CAPTURE(message);
    CHECK(message.find(line) != std::string::npos);
    CHECK(message.find(cause) != std::string::npos);
  };
  refused("1;2\n4.000;3\n", "line 2", "ambiguous");
  refused("1,2,3\n\n4,5\n6,7,8\n", "line 3", "2 cells");
  refused("1,2,3\n4,,6\n7,8,9\n", "line 2, column 2", "empty");
  refused("1,x,3\n4,5,6\n7,8,9\n", "line 1, column 2", "not a number");
  refused("1,2\n-3,4\n", "line 2", "negative");
  refused("1,2.5\n3,4\n", "line 1", "whole");
  refused("1,2\n3,1e30\n", "line 2", "limit");
  refused("5,2\n3,4\n8,6\n", "line 3", "3 rows of 2");
  refused("0,0,1,2\n0,5,5,5\n1,5,5,5\n2,5,5,5\n", "line 1", "labels");
  refused("1,2,3\n4,5,9\n5,7,12\n", "line 3", "totals");
  refused("1,2\n#DIV/0!,4\n", "line 2, column 1", "not a number");
  refused("only words\n", "no line", "sizes");
  refused(std::string(100000, ',') + "1\n", "line 1", "limit");
}

TEST_CASE("sizes are read with any usual unit") {
  CHECK(parse_size("0") == 0);
  CHECK(parse_size(" 64k ") == 65536);
  CHECK(parse_size("1.5 MiB") == 1572864);
  CHECK(parse_size("2GB") == 2147483648);
  CHECK(parse_size("8B") == 8);
  for (const char* text : {"", "K", "-1", "1.5", "12Q", "nan", "inf", "1e30"}) {
    CHECK_THROWS_AS(static_cast<void>(parse_size(text)), Problem);
  }
}

}  // namespace
}  // namespace tutti::tools
