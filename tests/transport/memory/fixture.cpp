#include "tests/transport/memory/fixture.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <thread>

#include "core/peer_budget.hpp"
#include "tests/support/world.hpp"

namespace tutti::test::inline transport_support {
namespace {

constexpr unsigned kProcessSeconds = 120;

/// What all of a run's processes see.
struct SharedState {
  std::atomic<int> barrier_entries{0};
  tutti_id_t id{};
};
SharedState* shared_state = nullptr;

/// Ends a rank's process at its first failed check, since only its exit status reaches the test.
class EndOnFailure : public doctest::IReporter {
 public:
  explicit EndOnFailure(const doctest::ContextOptions& /*options*/) {}
  void log_assert(const doctest::AssertData& check) override {
    if (!check.m_failed || shared_state == nullptr) return;
    std::printf("%s:%d: %s is false: %s\n", check.m_file, check.m_line, check.m_expr, check.m_decomp.c_str());
    std::fflush(stdout);
    _exit(1);
  }
  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};
REGISTER_LISTENER("end on failure", 0, EndOnFailure);

void run_rank(const std::vector<RankSetup>& setups, int rank, const std::function<void(TestRank&)>& body) {
  try {
    TestRank self{rank, static_cast<int>(setups.size()), Settings::load(), nullptr};
    if (setups[rank].gpu >= 0) self.gpu = device::Gpu::open(setups[rank].gpu, self.settings);
    body(self);
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
    std::fflush(stdout);
    _exit(1);
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs at these times.
[[noreturn]] void run_process(const std::vector<RankSetup>& setups, int process,
                              const std::function<void(TestRank&)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kProcessSeconds);
  std::vector<int> ranks;
  const char* real = std::getenv("TEST_REAL_GPU");
  if (real == nullptr) unsetenv("CUDA_VISIBLE_DEVICES");
  setenv("TUTTI_CUDA_DRIVER", real != nullptr ? "libcuda.so.1" : fake_driver_path().c_str(), 1);
  for (int rank = 0; rank < std::ssize(setups); ++rank) {
    if (setups[rank].process != process) continue;
    ranks.push_back(rank);
    for (const auto& [name, value] : setups[rank].environment) setenv(name.c_str(), value.c_str(), 1);
  }
  {
    std::vector<std::jthread> threads;
    threads.reserve(ranks.size());
    for (const int rank : ranks) threads.emplace_back([&, rank] { run_rank(setups, rank, body); });
  }
  std::exit(0);
}
// NOLINTEND(concurrency-mt-unsafe)

std::vector<std::byte> link_pattern(int writer, int reader, std::uint32_t name, std::size_t bytes) {
  std::vector<std::byte> pattern(bytes);
  std::uint64_t state = mix_hash(mix_hash(name, writer), reader);
  for (std::size_t offset = 0; offset < bytes; offset += sizeof state) {
    state = mix_hash(state, offset);
    std::memcpy(&pattern[offset], &state, sizeof state);
  }
  return pattern;
}

}  // namespace

std::vector<RankSetup> ranks_on(int ranks, int gpu, bool processes) {
  std::vector<RankSetup> setups(ranks, RankSetup{.gpu = gpu});
  for (int rank = 0; rank < ranks && processes; ++rank) setups[rank].process = rank;
  return setups;
}

std::vector<RankSetup> rank_per_gpu(int gpus, const std::string& link, bool processes) {
  std::vector<RankSetup> setups = ranks_on(gpus, 0, processes);
  for (int rank = 0; rank < gpus; ++rank) {
    setups[rank].gpu = rank;
    setups[rank].environment = {{"TUTTI_CUDA_DRIVER", fake_driver_path()},
                                {"FAKE_GPUS", std::to_string(gpus)},
                                {"FAKE_LINK", link},
                                {"CUDA_VISIBLE_DEVICES", "all"}};
  }
  return setups;
}

void TestRank::barrier() const {
  const int everyone = ((shared_state->barrier_entries++ / size) + 1) * size;
  while (shared_state->barrier_entries < everyone) std::this_thread::sleep_for(std::chrono::microseconds{500});
}

void TestRank::copy(void* to, const void* from, std::size_t bytes) const {
  if (gpu != nullptr) {
    gpu->copy(to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

void run_test_ranks(const std::vector<RankSetup>& setups, const std::function<void(TestRank&)>& body) {
  void* shared = mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(shared != MAP_FAILED);
  std::fflush(stdout);
  std::vector<pid_t> running;
  for (int process = 0; process <= setups.back().process; ++process) {
    const pid_t child = fork();
    if (child == 0) {
      shared_state = static_cast<SharedState*>(shared);
      run_process(setups, process, body);
    }
    REQUIRE(child > 0);
    running.push_back(child);
  }
  int status = 0;
  while (status == 0 && !running.empty()) std::erase(running, wait(&status));
  for (const pid_t child : running) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  munmap(shared, sizeof(SharedState));
  CHECK(status == 0);
}

TransportStack::TransportStack(const TestRank& own) : self{own} {
  if (self.rank == 0) shared_state->id = transport::open_rendezvous(self.settings);
  self.barrier();
  const transport::Ticket ticket{shared_state->id, self.rank, self.size};
  self.barrier();
  control = std::make_unique<transport::ControlPlane>(ticket, self.settings, failure);
  transport::Place place = transport::Place::discover(self.gpu.get(), self.settings);
  place.machine = control->machine_of(self.rank);
  place.process = control->process_of(self.rank);
  Writer writer;
  place.write(writer);
  std::vector<transport::Place> places;
  for (const Bytes& body : control->all_gather(writer.take())) {
    Reader reader{body};
    places.push_back(transport::Place::read(reader));
  }
  context = {control.get(),  &failure,
             &self.settings, std::make_shared<transport::Topology>(std::move(places), self.settings),
             self.gpu,       &core::peer_budget(self.settings)};
  links = std::make_unique<transport::Links>(context);
}

TransportStack::~TransportStack() {
  links->close();
  control->stop_handlers();
  control.reset();
}

std::vector<int> TransportStack::everyone() const {
  std::vector<int> ranks(self.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<transport::LinkEnd> TransportStack::exchange(const std::vector<int>& peers, std::uint32_t name,
                                                         kit::QueueShape shape) const {
  std::vector<transport::LinkEnd> ends;
  for (const int peer : peers) {
    for (const bool writes : {true, false}) ends.push_back({peer, writes, name, shape});
  }
  links->connect(ends);
  std::vector<std::byte> seen(shape.bytes());
  const auto holds = [&](const transport::LinkEnd& end, const std::vector<std::byte>& expected) {
    self.copy(seen.data(), end.memory, seen.size());
    return std::memcmp(seen.data(), expected.data(), seen.size()) == 0;
  };
  for (const transport::LinkEnd& end : ends) {
    if (!end.writes) continue;
    CHECK(holds(end, std::vector<std::byte>(seen.size())));
    // The pattern depends on the carrier, so ends that disagree on that show.
    auto pattern = link_pattern(self.rank, end.peer, name + (end.carrier << 16U), seen.size());
    self.copy(end.memory, pattern.data(), pattern.size());
  }
  self.barrier();
  for (const transport::LinkEnd& end : ends) {
    if (!end.writes) CHECK(holds(end, link_pattern(end.peer, self.rank, name + (end.carrier << 16U), seen.size())));
  }
  self.barrier();
  return ends;
}

std::string fake_driver_path() { return executable_folder() + "/../../fake_driver/libfake_cuda.so"; }

void* fake_symbol(const char* name) { return dlsym(dlopen(fake_driver_path().c_str(), RTLD_NOW), name); }

ScratchFile::ScratchFile(std::string_view contents) : file_{memfd_create("scratch", 0)} {
  REQUIRE(write(file_.get(), contents.data(), contents.size()) == std::ssize(contents));
}

std::string ScratchFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

}  // namespace tutti::test::inline transport_support

/// ThreadSanitizer would otherwise hold each of the many processes for a second as it exits.
extern "C" const char* __tsan_default_options() { return "atexit_sleep_ms=0"; }  // NOLINT(bugprone-reserved-identifier)
