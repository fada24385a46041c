// The main function of every doctest executable. It adds what doctest lacks: skipping at run time.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "tests/support/skip.hpp"

namespace {

struct Tally {
  const char* running = "";
  std::atomic<bool> running_was_skipped = false;
  int passed = 0;
  int failed = 0;
  int skipped = 0;
};
Tally tally;

class TallyListener : public doctest::IReporter {
 public:
  explicit TallyListener(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& test) override {
    tally.running = test.m_name;
    tally.running_was_skipped = false;
  }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    if (!stats.testCaseSuccess) {
      ++tally.failed;
      std::printf("FAILED: %s\n", tally.running);
    } else if (tally.running_was_skipped) {
      ++tally.skipped;
    } else {
      ++tally.passed;
    }
    std::fflush(stdout);
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};

}  // namespace

namespace tutti::test {

void skip(std::string_view reason) {
  tally.running_was_skipped = true;
  std::printf("SKIPPED: %s: %.*s\n", tally.running, static_cast<int>(reason.size()), reason.data());
  std::fflush(stdout);
}

bool long_run() {
  const char* value = std::getenv("TEST_LONG");
  return value != nullptr && std::string_view{value} == "1";
}

}  // namespace tutti::test

int main(int argc, char** argv) {
  setenv("TUTTI_INTERFACE", "lo", 0);  // Keeps the tests on loopback.
  doctest::registerReporter<TallyListener>("tally", 1, false);
  doctest::Context context{argc, argv};
  const int result = context.run();
  if (!context.shouldExit())
    std::printf("%d passed, %d failed, %d skipped\n", tally.passed, tally.failed, tally.skipped);
  return result;
}
