#include "doctor/workers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace tutti::tools::doctor {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kPollTime{200};
/// After one worker's error, the others get this many polls to report theirs.
constexpr int kPollsAfterError = 10;
constexpr milliseconds kTimeToDie{5000};

/// A failure spreads to all ranks. These rank how likely it is that a rank's error was the first.
enum Blame : std::uint8_t { kNoError, kFollowsAnother, kSilent, kOwnError, kDied };

Blame blame_for(const Json& reply) {
  if (!reply.contains("error")) return kNoError;
  if (reply.contains("output")) return kDied;
  if (reply.contains("silent")) return kSilent;
  const std::string error = reply.at("error");
  const auto has = [&](tutti_status_t status) { return error.find(tutti_status_name(status)) != std::string::npos; };
  return has(TUTTI_ERROR_PEER_LOST) || has(TUTTI_ERROR_ABORTED) || has(TUTTI_ERROR_TIMEOUT) ? kFollowsAnother
                                                                                            : kOwnError;
}

}  // namespace

Workers::Workers(Team& team, Environment environment, std::function<void()> on_wait)
    : team_{team}, environment_{std::move(environment)}, on_wait_{std::move(on_wait)} {
  environment_.try_emplace("TUTTI_LOCAL_RANK", std::to_string(team.local_rank()));
}

void Workers::restart(const Environment& changes) { obey(share({{"restart", changes}})); }

Replies Workers::run(const Json& step, milliseconds limit) {
  return obey(share({{"step", step}, {"limit", limit.count()}}));
}

Replies Workers::stop(milliseconds limit) { return obey(share({{"stop", true}, {"limit", limit.count()}})); }

void Workers::dismiss(int code) {
  share({{"exit", code}});
  team_.barrier();
}

int Workers::follow() {
  Json order = share({});
  for (; !order.contains("exit"); order = share({})) obey(order);
  team_.barrier();
  return order.at("exit");
}

Json Workers::share(const Json& order) {
  std::string text = json_line(order);
  std::uint64_t bytes = text.size();
  team_.broadcast(&bytes, sizeof bytes);
  text.resize(bytes);
  team_.broadcast(text.data(), bytes);
  return Json::parse(text);
}

Replies Workers::obey(const Json& order) {
  if (order.contains("restart")) {
    Environment environment = order.at("restart");
    environment.insert(environment_.begin(), environment_.end());
    process_.reset();
    process_ = std::make_unique<WorkerProcess>(environment);
    return {};
  }
  const milliseconds limit{order.at("limit").get<std::int64_t>()};
  if (order.contains("step")) return collect(await(order.at("step"), limit));
  const std::string end = process_->stop(limit);
  return collect(end.empty() ? Json::object() : Json{{"error", end}, {"output", process_->output()}});
}

Json Workers::await(Json step, milliseconds limit) {
  step.update({{"rank", team_.rank()}, {"ranks", team_.size()}, {"local_rank", team_.local_rank()}});
  process_->send(json_line(step));
  const Clock::time_point start = Clock::now();
  Json reply;
  // The ranks compare notes after each poll, so they stop together, and their own communicator never times out.
  for (int polls_left = kPollsAfterError; polls_left > 0;) {
    if (reply.is_null()) {
      if (const std::optional<std::string> line = process_->receive(kPollTime)) {
        reply = Json::parse(*line, nullptr, false);
        if (!reply.is_object()) reply = {{"error", "gave an answer that cannot be read"}};
      } else if (process_->has_hung_up()) {
        const std::string end = process_->stop(kTimeToDie);
        reply = {{"error", end.empty() ? "exited" : end}, {"output", process_->output()}};
      }
    }
    std::array flags{reply.is_null() ? 1.0 : 0.0, reply.contains("error") ? 1.0 : 0.0,
                     Clock::now() - start > limit ? 1.0 : 0.0};
    team_.maximum(flags);
    const auto [any_busy, any_error, late] = flags;
    if (any_busy == 0 || late != 0) break;
    if (any_error != 0) --polls_left;
    on_wait_();
  }
  if (!reply.is_null()) return reply;
  return {{"error", fmt::format("gave no answer in {:.0f} s", microseconds_since(start) / 1e6)}, {"silent", true}};
}

Replies Workers::collect(const Json& reply) {
  // Most replies are empty, and rank 0's own are the longest, so neither travels.
  const Words texts = team_.gather(team_.rank() == 0 || reply.empty() ? "" : json_line(reply));
  Replies replies;
  Blame worst = kFollowsAnother;
  for (int rank = 0; rank < std::ssize(texts); ++rank) {
    const std::string& text = texts[rank];
    replies.of.push_back(rank == 0 ? reply : text.empty() ? Json::object() : Json::parse(text));
    const Blame blame = blame_for(replies.of.back());
    if (blame > worst) replies.culprits.clear();
    worst = std::max(worst, blame);
    if (blame == worst) replies.culprits.push_back(rank);
  }
  return replies;
}

}  // namespace tutti::tools::doctor
