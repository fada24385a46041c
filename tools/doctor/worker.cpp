// A worker: it reads steps from its parent, one to a line, and answers each.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <mutex>
#include <utility>

#include "common/shared_library.hpp"
#include "doctor/probe.hpp"
#include "doctor/workers.hpp"

namespace tutti::tools::doctor {
namespace {

/// Keeps the library's warnings, which alone tell of what goes wrong after a communicator is created.
class LogReader {
 public:
  LogReader() { require(tutti_log_set_callback(TUTTI_LOG_WARN, hear, this)); }
  LogReader(const LogReader&) = delete;
  LogReader& operator=(const LogReader&) = delete;
  ~LogReader() { tutti_log_set_callback(TUTTI_LOG_OFF, nullptr, nullptr); }

  /// Adds the warnings since the last call to a reply, but for the fallbacks that it lists already.
  void pass_on(Json& reply) {
    const std::lock_guard lock{mutex_};
    for (const Json& fallback : reply.value("fallbacks", Json::array()))
      std::erase(warnings_, fallback.at("text").get<std::string>());
    if (warnings_.size() > kMostWarnings) warnings_.resize(kMostWarnings);
    if (!warnings_.empty()) reply["warnings"] = std::exchange(warnings_, {});
  }

  [[nodiscard]] bool has_heard(const std::string& start) {
    const std::lock_guard lock{mutex_};
    return std::ranges::any_of(lines_, [&](const std::string& each) { return each.starts_with(start); });
  }

 private:
  static constexpr std::size_t kMostWarnings = 4;

  static void hear(void* self, std::int32_t level, std::int32_t /*rank*/, const char* text) {
    if (level != TUTTI_LOG_WARN) return;
    auto& reader = *static_cast<LogReader*>(self);
    const std::lock_guard lock{reader.mutex_};
    reader.lines_.emplace_back(text);
    reader.warnings_.emplace_back(text);
  }

  std::mutex mutex_;
  Words lines_;
  Words warnings_;  // Not yet passed on.
};

Json survey(const Json& step) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  Json reply{{"host", host.data()}};
  try {
    if (step.at("home") != "host") reply["gpu"] = cuda().device_count > 0;
  } catch (const Problem& problem) {
    reply["gpu_error"] = problem.what();
  }
  if (step.at("local_rank") != 0) return reply;
  Json& system = reply["system"] = describe_system();
  if (step.at("rank") == 0) return reply;
  for (const char* same_everywhere : {"modules", "settings", "link_costs"}) system.erase(same_everywhere);
  return reply;
}

Json open_rendezvous(const Json& step) {
  if (step.at("rank") != 0) return Json::object();
  tutti_id_t id{};
  require(tutti_id_create(&id));
  return {{"id", id.bytes}};
}

/// Loading UCX changes a process, so this is the last thing that a worker does.
Json look_for_ucx() {
  setenv("UCX_MEM_MMAP_HOOK_MODE", "none", 1);
  const char* named = std::getenv("TUTTI_UCX_LIBRARY");
  try {
    const SharedLibrary ucx{named != nullptr && *named != '\0' ? named : "libucp.so.0"};
    return Json::object();
  } catch (const Problem& problem) {
    return {{"ucx_error", problem.what()}};
  }
}

class Worker {
 public:
  /// Answers steps until the parent hangs up. A failed communicator is of no more use, so an error ends the process.
  void serve() {
    for (std::string line; std::getline(std::cin, line);) {
      try {
        Json reply = perform(Json::parse(line));
        log_.pass_on(reply);
        answer(reply);
      } catch (const std::exception& error) {
        answer({{"error", fmt::format("failed: {}", error.what())}});
        if (probe_) probe_->abort();
        std::_Exit(0);
      }
    }
    if (probe_) probe_->abort();
  }

 private:
  static void answer(const Json& reply) {
    const std::string line = json_line(reply) + "\n";
    if (write(STDIN_FILENO, line.data(), line.size()) != std::ssize(line)) std::_Exit(1);
  }

  Json perform(const Json& step) {
    const std::string name = step.at("name");
    if (name == "survey") return survey(step);
    if (name == "open") return open_rendezvous(step);
    if (name == "connect") probe_ = std::make_unique<Probe>(step);
    if (!probe_) throw Problem{"the step {} came before the ranks were connected", name};
    if (name == "exchange") return exchange(step);
    if (name == "candidates") return probe_->list_candidates(step);
    if (name == "call") return probe_->call(step);
    return name == "finish" ? finish(step) : probe_->describe();
  }

  Json exchange(const Json& step) {
    Json reply = probe_->exchange(step);
    // Both ranks may have a card, and UCX still fall back to TCP.
    const int peer = step.at("partners").at(step.at("rank").get<int>());
    if (log_.has_heard(fmt::format("UCX reaches rank {} only over TCP", peer))) reply["carrier"] = "tcp";
    return reply;
  }

  Json finish(const Json& step) {
    probe_->finish();
    probe_.reset();
    return step.at("machines") == 1 && step.at("rank") == 0 ? look_for_ucx() : Json::object();
  }

  LogReader log_;
  std::unique_ptr<Probe> probe_;
};

}  // namespace

int run_worker() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};  // Thousands of ranks may crash alike, and writing a core file looks like a hang.
  setrlimit(RLIMIT_CORE, &no_core);
  Worker{}.serve();
  return 0;
}

}  // namespace tutti::tools::doctor
