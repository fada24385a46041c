#include "launch/processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

class Supervisor {
 public:
  explicit Supervisor(std::chrono::milliseconds grace) : grace_{grace} {
    std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, exit codes would be lost.
    sigemptyset(&watched_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&watched_, signal);  // Honours nohup.
    }
    pthread_sigmask(SIG_BLOCK, &watched_, &original_);
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { send(SIGKILL); }

  pid_t start(std::vector<std::string> command, const Environment& environment) {
    // A group of its own lets signals reach a rank's children, but only the terminal's group may read the terminal.
    const bool own_group = !children_.empty() || isatty(STDIN_FILENO) == 0;
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid < 0) throw Problem{"cannot start rank {}: {}", children_.size(), describe_errno(errno)};
    if (own_group) setpgid(pid, pid);  // In both processes, so that neither runs ahead of it.
    if (pid == 0) become_rank(command, environment, parent);
    children_.push_back({pid, own_group, true});
    return pid;
  }

  int wait() {
    while (reap()) {
      siginfo_t info{};
      const int signal = next_signal(info);
      if (signal > 0 && signal != SIGCHLD) pass_on(signal, info.si_code == SI_KERNEL);
      if (deadline_ && Clock::now() >= *deadline_) escalate();
    }
    return code_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Child {
    pid_t pid;
    bool own_group;
    bool running;
  };

  [[noreturn]] void become_rank(std::vector<std::string>& command, const Environment& environment, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (!children_.empty()) {
      const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
      if (nothing >= 0) dup2(nothing, STDIN_FILENO);
    }
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    std::vector<char*> arguments(command.size() + 1);
    std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    pthread_sigmask(SIG_SETMASK, &original_, nullptr);
    execvp(arguments.front(), arguments.data());
    const int error = errno;
    if (children_.empty()) fmt::print(stderr, "tutti: cannot run {}: {}\n", command.front(), describe_errno(error));
    _exit(error == ENOENT ? 127 : 126);
  }

  int next_signal(siginfo_t& info) const {
    if (!deadline_) return sigwaitinfo(&watched_, &info);
    const std::chrono::nanoseconds left = std::max(*deadline_ - Clock::now(), Clock::duration{});
    const timespec timeout{left.count() / 1'000'000'000, left.count() % 1'000'000'000};
    return sigtimedwait(&watched_, &info, &timeout);
  }

  /// Returns whether any rank still runs.
  bool reap() {
    bool any = false;
    for (std::size_t rank = 0; rank < children_.size(); ++rank) {
      Child& child = children_[rank];
      if (!child.running) continue;
      siginfo_t info{};
      if (waitid(P_PID, child.pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == 0) {
        any = true;
        continue;
      }
      if (info.si_code != CLD_EXITED || info.si_status != 0) note_failure(rank, info);
      // Until the rank is reaped, its id cannot name another group.
      if (deadline_ && child.own_group) kill(-child.pid, SIGKILL);
      waitpid(child.pid, nullptr, 0);
      child.running = false;
    }
    return any;
  }

  void note_failure(std::size_t rank, const siginfo_t& info) {
    const bool exited = info.si_code == CLD_EXITED;
    if (code_ == 0) code_ = exited ? info.si_status : 128 + info.si_status;
    if (deadline_) return;
    fmt::print(stderr, "tutti: rank {} {}\n", rank,
               exited ? fmt::format("exited with code {}", info.si_status)
                      : fmt::format("was killed by signal {} ({})", info.si_status, strsignal(info.si_status)));
    deadline_ = Clock::now() + grace_;
  }

  void pass_on(int signal, bool from_terminal) {
    send(signal, from_terminal);
    if (signal == SIGTSTP) raise(SIGSTOP);
    const bool ends_job = signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
    if (ends_job && !deadline_) deadline_ = Clock::now() + grace_;
  }

  void escalate() {
    if (!terminated_) fmt::print(stderr, "tutti: stopping the remaining ranks\n");
    send(terminated_ ? SIGKILL : SIGTERM);
    terminated_ = true;
    deadline_ = Clock::now() + std::max(grace_, std::chrono::milliseconds{100});
  }

  void send(int signal, bool from_terminal = false) const {
    for (const Child& child : children_) {
      if (child.running && (child.own_group || !from_terminal)) kill(child.own_group ? -child.pid : child.pid, signal);
    }
  }

  std::chrono::milliseconds grace_;
  sigset_t watched_{};
  sigset_t original_{};
  std::vector<Child> children_;
  std::optional<Clock::time_point> deadline_;  ///< Set once the job is ending.
  bool terminated_ = false;
  int code_ = 0;
};

}  // namespace

int run_processes(const std::vector<std::string>& command, const std::vector<Environment>& ranks,
                  std::chrono::milliseconds grace, bool verbose) {
  std::fflush(nullptr);
  Supervisor supervisor{grace};
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const pid_t pid = supervisor.start(command, ranks[rank]);
    if (verbose) fmt::print(stderr, "tutti: rank {} is process {}\n", rank, pid);
  }
  return supervisor.wait();
}

}  // namespace tutti::tools
