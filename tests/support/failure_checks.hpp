#pragma once

#include "tests/support/exchange.hpp"

namespace tutti::test {

inline constexpr std::int64_t kPromptMs = 2000;

/// A rank whose own call ended well must still hear of the failure, at most kPromptMs after `since_ms`, and every
/// later call must return it.
inline void expect_sticky_failure(const Comm& comm, std::int64_t since_ms, tutti_status_t wanted,
                                  std::initializer_list<std::string_view> words, Where where = Where::current()) {
  while (tutti_comm_status(comm, nullptr, 0) == TUTTI_OK && now_ms() - since_ms <= kPromptMs) sleep_ms(1);
  expect(tutti_comm_status(comm, nullptr, 0) != TUTTI_OK, "a failure", where);
  expect_error(tutti_comm_flush(comm), wanted, words, where);
  const std::int64_t elapsed = now_ms() - since_ms;
  expect(elapsed <= kPromptMs, "a prompt report, not one after " + std::to_string(elapsed) + " ms", where);
  expect_error(tutti_barrier(comm, nullptr, nullptr), wanted, words, where);
  expect_words(comm.failure_text(), words, where);
}

[[nodiscard]] inline std::string rank_name(int rank) { return "rank " + std::to_string(rank); }

}  // namespace tutti::test
