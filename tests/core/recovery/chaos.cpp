// Runs the rounds of a chaos run, and judges them.
#include "tests/core/recovery/chaos.hpp"
#include "tests/support/reserved_port.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <map>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include "tests/support/board.hpp"

namespace tutti::test::chaos {

Stage& stage() {
  static void* const memory = mmap(nullptr, sizeof(Stage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc{};
  return *static_cast<Stage*>(memory);
}

namespace {

constexpr std::int64_t kHangMs = 60'000;

int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

Workers in_phase(std::initializer_list<Phase> phases) {
  Workers found = 0;
  for (int worker = 0; worker < kWorkers; ++worker)
    found |= std::ranges::count(phases, stage().slots[worker].phase.load()) != 0 ? only(worker) : 0;
  return found;
}

template <typename Action>
void for_each_of(Workers workers, Action action) {
  for (; workers != 0; workers &= workers - 1) action(std::countr_zero(workers));
}

template <typename Condition>
bool holds_for_all(Workers workers, Condition condition) {
  bool holds = true;
  for_each_of(workers, [&](int worker) { holds = holds && condition(stage().slots[worker]); });
  return holds;
}

class Director {
 public:
  Director() {
    new (&board()) Board{};
    new (&stage()) Stage{};
    // The namespaces are the test's own, and give out no port as low as this.
    stage().lobby_port = has_namespaces() ? 29500 : reserved_port_.port();
  }
  Director(Director&&) = delete;
  ~Director() {
    for_each_of(running_, [&](int worker) { end(worker); });
  }

  void play(const Plan& plan) {
    begin(plan);
    await("the first calls",
          [&] { return holds_for_all(plan.founders, [](const Slot& slot) { return slot.working_since != 0; }); });
    await("the newcomers", [&] { return (plan.newcomers & in_phase({Phase::kIdle})) == 0; });
    stage().wants_growth = plan.newcomers != 0;
    for (const Fault& fault : std::span{plan.faults}.first(plan.fault_count)) inflict(fault);
    if (plan.outage_ms >= 0) {
      sleep_ms(plan.outage_ms);
      heal();
    }
    stage().is_calm = true;
    await_rest({Phase::kSettled, Phase::kOut, Phase::kBiding});
    heal();
    await_rest({Phase::kSettled, Phase::kOut});
    judge();
    stage().is_over = true;
    await("the end", [&] { return holds_for_all(players(), [](const Slot& slot) { return slot.round == 0; }); });
  }

  /// Lets the workers exit, so that the sanitizers report on them.
  void dismiss() {
    for_each_of(running_, [](int worker) { stage().slots[worker].round = -1; });
    for_each_of(std::exchange(running_, 0), [&](int worker) {
      int status = -1;
      waitpid(processes_.at(worker), &status, 0);
      CHECK(status == 0);
    });
  }

  void report() {
    for (const auto& [what, count] : counts_) fmt::print("{}: {}\n", what, count);
    fmt::print("calls checked: {}\n", stage().checked_calls.load());
    for (auto& [what, times] : times_) {
      std::ranges::sort(times);
      const auto at = [&times = times](std::size_t percent) { return times[(times.size() - 1) * percent / 100]; };
      fmt::print("ms to working again, after {} ({} rounds): median {}, 90% {}, 99% {}, most {}; {} over 2 s\n", what,
                 times.size(), at(50), at(90), at(99), at(100), times.end() - std::ranges::upper_bound(times, 2000));
    }
  }

  [[nodiscard]] int surprises() const { return surprises_; }

 private:
  [[nodiscard]] Workers players() const { return (plan_.founders | plan_.newcomers) & running_; }

  void start(int worker) {
    std::fflush(nullptr);
    const pid_t process = fork();
    REQUIRE(process >= 0);
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (const int number : {SIGINT, SIGILL, SIGFPE, SIGTERM, SIGABRT, SIGSEGV}) std::signal(number, SIG_DFL);
      run_body({{worker, kWorkers, {}}, [](const void* /*closure*/, const Rank& rank) { work(rank); }});
      std::exit(EXIT_SUCCESS);
    }
    processes_.at(worker) = process;
    running_ |= only(worker);
  }

  void end(int worker) {
    kill(processes_.at(worker), SIGKILL);
    waitpid(processes_.at(worker), nullptr, 0);
    running_ &= ~only(worker);
  }

  void begin(const Plan& plan) {
    Stage& shared = stage();
    shared.plan = plan_ = plan;
    shared.id_count = 0;
    shared.wants_growth = shared.is_calm = shared.is_healed = shared.is_over = false;
    for (std::atomic<Workers>& members : shared.lineage) members = 0;
    for (int worker = 0; worker < kWorkers; ++worker) {
      Slot& slot = shared.slots[worker];
      slot.phase = Phase::kIdle;
      slot.has_recovered = slot.has_grown = slot.is_held = slot.is_in_call = false;
      slot.members = 0;
      slot.working_since = 0;
      store_text(board().records[worker].activity, "");
      slot.round = ((plan.founders | plan.newcomers) & only(worker)) != 0 ? 1 : 0;
    }
    for_each_of((plan.founders | plan.newcomers) & ~running_, [&](int worker) { start(worker); });
  }

  void inflict(const Fault& fault) {
    Slot& slot = stage().slots[fault.victim];
    if (fault.moment == Fault::Moment::kRecovery) await("a recovery", [&] { return slot.has_recovered.load(); });
    if (fault.moment == Fault::Moment::kGrowth)
      await("the growth", [&] { return slot.has_grown || slot.has_recovered; });
    sleep_ms(fault.delay_ms);
    if (gpu_by_default()) {
      // A client that dies while its kernel runs spoils MPS for all others.
      slot.is_held = true;
      await("a call's end", [&] { return !slot.is_in_call; });
    }
    const Phase phase = slot.phase;
    const char* const during = phase == Phase::kRecovering ? "recovery" : phase == Phase::kGrowing ? "growth" : "calls";
    ++counts_[fmt::format("{} during {}",
                          std::array{"kills", "stops", "partitions"}.at(static_cast<std::size_t>(fault.kind)), during)];
    last_fault_ms_ = now_ms();
    if (fault.kind == Kind::kKill) return end(fault.victim);
    if (fault.kind == Kind::kStop) {
      kill(processes_.at(fault.victim), SIGSTOP);
      waitpid(processes_.at(fault.victim), nullptr, WUNTRACED);
      stopped_ |= only(fault.victim);
    } else {
      move_machines(fault.cut_off, 1);
      cut_off_ = fault.cut_off;
    }
    slot.is_held = false;
  }

  static void move_machines(Workers workers, int bridge) {
    for (int worker = 0; worker < kWorkers; worker += kWorkers / kNamespaces) {
      if ((workers & only(worker)) != 0) move_to_bridge(machine_of(worker), bridge);
    }
  }

  void heal() {
    for_each_of(stopped_.exchange(0), [&](int worker) { kill(processes_.at(worker), SIGCONT); });
    move_machines(cut_off_, 0);
    cut_off_ = 0;
    stage().is_healed = true;
  }

  /// A worker that has settled may be drawn into another recovery, so its whole communicator must have.
  void await_rest(std::initializer_list<Phase> phases) {
    await("the survivors", [&] {
      if ((players() & ~stopped_ & ~in_phase(phases)) != 0) return false;
      settled_ = in_phase({Phase::kSettled}) & players() & ~stopped_;
      return holds_for_all(settled_, [&](const Slot& slot) {
        return (slot.members & ~settled_) == 0 && !(stage().is_healed && is_superseded(slot.members));
      });
    });
  }

  /// A rank that wakes may finish a call whose data had all arrived, before it hears that the others went on. It must
  /// hear that, or the round hangs.
  static bool is_superseded(Workers members) {
    Workers latest = 0;
    for (const std::atomic<Workers>& generation : stage().lineage)
      latest = generation != 0 ? generation.load() : latest;
    return members != latest;
  }

  void judge() {
    if (!holds_for_all(settled_, [&](const Slot& slot) { return slot.members == settled_; }))
      give_up("two groups go on");
    std::int64_t working_ms = 0;
    for_each_of(settled_,
                [&](int worker) { working_ms = std::max(working_ms, stage().slots[worker].working_since.load()); });
    const Workers stopped = plan_.hit_by(Kind::kStop);
    const Workers cut_off = plan_.hit_by(Kind::kPartition);
    if ((stopped | cut_off) == 0) {
      // No rank was silent, so speed decides nothing.
      if (settled_ != players() && settled_ != (players() & plan_.founders)) give_up("a live rank was left out");
      const char* what = plan_.newcomers != 0 ? "deaths of members in growth" : "deaths";
      if ((plan_.hit_by(Kind::kKill) & plan_.newcomers) != 0)
        what = plan_.has_lobby ? "the death of a newcomer from the lobby" : "the death of a newcomer with an id";
      return times_[what].push_back(working_ms - last_fault_ms_);
    }
    if (settled_ == 0) ++counts_["rounds without a majority"];
    if (plan_.outage_ms >= 0) return;
    // A side that is sure of a majority goes on, unless the machine is so slow that a healthy rank seems silent.
    for (const Workers side : {players() & ~stopped & cut_off, players() & ~stopped & ~cut_off}) {
      if (2 * std::popcount(side) <= std::popcount(plan_.founders)) continue;
      if (settled_ == side) {
        times_[plan_.has_alarm ? "an outage and an abort" : "an outage and a timeout"].push_back(working_ms -
                                                                                                 last_fault_ms_);
      } else {
        ++surprises_;
        ++counts_["rounds in which a healthy rank of the majority was left out"];
        fmt::print("{:04x} went on, not {:04x}, in {}", settled_, side, state());
      }
    }
  }

  template <typename Condition>
  void await(const char* what, Condition condition) {
    for (const std::int64_t start = now_ms(); !condition(); sleep_ms(1)) {
      if (board().stopped) give_up("a worker failed");
      if (now_ms() - start > kHangMs) give_up(fmt::format("it hangs, waiting for {}", what));
      siginfo_t ended{};
      if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0)
        give_up(fmt::format("process {} ended with {}", ended.si_pid, ended.si_status));
    }
  }

  [[nodiscard]] std::string state() const {
    constexpr std::array kPhases{"idle", "joining", "calling", "recovering", "growing", "settled", "biding", "out"};
    std::string text = plan_.describe() + "\n";
    for_each_of(players(), [&](int worker) {
      const Slot& slot = stage().slots[worker];
      const RankRecord& record = board().records[worker];
      text += fmt::format("  worker {} (process {}) is {} in {:04x} {} {}{}\n", worker, processes_.at(worker),
                          kPhases.at(static_cast<std::size_t>(slot.phase.load())), slot.members.load(),
                          record.activity.data(), record.failure.data(), record.skipped.data());
    });
    return text;
  }

  void give_up(const std::string& reason) const { FAIL(reason << " in " << state()); }

  ReservedPort reserved_port_;
  Plan plan_;
  std::array<pid_t, kWorkers> processes_{};
  Workers running_ = 0;
  std::atomic<Workers>& stopped_ = stage().stopped;
  std::atomic<Workers>& cut_off_ = stage().cut_off;
  Workers settled_ = 0;
  std::int64_t last_fault_ms_ = 0;
  int surprises_ = 0;
  std::map<std::string, int> counts_;
  std::map<std::string, std::vector<std::int64_t>> times_;
};

TEST_CASE("survivors of kills and stops and partitions agree and get right results" * doctest::test_suite("chaos")) {
  const int first = number_from("TEST_FIRST_ROUND", 0);
  const int rounds = number_from("TEST_ROUNDS", long_run() ? 1000 : scaled(3, 5, 10));
  const int seed = number_from("TEST_SEED", 1);
  Director director;
  const std::int64_t start = now_ms();
  for (int round = first; round < first + rounds; ++round) {
    director.play(Plan::of(seed, round, has_namespaces()));
    if (round % 50 == 49) fmt::print("round {} after {} s\n", round + 1, (now_ms() - start) / 1000);
  }
  director.dismiss();
  fmt::print("{} rounds of seed {} in {} s, {}\n", rounds, seed, (now_ms() - start) / 1000,
             has_namespaces() ? "in network namespaces" : "on loopback and so without partitions");
  director.report();
  CHECK(director.surprises() <= 2 + (rounds / 50));
}

}  // namespace
}  // namespace tutti::test::chaos
