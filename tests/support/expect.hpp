#pragma once

#include <tutti/tutti.h>

#include <initializer_list>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>

/// Checks for the body of a rank, where doctest's cannot be used since the rank may be another process. A failed one
/// aborts the rank's communicators, ends the body and fails the test case.
namespace tutti::test {

using Where = std::source_location;

[[noreturn]] void fail(std::string_view what, Where where = Where::current());
void expect(bool holds, std::string_view what, Where where = Where::current());
void expect_ok(tutti_status_t status, Where where = Where::current());
/// `text` must hold each of `words`, in any letter case. Digit separators in it are ignored.
void expect_words(std::string_view text, std::initializer_list<std::string_view> words, Where where = Where::current());
/// The status must be `wanted`, and tutti_last_error() must hold each of `words`.
void expect_error(tutti_status_t status, tutti_status_t wanted, std::initializer_list<std::string_view> words,
                  Where where = Where::current());

template <class T>
[[nodiscard]] const T& required(const std::optional<T>& optional, Where where = Where::current()) {
  if (!optional) fail("a value is missing", where);
  return *optional;
}

/// Ends the body of a rank, and reports the test case as skipped.
[[noreturn]] void skip_world(std::string_view reason);

/// Says what this rank is doing, for the report of a failure, a crash or a hang.
void set_activity(std::string_view activity);

}  // namespace tutti::test
