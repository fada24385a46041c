// One rank of a job that tries variants which launch their own kernels.
#include <algorithm>
#include <cstdlib>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "bench/trial.hpp"
#include "bench/tutti_library.hpp"
#include "common/problem.hpp"
#include "verify/findings.hpp"
#include "verify/subject.hpp"

namespace tutti::tools {
namespace {

using namespace std::chrono_literals;

enum Stage : std::uint8_t { kRuns, kReplays, kLate, kDead, kMismatched };  // As kNativeStages.

constexpr auto kLateness = 300ms;
/// A kernel must end this soon after a peer has died or made another call.
constexpr auto kPromptness = 4s;
constexpr int kTimeoutMs = 15000;

struct Sample {
  std::uint64_t count;
  tutti_dtype_t dtype;
  tutti_op_t op = TUTTI_SUM;
};
/// Round counts come first, for the stages that need just one call which the variant serves.
constexpr auto kSamples = std::to_array<Sample>({{1024, TUTTI_F32},
                                                 {4096, TUTTI_BF16},
                                                 {1024, TUTTI_F16},
                                                 {131072, TUTTI_F32},
                                                 {4096, TUTTI_F32, TUTTI_AVG},
                                                 {1021, TUTTI_I32, TUTTI_MAX},
                                                 {0, TUTTI_F32},
                                                 {1, TUTTI_F32},
                                                 {7, TUTTI_BF16},
                                                 {1021, TUTTI_F32},
                                                 {100003, TUTTI_BF16}});
constexpr std::size_t kMostBlockBytes = 131072 * sizeof(float);

/// With kMixed, only every second rank's buffers are registered.
enum Memory : std::uint8_t { kPlain, kWindows, kRegistered, kMixed };
struct Form {
  bool misaligned;
  bool in_place;
  Memory memory;
};
constexpr auto kForms = std::to_array<Form>({{false, false, kPlain},
                                             {true, false, kPlain},
                                             {false, true, kPlain},
                                             {true, false, kWindows},
                                             {false, true, kWindows},
                                             {false, true, kRegistered},
                                             {true, false, kMixed}});

/// One subject on one communicator.
class Examiner {
 public:
  Examiner(Team& team, Home& home, const TuttiChoices& choices, const Subject& subject, std::size_t index,
           const std::string& path)
      : team_{team}, home_{home}, subject_{subject}, index_{index}, path_{path}, library_{team, home, choices} {
    const std::size_t bytes = (kMostBlockBytes * team.size()) + (3 * kGuardBytes);
    plain_ = {home.allocate(bytes), home.allocate(bytes)};
    library_.make_windows(bytes);
    library_.make_registered(bytes);
  }
  Examiner(Examiner&&) = delete;
  ~Examiner() { library_.abort(); }

  void check_results() {
    bool tried_late = false;
    for (const Sample& sample :
         std::span{kSamples}.first(subject_.pattern->kind == Kind::kBarrier ? 1 : kSamples.size())) {
      for (const Form& form : kForms) {
        if (form.in_place && !subject_.pattern->works_in_place()) continue;
        if (form.memory >= kRegistered &&
            (subject_.variant.flags & (TUTTI_VARIANT_PEER_SEND | TUTTI_VARIANT_PEER_RECV)) == 0)
          continue;
        Attempt attempt{*this, sample, form};
        if (!attempt.runs()) continue;
        // Lateness makes a flag that is left from an earlier call show.
        const bool late = !std::exchange(tried_late, true);
        if (!attempt.is_right(kRuns) || (late && !attempt.runs_again(kLate, 0))) return;
        attempt.what.graph = true;
        if (!attempt.runs_again(kReplays, -1) || !attempt.runs_again(kReplays, late ? team_.size() - 1 : -1)) return;
      }
    }
  }

  /// The last rank ends its process while the others' kernels wait for it.
  void check_dead_peer() {
    const std::unique_ptr<Attempt> attempt = find_served_call(0);
    if (attempt == nullptr) return;
    begin(kDead, "a peer died in " + attempt->name());
    team_.barrier();
    if (team_.rank() == team_.size() - 1) {
      std::this_thread::sleep_for(kLateness);
      std::_Exit(EXIT_SUCCESS);
    }
    expect_failure(kDead, attempt->call, TUTTI_ERROR_PEER_LOST, "a peer's death");
  }

  void check_mismatched_peer() {
    const bool is_barrier = subject_.pattern->kind == Kind::kBarrier;
    const std::unique_ptr<Attempt> odd = find_served_call(is_barrier ? 0 : 8);
    const std::unique_ptr<Attempt> usual = find_served_call(0);
    if (odd == nullptr || usual == nullptr) return;
    if (is_barrier) odd->what.collective = &parse_collective("all_reduce"), odd->call.algorithm = nullptr;
    begin(kMismatched, fmt::format("a peer made {} in place of {}", odd->name(), usual->name()));
    team_.barrier();
    expect_failure(kMismatched, (team_.rank() == team_.size() - 1 ? odd : usual)->call, TUTTI_ERROR_MISMATCH,
                   "a peer's different call");
    team_.barrier();
  }

