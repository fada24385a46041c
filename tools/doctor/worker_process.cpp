#include "doctor/worker_process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "bench/team.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr std::chrono::milliseconds kTimeToExit{1000};
constexpr off_t kKeptOutputBytes = 2000;

std::vector<char*> null_terminated(Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

/// Returns an errno value.
int spawn(pid_t& pid, Words command, const Environment& environment, int input, int output) {
  Words variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // UCX's sockets would survive the exec.
  const int error = posix_spawn(&pid, command.front().c_str(), &actions, nullptr, null_terminated(command).data(),
                                null_terminated(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

WorkerProcess::WorkerProcess(const Environment& environment) {
  const Words command{own_path(), "doctor", "--worker"};
  std::array ends{-1, -1};
  output_ = memfd_create("worker output", MFD_CLOEXEC);
  const bool opened = output_ >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
  const int error = opened ? spawn(pid_, command, environment, ends[1], output_) : errno;
  socket_ = ends[0];
  if (opened) close(ends[1]);
  if (error == 0) return;
  if (opened) close(socket_);
  if (output_ >= 0) close(output_);
  throw Problem{"cannot start a child process: {}; see ulimit -n and -u", describe_errno(error)};
}

WorkerProcess::~WorkerProcess() {
  stop(kTimeToExit);
  close(socket_);
  close(output_);
}

void WorkerProcess::send(const std::string& line) {
  const std::string text = line + "\n";
  for (std::size_t done = 0; done < text.size() && !hung_up_;) {
    const ssize_t sent = ::send(socket_, text.data() + done, text.size() - done, MSG_NOSIGNAL);
    if (sent >= 0) done += sent;
    hung_up_ = sent < 0 && errno != EINTR;
  }
}

std::optional<std::string> WorkerProcess::receive(std::chrono::milliseconds patience) {
  pollfd readable{.fd = socket_, .events = POLLIN};
  while (!received_.ends_with('\n')) {
    if (hung_up_ || poll(&readable, 1, static_cast<int>(patience.count())) <= 0) return std::nullopt;
    std::array<char, 16384> chunk{};
    const ssize_t count = read(socket_, chunk.data(), chunk.size());
    hung_up_ = count <= 0;
    if (!hung_up_) received_.append(chunk.data(), count);
  }
  return std::exchange(received_, {});
}

std::optional<int> WorkerProcess::reap(std::chrono::milliseconds patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
  return status;
}

std::string WorkerProcess::stop(std::chrono::milliseconds grace) {
  if (pid_ == 0) return "";
  shutdown(socket_, SHUT_WR);
  const std::optional<int> status = reap(grace);
  if (!status) {
    kill(pid_, SIGKILL);
    static_cast<void>(reap(kTimeToExit));  // One that is stuck in a driver may never end.
  }
  pid_ = 0;
  if (!status) return "did not exit, and was killed";
  if (WIFSIGNALED(*status)) return fmt::format("crashed ({})", strsignal(WTERMSIG(*status)));
  return WEXITSTATUS(*status) == 0 ? "" : fmt::format("exited with code {}", WEXITSTATUS(*status));
}

std::string WorkerProcess::output() const {
  std::string text(kKeptOutputBytes, '\0');
  const off_t start = std::max<off_t>(0, lseek(output_, 0, SEEK_END) - kKeptOutputBytes);
  text.resize(std::max<ssize_t>(0, pread(output_, text.data(), text.size(), start)));
  return text;
}

}  // namespace tutti::tools::doctor
