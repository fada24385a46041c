#include <algorithm>

#include "bench/session.hpp"
#include "common/problem.hpp"
#include "verify/subject.hpp"

namespace tutti::tools {
namespace {

struct CaseShape {
  std::uint64_t count;
  tutti_dtype_t dtype;
  tutti_op_t op;
  bool in_place;
};

/// Counts that leave parts empty, short, and many tiles long.
constexpr std::array<CaseShape, 7> kCaseShapes{{{0, TUTTI_F32, TUTTI_SUM, false},
                                                {1, TUTTI_F32, TUTTI_SUM, false},
                                                {1021, TUTTI_BF16, TUTTI_SUM, true},
                                                {1021, TUTTI_I32, TUTTI_MAX, false},
                                                {4096, TUTTI_F32, TUTTI_AVG, false},
                                                {4096, TUTTI_F32, TUTTI_SUM, true},
                                                {100003, TUTTI_F32, TUTTI_SUM, false}}};

std::vector<Case> cases_for(const Subject& subject, int ranks, bool windows) {
  const Collective& pattern = *subject.pattern;
  std::vector<Case> cases;
  cases.reserve(kCaseShapes.size());
  for (const CaseShape& shape : kCaseShapes) {
    cases.push_back({.collective = &pattern,
                     .ranks = ranks,
                     .count = pattern.kind == Kind::kBarrier ? 0 : shape.count,
                     .dtype = shape.dtype,
                     .op = pattern.folds ? shape.op : TUTTI_NO_OP,
                     .root = pattern.rooted ? static_cast<int>(cases.size()) % ranks : 0,
                     .in_place = shape.in_place && pattern.works_in_place(),
                     .windows = windows,
                     .custom = subject.is_custom() ? subject.variant.collective : nullptr});
  }
  return cases;
}

/// Rank 0 keeps the tally.
void run_subject(Session& session, const Team& team, Subject& subject, bool windows) {
  for (const Case& what : cases_for(subject, team.size(), windows)) {
    const Figure figure = session.run(what, {subject.algorithm}, subject.tolerance()).tutti.at(0);
    if (team.rank() != 0) continue;
    Tally& runs = subject.runs;
    if (figure.declined) {
      runs.skipped = "it declines every call tried: " + *figure.declined;
      continue;
    }
    ++runs.checked;
    if (figure.wrong && runs.failure.empty()) runs.failure = "a wrong result of " + what.describe();
  }
}

/// Runs subjects until one breaks the communicator, and returns how many were dealt with.
std::size_t run_until_broken(std::span<Subject* const> subjects, const JobOptions& job, const SessionChoices& choices) {
  const bool windows = job.ranks % 2 == 0;
  std::vector<Case> all;
  for (const Subject* subject : subjects) {
    for (const Case& what : cases_for(*subject, job.ranks, windows)) all.push_back(what);
  }
  std::size_t done = 0;
  std::string error = "the ranks failed";
  const int code = run_team(job, job.ranks, [&](Team& team) {
    try {
      Session session{team, choices, all};
      for (Subject* subject : subjects) {
        run_subject(session, team, *subject, windows);
        if (team.rank() == 0) ++done;
      }
      session.finish();
    } catch (const Problem& problem) {
      if (team.rank() == 0) error = fmt::format("while {}: {}", team.activity(), problem.what());
      throw;
    }
    return 0;
  });
  if (code == 0) return done;
  done = std::min(done, subjects.size() - 1);
  subjects[done]->runs.failure = error;
  return done + 1;
}

void run_all(std::span<Subject* const> subjects, const JobOptions& job, const SessionChoices& choices) {
  while (!subjects.empty()) subjects = subjects.subspan(run_until_broken(subjects, job, choices));
}

/// A machine without UCX is no fault of a module's.
bool can_connect(const JobOptions& job, const SessionChoices& choices) {
  return run_team(job, job.ranks, [&](Team& team) {
           Session{team, choices, {}}.finish();
           return 0;
         }) == 0;
}

}  // namespace

void check_runs(std::vector<Subject>& subjects, tutti_registry_t* registry, const VerifyOptions& options) {
  std::vector<Subject*> runnable;
  for (Subject& subject : subjects) {
    if (subject.launches()) continue;
    if (!subject.plans.failure.empty()) {
      subject.runs.skipped = "its plans are wrong";
    } else if (subject.is_custom() &&
               (subject.variant.flags & (TUTTI_VARIANT_OWN_STEPS | TUTTI_VARIANT_OWN_LAUNCH)) != 0) {
      subject.runs.skipped = "only its module knows the right result";
    } else {
      runnable.push_back(&subject);
    }
  }
  const Params params{options.params};
  JobOptions job{.home = options.home, .launch = "threads"};
  SessionChoices choices = choose_session(job, {.time_ms = 0}, 2);
  choices.tutti.registry = registry;
  choices.tutti.params = &params;
  for (const int ranks : {1, 2, 3, 4, 5, 8}) {
    job.ranks = ranks;
    std::erase_if(runnable, [](const Subject* subject) { return !subject->runs.failure.empty(); });
    run_all(runnable, job, choices);
  }
  // What declines a single machine gets two, joined by the network.
  std::erase_if(runnable,
                [](const Subject* subject) { return subject->runs.checked > 0 || !subject->runs.failure.empty(); });
  job.ranks = 4;
  choices.tutti.ranks_per_machine = 2;
  if (!runnable.empty() && can_connect(job, choices)) run_all(runnable, job, choices);
}

}  // namespace tutti::tools