 private:
  /// One call in one form.
  struct Attempt {
    Attempt(Examiner& examiner, const Sample& sample, const Form& form)
        : owner{examiner},
          what{examiner.case_of(sample, form)},
          misaligned{form.misaligned},
          layout{what, examiner.team_.rank()},
          call{examiner.call_of(what, layout, form)},
          trial{examiner.team_, examiner.home_, examiner.library_, call, examiner.pattern_of(what)} {}

    [[nodiscard]] std::string name() const { return what.describe() + (misaligned ? ", misaligned" : ""); }

    /// Returns false if the variant declines.
    bool runs() {
      owner.begin(kRuns, "running " + name());
      owner.home_.set(before_output(), kPoison, kGuardBytes);
      trial.fill(owner.salt_ += 7919);
      const std::optional<std::string> declined = trial.first_call();
      if (declined && owner.team_.rank() == 0) owner.note(owner.stage_of_declines_, Finding::kDeclined, *declined);
      return !declined;
    }

    bool runs_again(Stage stage, int late_rank) {
      owner.begin(stage, fmt::format("running {} again", name()));
      trial.rerun(owner.salt_ += 7919, owner.team_.rank() == late_rank ? kLateness : 0ms);
      return is_right(stage);
    }

    bool is_right(Stage stage) {
      std::optional<std::string> fault = trial.find_fault();
      const auto guard = owner.home_.read({before_output(), kGuardBytes});
      if (!fault && std::cmp_not_equal(std::ranges::count(guard, std::byte{kPoison}), kGuardBytes))
        fault = "bytes before the output were overwritten";
      if (fault)
        owner.note(stage, Finding::kFailed, fmt::format("in {}, on rank {}, {}", name(), owner.team_.rank(), *fault));
      const bool right = owner.team_.maximum(fault ? 1 : 0) == 0;
      if (right && owner.team_.rank() == 0) owner.note(stage, Finding::kPassed);
      return right;
    }

    /// In place, the output may lie inside the input.
    [[nodiscard]] std::byte* before_output() const {
      return (what.in_place ? std::min(call.send, call.recv) : call.recv) - kGuardBytes;
    }

    Examiner& owner;
    Case what;
    bool misaligned;
    Layout layout;
    Call call;
    Trial trial;
  };

  [[nodiscard]] Case case_of(const Sample& sample, const Form& form) {
    const Collective& pattern = *subject_.pattern;
    return {.collective = &pattern,
            .ranks = team_.size(),
            .count = pattern.kind == Kind::kBarrier || pattern.kind == Kind::kAllToAllV ? 0 : sample.count,
            .matrix = pattern.kind == Kind::kAllToAllV ? matrix_of(sample.count) : nullptr,
            .dtype = sample.dtype,
            .op = pattern.folds ? sample.op : TUTTI_NO_OP,
            .root = pattern.rooted ? static_cast<int>(salt_ % team_.size()) : 0,
            .in_place = form.in_place,
            .windows = form.memory == kWindows,
            .registered = form.memory >= kRegistered};
  }

  /// Blocks of up to `count` elements, one of which is empty.
  [[nodiscard]] const NamedMatrix* matrix_of(std::uint64_t count) {
    const auto [entry, is_new] =
        matrices_.try_emplace(count, NamedMatrix{fmt::format("blocks of up to {} elements", count), {team_.size()}});
    for (int from = 0; is_new && from < team_.size(); ++from) {
      for (int to = 0; to < team_.size(); ++to)
        entry->second.matrix.cells.push_back(from == 0 && to == 1 ? 0 : count * (1 + ((from + (2 * to)) % 3)) / 3);
    }
    return &entry->second;
  }

  /// Misaligned buffers are off by some elements, differently on each rank.
  [[nodiscard]] Call call_of(const Case& what, const Layout& layout, const Form& form) const {
    const bool is_registered = form.memory == kRegistered || (form.memory == kMixed && team_.rank() % 2 == 0);
    const Buffers& unregistered = form.memory == kWindows ? library_.windows() : plain_;
    const Buffers& buffers = is_registered ? library_.registered() : unregistered;
    const std::size_t element = tutti_dtype_size(what.dtype);
    const auto start = [&](const Owned& buffer, int shift) {
      return static_cast<std::byte*>(buffer.get()) + kGuardBytes +
             (form.misaligned ? (team_.rank() + shift) % 4 * element : 0);
    };
    std::byte* const recv = start(buffers.recv, 1);
    std::byte* const send = form.in_place ? recv : start(buffers.send, 3);
    return {what, layout, send + (layout.input_offset * element), recv + (layout.output_offset * element),
            subject_.algorithm.c_str()};
  }

