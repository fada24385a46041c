// What the flight records know of calls, in every world. tests/tools/report has whole jobs that go wrong.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "tests/support/failure_checks.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace tutti::test;

namespace {

/// A folder's path, in a form that a rank's body can capture.
using RecordFolder = std::array<char, 32>;

/// Runs `body(rank, comm)` on ranks that record, and returns the page of their report.
template <typename Body>
std::string page_after(const World& world, std::int32_t timeout_ms, const Body& body) {
  const ScratchFolder scratch;
  RecordFolder folder{};
  scratch.path().copy(folder.data(), folder.size() - 1);
  run_ranks(world, [=](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = timeout_ms, .settings = {{"TUTTI_RECORD", folder.data()}}}};
    body(rank, comm);
    rank.barrier();
  });
  const std::string command =
      fmt::format("'{0}/tools/tutti' report {1} -o {1}/page.html >/dev/null 2>&1", build_folder(), scratch.path());
  if (std::system(command.c_str()) != 0) return {};  // NOLINT(bugprone-command-processor): the test's own command.
  std::ifstream page{scratch.path() + "/page.html"};
  return {std::istreambuf_iterator<char>{page}, {}};
}

void check_page(const std::string& page, const std::vector<std::string>& wanted) {
  const std::size_t start = page.find("<main>");
  const std::string shown = start == std::string::npos ? page : page.substr(start, page.find("<script>") - start);
  for (const std::string& words : wanted) CHECK_MESSAGE(shown.find(words) != std::string::npos, words, " in ", shown);
}

}  // namespace

TEST_SUITE_BEGIN("records");

TEST_CASE("the records know the end of every call that is waited for, and claim none for a call on a stream") {
  const World world{.ranks = 2};
  const std::string page = page_after(world, 0, [](const Rank& rank, const Comm& comm) {
    Checker checker{rank, comm, 1 << 16};
    checker.check({.count = 256});
    checker.check({.collective = Collective::kAllGather, .count = 512, .mode = Mode::kRequest});
    checker.check({.count = 4096, .mode = Mode::kStream});
    check_transfers(checker, comm, {{0, 1, 8192}}, 1, Mode::kBlocking);
  });
  check_page(page, {"<h1>All was well", "<td>1 KiB</td><td>1</td>", "<td>4 KiB</td><td>1</td>", "<th>recv</th>"});
  // Without a GPU, that call had a request.
  CHECK((page.find("<td>16 KiB</td>") == std::string::npos) == world.gpu);
  if (world.gpu) check_page(page, {", GPU ", "count 4,096", "put on a stream", "Left out: 2 calls on streams"});
}

TEST_CASE("the records name the rank that a graph's replay waits for, and say that they do not count replays") {
  if (!gpu_by_default()) return skip("it needs a GPU");
  const std::string page = page_after({.ranks = 2, .processes = true}, 1500, [](const Rank& rank, const Comm& comm) {
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    const Graph graph{checker.stream(), false, [&] {
                        const tutti_options_t options = checker.options(Mode::kStream);
                        expect_ok(tutti_all_reduce(comm, checker.send().data(), checker.recv().data(), 100, TUTTI_F32,
                                                   TUTTI_SUM, &options, nullptr));
                      }};
    rank.barrier();
    for (int replay = rank.index; replay < 3; ++replay) graph.launch(checker.stream());
    checker.stream().synchronize();
    rank.barrier();
    expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_TIMEOUT, {"rank 1"});
  });
  check_page(page, {"<h1>Rank 1 stalled", "which it put in a graph", "replays are not recorded", "<li>4 calls</li>"});
}

TEST_SUITE_END();
