#include "tests/transport/memory/job.hpp"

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

namespace tutti::test {
namespace {

constexpr unsigned kJobSeconds = 120;

/// What all of a job's processes see.
struct JobBoard {
  std::atomic<int> arrivals{0};
  tutti_id_t id{};
};
JobBoard* job_board = nullptr;

/// Ends a rank's process at its first failed check, since only its exit status reaches the test.
class EndOnFailure : public doctest::IReporter {
 public:
  explicit EndOnFailure(const doctest::ContextOptions& /*options*/) {}
  void log_assert(const doctest::AssertData& check) override {
    if (!check.m_failed || job_board == nullptr) return;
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

void play(const std::vector<Seat>& seating, int rank, const std::function<void(Player&)>& body) {
  try {
    Player player{rank, static_cast<int>(seating.size()), Settings::load(), nullptr};
    if (seating[rank].gpu >= 0) player.gpu = device::Gpu::open(seating[rank].gpu, player.settings);
    body(player);
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
    std::fflush(stdout);
    _exit(1);
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs at these times.
[[noreturn]] void run_process(const std::vector<Seat>& seating, int process, const std::function<void(Player&)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kJobSeconds);
  std::vector<int> ranks;
  const char* real = std::getenv("TEST_REAL_GPU");
  if (real == nullptr) unsetenv("CUDA_VISIBLE_DEVICES");
  setenv("TUTTI_CUDA_DRIVER", real != nullptr ? "libcuda.so.1" : fake_driver_path().c_str(), 1);
  for (int rank = 0; rank < std::ssize(seating); ++rank) {
    if (seating[rank].process != process) continue;
    ranks.push_back(rank);
    for (const auto& [name, value] : seating[rank].environment) setenv(name.c_str(), value.c_str(), 1);
  }
  {
    std::vector<std::jthread> threads;
    threads.reserve(ranks.size());
    for (const int rank : ranks) threads.emplace_back([&, rank] { play(seating, rank, body); });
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

std::vector<Seat> seats(int ranks, int gpu, bool processes) {
  std::vector<Seat> seating(ranks, Seat{.gpu = gpu});
  for (int rank = 0; rank < ranks && processes; ++rank) seating[rank].process = rank;
  return seating;
}

std::vector<Seat> seat_per_gpu(int gpus, const std::string& link, bool processes) {
  std::vector<Seat> seating = seats(gpus, 0, processes);
  for (int rank = 0; rank < gpus; ++rank) {
    seating[rank].gpu = rank;
    seating[rank].environment = {{"TUTTI_CUDA_DRIVER", fake_driver_path()},
                                 {"FAKE_GPUS", std::to_string(gpus)},
                                 {"FAKE_LINK", link},
                                 {"CUDA_VISIBLE_DEVICES", "all"}};
  }
  return seating;
}

void Player::meet() const {
  const int everyone = ((job_board->arrivals++ / size) + 1) * size;
  while (job_board->arrivals < everyone) std::this_thread::sleep_for(std::chrono::microseconds{500});
}

void Player::copy(void* to, const void* from, std::size_t bytes) const {
  if (gpu != nullptr) {
    gpu->copy(to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

void run_players(const std::vector<Seat>& seating, const std::function<void(Player&)>& body) {
  void* board = mmap(nullptr, sizeof(JobBoard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(board != MAP_FAILED);
  std::fflush(stdout);
  std::vector<pid_t> running;
  for (int process = 0; process <= seating.back().process; ++process) {
    const pid_t child = fork();
    if (child == 0) {
      job_board = static_cast<JobBoard*>(board);
      run_process(seating, process, body);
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
  munmap(board, sizeof(JobBoard));
  CHECK(status == 0);
}

Ensemble::Ensemble(const Player& own) : player{own} {
  if (player.rank == 0) job_board->id = transport::open_rendezvous(player.settings);
  player.meet();
  const transport::Ticket ticket{job_board->id, player.rank, player.size};
  player.meet();
  control = std::make_unique<transport::ControlPlane>(ticket, player.settings, failure);
  transport::Place place = transport::Place::discover(player.gpu.get(), player.settings);
  place.machine = control->machine_of(player.rank);
  place.process = control->process_of(player.rank);
  Writer writer;
  place.write(writer);
  std::vector<transport::Place> places;
  for (const Bytes& body : control->all_gather(writer.take())) {
    Reader reader{body};
    places.push_back(transport::Place::read(reader));
  }
  context = {control.get(),    &failure,
             &player.settings, std::make_shared<transport::Topology>(std::move(places), player.settings),
             player.gpu,       &core::peer_budget(player.settings)};
  links = std::make_unique<transport::Links>(context);
}

Ensemble::~Ensemble() {
  links->close();
  control->stop_handlers();
  control.reset();
}

std::vector<int> Ensemble::everyone() const {
  std::vector<int> ranks(player.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<transport::LinkEnd> Ensemble::exchange(const std::vector<int>& peers, std::uint32_t name,
                                                   kit::QueueShape shape) const {
  std::vector<transport::LinkEnd> ends;
  for (const int peer : peers) {
    for (const bool writes : {true, false}) ends.push_back({peer, writes, name, shape});
  }
  links->connect(ends);
  std::vector<std::byte> seen(shape.bytes());
  const auto holds = [&](const transport::LinkEnd& end, const std::vector<std::byte>& expected) {
    player.copy(seen.data(), end.memory, seen.size());
    return std::memcmp(seen.data(), expected.data(), seen.size()) == 0;
  };
  for (const transport::LinkEnd& end : ends) {
    if (!end.writes) continue;
    CHECK(holds(end, std::vector<std::byte>(seen.size())));
    // The pattern depends on the carrier, so ends that disagree on that show.
    auto pattern = link_pattern(player.rank, end.peer, name + (end.carrier << 16U), seen.size());
    player.copy(end.memory, pattern.data(), pattern.size());
  }
  player.meet();
  for (const transport::LinkEnd& end : ends) {
    if (!end.writes) CHECK(holds(end, link_pattern(end.peer, player.rank, name + (end.carrier << 16U), seen.size())));
  }
  player.meet();
  return ends;
}

std::string fake_driver_path() {
  std::array<char, 4096> path{};
  const std::string executable{path.data(), static_cast<std::size_t>(readlink("/proc/self/exe", path.data(), 4096))};
  return executable.substr(0, executable.rfind('/')) + "/../../fake_driver/libfake_cuda.so";
}

void* fake_symbol(const char* name) { return dlsym(dlopen(fake_driver_path().c_str(), RTLD_NOW), name); }

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {TUTTI_OK, ""};
}

bool mentions(const Error& error, std::string_view text) {
  return std::string_view{error.what()}.find(text) != std::string_view::npos;
}

ScratchFile::ScratchFile(std::string_view contents) : file_{memfd_create("scratch", 0)} {
  REQUIRE(write(file_.get(), contents.data(), contents.size()) == std::ssize(contents));
}

std::string ScratchFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

}  // namespace tutti::test

/// ThreadSanitizer would otherwise hold each of the many processes for a second as it exits.
extern "C" const char* __tsan_default_options() { return "atexit_sleep_ms=0"; }  // NOLINT(bugprone-reserved-identifier)
