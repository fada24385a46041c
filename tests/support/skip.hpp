#pragma once

#include <string_view>

namespace tutti::test {

/// Reports that the running test case cannot run here, so that it does not count as passed. Return right after.
void skip(std::string_view reason);

inline constexpr bool kSanitized = TEST_SANITIZED;

/// Whether TEST_LONG=1 asks for the long forms of the tests.
[[nodiscard]] bool long_run();

}  // namespace tutti::test
