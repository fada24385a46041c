#include "base/text.hpp"

#include <doctest/doctest.h>

namespace tutti {
namespace {

TEST_CASE("printable text keeps every language, and escapes what would break a line or steer a terminal") {
  for (const char* kept : {"", R"(a {} %s \n "b")", "größe 日本語 \U0001F600"}) CHECK(printable(kept) == kept);
  CHECK(printable("a\nb\r\x1b[2J\x7f") == R"(a\nb\x0d\x1b[2J\x7f)");
  CHECK(printable(std::string_view{"a\0b", 3}) == R"(a\x00b)");
  CHECK(printable("\xc2\x9b \xe2\x80\xa8") == R"(\xc2\x9b \xe2\x80\xa8)");
}

TEST_CASE("printable text escapes bytes that are not UTF-8") {
  CHECK(printable("\xff \x80 \xe6\x97") == R"(\xff \x80 \xe6\x97)");
  CHECK(printable("\xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80") == R"(\xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80)");
  CHECK(printable("\xe6\n") == R"(\xe6\n)");
}

}  // namespace
}  // namespace tutti
