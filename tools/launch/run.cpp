#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <optional>

#include "commands.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "launch/processes.hpp"
#include "launch/recoveries.hpp"

namespace tutti::tools {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

/// Keeps the kernel from giving a loopback port to anyone else. The ranks can still listen there, since this does not.
class ReservedPort {
 public:
  ReservedPort() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    const int on = 1;
    if (setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 || bind(socket_, generic, length) != 0 ||
        getsockname(socket_, generic, &length) != 0) {
      const int error = errno;
      close(socket_);
      throw Problem{"cannot find a free port on {}: {}; is loopback up?", kLoopback, describe_errno(error)};
    }
    port_ = ntohs(address.sin_port);
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { close(socket_); }

  [[nodiscard]] int port() const { return port_; }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int port_ = 0;
};

int free_port() { return ReservedPort{}.port(); }

std::string inherited(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The folder of the NCCL replacement that belongs to the loaded libtutti, installed or in a build tree.
std::string nccl_folder() {
  Dl_info library{};
  dladdr(tutti_status_name(TUTTI_OK), &library);
  const std::string path = library.dli_fname != nullptr ? library.dli_fname : "";
  const std::string folder = path.substr(0, path.rfind('/'));
  for (const char* relative : {"/tutti/nccl", "/../nccl"}) {
    std::array<char, PATH_MAX> real{};
    const std::string candidate = folder + relative;
    if (access((candidate + "/libnccl.so.2").c_str(), R_OK) == 0 && realpath(candidate.c_str(), real.data())) {
      return real.data();
    }
  }
  throw Problem{"--nccl needs {}/tutti/nccl/libnccl.so.2, which is missing; build and install all of Tutti", folder};
}

void put_first(Environment& environment, const char* name, const std::string& entry) {
  const std::string rest = inherited(name);
  environment[name] = rest.empty() ? entry : entry + ":" + rest;
}

void add_nccl(Environment& environment, int ranks, int taken_port) {
  const std::string folder = nccl_folder();
  put_first(environment, "LD_LIBRARY_PATH", folder);
  // A program's RPATH beats LD_LIBRARY_PATH, hence the preload, whose list cannot hold a path with a space.
  put_first(environment, "LD_PRELOAD",
            folder.find(' ') == std::string::npos ? folder + "/libnccl.so.2" : "libnccl.so.2");
  // What torchrun would set, so that PyTorch's env:// start works. The port is not kept, since a program that listens
  // without SO_REUSEADDR could then not have it.
  int port = free_port();
  while (port == taken_port) port = free_port();
  environment["MASTER_ADDR"] = kLoopback;
  environment["MASTER_PORT"] = std::to_string(port);
  environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] = std::to_string(ranks);
}

/// The user's folder, or a new one. Empty if the user has turned the recorder off.
std::string record_folder() {
  if (const char* chosen = std::getenv("TUTTI_RECORD")) return std::string{trim(chosen)};
  const std::string parent = inherited("TMPDIR").empty() ? "/tmp" : inherited("TMPDIR");
  std::string folder = parent + "/tutti-records-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    throw Problem{"cannot make a folder for the flight records in {}: {}; set TMPDIR or TUTTI_RECORD", parent,
                  describe_errno(errno)};
  }
  return folder;
}

}  // namespace

int run_command(const RunOptions& options) {
  std::optional<ReservedPort> lobby;  // It opens and closes as the job changes.
  if (options.elastic) lobby.emplace();
  std::optional<ReservedPort> root;  // Rank 0 may take long to start.
  const int port = options.port != 0 ? options.port : root.emplace().port();
  Environment shared{{"TUTTI_SIZE", std::to_string(options.ranks)},
                     {"TUTTI_ROOT", fmt::format("{}:{}", kLoopback, port)}};
  if (trim(inherited("TUTTI_TOKEN")).empty()) shared["TUTTI_TOKEN"] = random_token();
  if (lobby) {
    // With a lobby of the user's, newcomers may come from elsewhere too.
    const bool has_lobby = !trim(inherited("TUTTI_LOBBY")).empty();
    shared["TUTTI_LOBBY"] = has_lobby ? inherited("TUTTI_LOBBY") : fmt::format("{}:{}", kLoopback, lobby->port());
    const std::string& records = shared["TUTTI_RECORD"] = record_folder();
    if (!records.empty()) fmt::print(stderr, "tutti: flight records for `tutti report` go to {}\n", records);
  }
  if (options.nccl) add_nccl(shared, options.ranks, port);
  if (options.verbose) fmt::print(stderr, "tutti: TUTTI_ROOT={}\n", shared["TUTTI_ROOT"]);
  if (options.verbose && lobby) fmt::print(stderr, "tutti: TUTTI_LOBBY={}\n", shared["TUTTI_LOBBY"]);

  std::vector<Environment> ranks(options.ranks, shared);
  for (int rank = 0; rank < options.ranks; ++rank) {
    Environment& own = ranks[rank];
    own["TUTTI_RANK"] = own["TUTTI_LOCAL_RANK"] = std::to_string(rank);
    if (options.nccl) own["RANK"] = own["LOCAL_RANK"] = std::to_string(rank);
  }
  return run_processes(options.command, ranks,
                       {.grace = std::chrono::milliseconds{options.grace_ms},
                        .elastic = options.elastic,
                        .most_replacements = options.max_replacements < 0 ? options.ranks : options.max_replacements,
                        .verbose = options.verbose});
}

}  // namespace tutti::tools
