#include "tests/support/expect.hpp"

#include <fmt/core.h>

#include <cctype>

#include "tests/support/board.hpp"
#include "tests/support/comm.hpp"

namespace tutti::test {
namespace {

std::string plain_form(std::string_view text) {
  const auto digit_at = [&](std::size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',' && digit_at(i - 1) && digit_at(i + 1)) continue;
    plain += text[i] == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(text[i])));
  }
  return plain;
}

}  // namespace

void fail(std::string_view what, Where where) {
  record_failure(fmt::format("{}:{}: {}", where.file_name(), where.line(), what));
  Comm::stop_all_of_this_thread();  // Unwinding frees buffers, so nothing may still use them.
  throw BodyEnded{};
}

void expect(bool holds, std::string_view what, Where where) {
  ++own_record().checks;
  if (!holds) fail(fmt::format("expected: {}", what), where);
}

void expect_ok(tutti_status_t status, Where where) {
  ++own_record().checks;
  if (status != TUTTI_OK) fail(fmt::format("{}: {}", tutti_status_name(status), tutti_last_error()), where);
}

void expect_words(std::string_view text, std::initializer_list<std::string_view> words, Where where) {
  ++own_record().checks;
  const std::string plain = plain_form(text);
  for (const std::string_view word : words) {
    if (plain.find(plain_form(word)) == std::string::npos) fail(fmt::format("'{}' is not in: {}", word, text), where);
  }
}

void expect_error(tutti_status_t status, tutti_status_t wanted, std::initializer_list<std::string_view> words,
                  Where where) {
  if (status != wanted) {
    fail(fmt::format("expected {}, got {}: {}", tutti_status_name(wanted), tutti_status_name(status),
                     status == TUTTI_OK ? "" : tutti_last_error()),
         where);
  }
  expect_words(tutti_last_error(), words, where);
}

void skip_world(std::string_view reason) {
  store_text(own_record().skipped, reason);
  board().stopped = true;
  throw BodyEnded{};
}

void set_activity(std::string_view activity) { store_text(own_record().activity, activity); }

}  // namespace tutti::test
