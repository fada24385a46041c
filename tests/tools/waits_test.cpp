#include "inspect/waits.hpp"

#include <doctest/doctest.h>

namespace tutti::tools {
namespace {

using Findings = std::vector<std::string>;

TEST_CASE("status follows a chain of waits to the rank that waits for nobody") {
  CHECK(diagnose_waits({{"", {1}}, {"", {2}}, {"is in no call", {}}, {"", {0}}, {"is idle too", {}}}) ==
        Findings{"rank 2 holds up ranks 0-1, 3: it is in no call"});
}

TEST_CASE("status shows the cycle when every awaited rank waits too") {
  const Findings findings = diagnose_waits({{"", {1}}, {"", {2}}, {"", {1}}});
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].find("rank 1 -> 2 -> 1") != std::string::npos);
}

TEST_CASE("status ignores waits for oneself and for ranks that do not exist") {
  CHECK(diagnose_waits({{"", {0, 7, -1}}, {"", {}}}) == Findings{"no rank waits for another"});
}

}  // namespace
}  // namespace tutti::tools