  [[nodiscard]] const Pattern& pattern_of(const Case& what) {
    return patterns_.try_emplace({what.dtype, what.op}, what.dtype, what.op, what.ranks, subject_.tolerance())
        .first->second;
  }

  /// It has run once, so its memory is set up.
  [[nodiscard]] std::unique_ptr<Attempt> find_served_call(std::uint64_t fewer) {
    stage_of_declines_ = fewer != 0 ? kMismatched : kRuns;
    for (Sample sample : kSamples) {
      if (sample.count <= fewer) continue;
      sample.count -= fewer;
      salt_ = 0;
      for (const Memory memory : {kPlain, kWindows}) {
        if (auto attempt = std::make_unique<Attempt>(*this, sample, Form{.memory = memory}); attempt->runs())
          return attempt;
      }
    }
    return nullptr;
  }

  void expect_failure(Stage stage, const Call& call, tutti_status_t wanted, const char* event) {
    std::promise<void> ended;
    const std::jthread guard{[&, end = ended.get_future()] {
      if (end.wait_for(kPromptness) == std::future_status::ready) return;
      note(stage, Finding::kFailed,
           fmt::format("rank {}'s kernel did not end after {}; wait only through <tutti/device.cuh>", team_.rank(),
                       event));
      std::_Exit(EXIT_FAILURE);
    }};
    const Clock::time_point start = Clock::now();
    const auto status = [&] { return tutti_comm_status(library_.comm(), nullptr, 0); };
    try {
      static_cast<void>(library_.start(call));
      home_.synchronize();
    } catch (const Problem& problem) {
      if (status() != wanted) note(stage, Finding::kFailed, problem.what());
    }
    ended.set_value();
    while (status() == TUTTI_OK && Clock::now() - start < kPromptness / 2) std::this_thread::sleep_for(1ms);
    if (status() == wanted) {
      if (team_.rank() == 0) note(stage, Finding::kPassed);
    } else if (status() == TUTTI_OK) {
      note(stage, Finding::kFailed,
           fmt::format("{} went unnoticed; wait for every peer, with the signature in what you wait for", event));
    } else {
      note(stage, Finding::kFailed, fmt::format("{} was reported as {}", event, tutti_status_name(status())));
    }
  }

  void note(Stage stage, Finding::Kind kind, const std::string& text = {}) const {
    Finding{index_, stage, kind, text}.append_to(path_);
  }
  void begin(Stage stage, const std::string& activity) {
    team_.announce(activity);
    if (team_.rank() == 0) note(stage, Finding::kBegun, activity);
  }

  Team& team_;
  Home& home_;
  const Subject& subject_;
  std::size_t index_;
  const std::string& path_;
  Buffers plain_;
  TuttiLibrary library_;
  std::map<std::pair<tutti_dtype_t, tutti_op_t>, Pattern> patterns_;
  std::map<std::uint64_t, NamedMatrix> matrices_;
  std::size_t salt_ = 0;
  Stage stage_of_declines_ = kRuns;
};

}  // namespace

int run_launch_job(const std::vector<Subject>& subjects, tutti_registry_t* registry, const VerifyOptions& options) {
  if (options.job.size() < 3) throw Problem{"--job is for the ranks that this command starts; leave it out"};
  const std::string& kind = options.job[0];
  const std::string& path = options.job[1];
  // Without MPS, ranks that share a GPU then take turns with kernels that spin. That is slow, but it runs them.
  setenv("TUTTI_SHARED_GPU", "separate", 1);
  const Params params{options.params};
  const TuttiChoices choices{.timeout_ms = kTimeoutMs, .registry = registry, .params = &params};
  return run_team({.launch = "external", .timeout_ms = kTimeoutMs}, 0, [&](Team& team) {
    Home home{team.local_rank() % cuda().device_count};
    for (const std::string& word : std::span{options.job}.subspan(2)) {
      const std::size_t index = std::stoul(word);
      if (team.rank() == 0) Finding{index, kRuns, Finding::kBegun, "creating a communicator"}.append_to(path);
      Examiner examiner{team, home, choices, subjects.at(index), index, path};
      if (kind == "results") examiner.check_results();
      if (kind == "mismatched") examiner.check_mismatched_peer();
      if (kind == "dead") examiner.check_dead_peer();
      if (kind != "dead") team.barrier();
    }
    if (team.rank() == 0) Finding{.kind = Finding::kEnded}.append_to(path);
    return 0;
  });
}

}  // namespace tutti::tools
