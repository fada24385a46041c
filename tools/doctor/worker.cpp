// A worker: it reads steps from its parent, one to a line, and answers each.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <mutex>
#include <utility>

#include "common/shared_library.hpp"
#include "doctor/probe.hpp"
#include "doctor/workers.hpp"

namespace tutti::tools::doctor {
namespace {

/// Listens to the library's log, which alone tells of some fallbacks.
class LogReader {
 public:
  LogReader() { require(tutti_log_set_callback(TUTTI_LOG_INFO, hear, this)); }
  LogReader(const LogReader&) = delete;
  LogReader& operator=(const LogReader&) = delete;
  ~LogReader() { tutti_log_set_callback(TUTTI_LOG_OFF, nullptr, nullptr); }

  /// Adds the warnings since the last call to a reply.
  void pass_on(Json& reply) {
    const std::lock_guard lock{mutex_};
    if (!warnings_.empty()) reply["warnings"] = std::exchange(warnings_, {});
  }

  /// The rest of the first line that starts with `start`, or nothing.
  [[nodiscard]] std::string after(const std::string& start) {
    const std::lock_guard lock{mutex_};
    const auto line = std::ranges::find_if(lines_, [&](const std::string& each) { return each.starts_with(start); });
    return line == lines_.end() ? "" : line->substr(start.size());
  }

 private:
  static constexpr std::size_t kMostWarnings = 4;

  static void hear(void* self, std::int32_t level, std::int32_t /*rank*/, const char* text) {
    auto& reader = *static_cast<LogReader*>(self);
    const std::lock_guard lock{reader.mutex_};
    if (level == TUTTI_LOG_INFO) reader.lines_.emplace_back(text);
    if (level == TUTTI_LOG_WARN && reader.warnings_.size() < kMostWarnings) reader.warnings_.emplace_back(text);
  }

  std::mutex mutex_;
  Words lines_;
  Words warnings_;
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
  // The kernel lists a card even if its ports are down, or libibverbs is missing.
  system["rdma_cards"] = Json::array();
  std::error_code absent;
  for (const auto& card : std::filesystem::directory_iterator{"/sys/class/infiniband", absent})
    system["rdma_cards"].push_back(card.path().filename().string());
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
    if (reply.value("carrier", "") != "rdma") return reply;
    // Both ranks have a card, but UCX falls back to TCP if it cannot use them. It lists its transports as
    // "rc_mlx5/...".
    const int peer = step.at("partners").at(step.at("rank").get<int>());
    const std::string transports = log_.after(fmt::format("reaches rank {} by ", peer));
    const auto uses = [&](const char* name) { return transports.find(name) != std::string::npos; };
    if (uses("tcp/") && !uses("rc_") && !uses("dc_") && !uses("ud_") && !uses("srd/")) reply["carrier"] = "tcp";
    return reply;
  }

  Json finish(const Json& step) {
    probe_->finish();
    probe_.reset();
    // A communicator logs "network: sent 9 bytes, 8 without a copy in host memory; ..." as it ends. The measured
    // one ends first.
    const bool copied = log_.after("network: sent ").find("bytes, 0 without") != std::string::npos;
    Json reply = step.at("machines") == 1 && step.at("rank") == 0 ? look_for_ucx() : Json::object();
    if (copied) reply["copied"] = true;
    return reply;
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
