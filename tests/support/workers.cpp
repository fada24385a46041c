#include "tests/support/workers.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <vector>

namespace tutti::test {
namespace {

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error{errno, std::generic_category(), "socketpair"};
  }
  return ends;
}

template <class T>
void send_value(int socket, const T& value) {
  send(socket, &value, sizeof value, MSG_NOSIGNAL);
}

template <class T>
bool receive_value(int socket, T& value) {
  return recv(socket, &value, sizeof value, 0) == sizeof value;
}

/// To the fork server: reap `pid`, or with none, start a worker on the socket that comes along.
struct ServerCommand {
  pid_t pid = 0;
  iovec data{&pid, sizeof pid};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

[[noreturn]] void run_worker(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (PackedBody packed{}; receive_value(socket, packed); send_value(socket, true)) {
    run_body(packed);
    if (packed.rank.world.exits) break;
  }
  std::exit(EXIT_SUCCESS);  // Not _exit: the sanitizers report here.
}

[[noreturn]] void run_fork_server(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int number : {SIGINT, SIGILL, SIGFPE, SIGTERM, SIGABRT, SIGSEGV})
    std::signal(number, SIG_DFL);  // doctest's.
  while (true) {
    ServerCommand command;
    if (recvmsg(socket, &command.message, 0) <= 0) _exit(EXIT_SUCCESS);
    int answer = 0;
    if (command.pid != 0) {
      waitpid(command.pid, &answer, 0);
    } else {
      int worker_socket = -1;
      std::memcpy(&worker_socket, CMSG_DATA(CMSG_FIRSTHDR(&command.message)), sizeof worker_socket);
      answer = fork();
      if (answer == 0) {
        close(socket);
        run_worker(worker_socket);
      }
      close(worker_socket);
    }
    send_value(socket, answer);
  }
}

std::string describe_end(int status) {
  return WIFSIGNALED(status) ? fmt::format("its process died of signal {}", WTERMSIG(status))
                             : fmt::format("its process exited with status {}", WEXITSTATUS(status));
}

}  // namespace

Workers& Workers::instance() {
  static Workers workers;
  return workers;
}

Workers::Workers() {
  const auto [ours, theirs] = socket_pair();
  std::fflush(nullptr);
  fork_server_pid_ = fork();
  if (fork_server_pid_ < 0) throw std::system_error{errno, std::generic_category(), "fork"};
  if (fork_server_pid_ == 0) {
    close(ours);
    run_fork_server(theirs);
  }
  close(theirs);
  fork_server_ = ours;
}

Workers::~Workers() {
  bool clean = true;
  for (const Worker& worker : workers_) {
    if (worker.pid != 0) shutdown(worker.socket, SHUT_RDWR);
  }
  for (Worker& worker : workers_) clean = (worker.pid == 0 || reap(worker) == 0) && clean;
  close(fork_server_);
  waitpid(fork_server_pid_, nullptr, 0);
  if (clean) return;
  std::puts("FAILED: a rank's process did not exit cleanly");
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

void Workers::start(Worker& worker) const {
  const auto [ours, theirs] = socket_pair();
  ServerCommand command;
  cmsghdr* header = CMSG_FIRSTHDR(&command.message);
  header->cmsg_len = CMSG_LEN(sizeof theirs);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &theirs, sizeof theirs);
  sendmsg(fork_server_, &command.message, MSG_NOSIGNAL);
  close(theirs);
  pid_t pid = 0;
  if (!receive_value(fork_server_, pid) || pid <= 0) throw std::runtime_error{"cannot fork a rank's process"};
  worker = {ours, pid};
}

int Workers::reap(Worker& worker) const {
  int status = -1;
  send_value(fork_server_, worker.pid);
  receive_value(fork_server_, status);
  close(worker.socket);
  worker = {};
  return status;
}

void Workers::run(PackedBody packed) {
  const World world = packed.rank.world;
  for (packed.rank.index = 0; packed.rank.index < world.ranks; ++packed.rank.index) {
    Worker& worker = workers_[packed.rank.index];
    if (worker.pid == 0) start(worker);
    send_value(worker.socket, packed);
  }
  await(world);
  if (board().failures == 0) return;
  // A failure may have spoilt the processes' CUDA contexts.
  for (Worker& worker : workers_) {
    if (worker.pid == 0) continue;
    kill(worker.pid, SIGKILL);
    reap(worker);
  }
}

void Workers::await(const World& world) {
  std::vector<pollfd> running;
  running.reserve(world.ranks);
  for (int rank = 0; rank < world.ranks; ++rank) running.push_back({workers_[rank].socket, POLLIN, 0});
  const std::int64_t deadline = now_ms() + 1000LL * world.seconds;
  for (int left = world.ranks; left > 0;) {
    const bool late = poll(running.data(), running.size(), 100) == 0 && now_ms() > deadline;
    for (int rank = 0; rank < world.ranks; ++rank) {
      if (running[rank].fd < 0 || (running[rank].revents == 0 && !late)) continue;
      if (bool done = false; late) {
        record_failure(board().records[rank], fmt::format("it hangs after {} s", world.seconds));
      } else if (!receive_value(running[rank].fd, done)) {
        const int status = reap(workers_[rank]);
        const bool killed = rank == world.mortal && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (!killed && (!world.exits || status != 0)) record_failure(board().records[rank], describe_end(status));
        board().records[rank].gone = true;
      }
      running[rank].fd = -1;
      --left;
    }
  }
}

}  // namespace tutti::test
