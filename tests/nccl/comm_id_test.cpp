#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/nccl/ranks.hpp"

using namespace tutti::test;

namespace {

std::string free_address() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  const int probe = ::socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(::bind(probe, reinterpret_cast<sockaddr*>(&address), length) == 0);
  REQUIRE(::getsockname(probe, reinterpret_cast<sockaddr*>(&address), &length) == 0);
  ::close(probe);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

ncclResult_t join_with_own_id(ncclComm_t& comm, int size, int rank, ncclConfig_t config = {}) {
  ncclUniqueId id{};
  const ncclResult_t result = ncclGetUniqueId(&id);
  return result != ncclSuccess ? result : ncclCommInitRankConfig(&comm, size, id, rank, &config);
}

}  // namespace

TEST_CASE_FIXTURE(OnHost, "ranks that each make their own id meet at NCCL_COMM_ID, one communicator after another") {
  const ScopedVariable address{"NCCL_COMM_ID", free_address().c_str()};
  const auto run_rank = [](int rank) {
    std::array<ncclComm_t, 4> comms{};
    for (int round = 0; round < 4; ++round) {
      CHECK_MESSAGE(join_with_own_id(comms.at(round), 3, rank) == ncclSuccess, last_nccl_error());
      int value = (10 * round) + rank;
      CHECK(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comms.at(round), nullptr) == ncclSuccess);
      CHECK(value == (30 * round) + 3);
      // The first two are gone when the next is made, and the third is not.
      if (round < 2) CHECK(ncclCommDestroy(std::exchange(comms.at(round), nullptr)) == ncclSuccess);
    }
    for (ncclComm_t comm : comms) CHECK(ncclCommDestroy(comm) == ncclSuccess);
  };
  const std::array others{std::jthread{run_rank, 1}, std::jthread{run_rank, 2}};
  run_rank(0);
}

TEST_CASE_FIXTURE(OnHost, "a rank cannot create two communicators at NCCL_COMM_ID at once") {
  const ScopedVariable address{"NCCL_COMM_ID", free_address().c_str()};
  ncclComm_t first = nullptr;
  ncclComm_t second = nullptr;
  CHECK(join_with_own_id(first, 2, 0, {.blocking = 0}) == ncclInProgress);
  CHECK(join_with_own_id(second, 2, 0, {.blocking = 0}) == ncclInvalidUsage);
  CHECK(last_error_has("one after another"));
  REQUIRE_NCCL(ncclCommAbort(first));
}

TEST_CASE_FIXTURE(OnHost, "errors at NCCL_COMM_ID name it") {
  const ScopedVariable timeout_ms{"TUTTI_TIMEOUT_MS", "100"};
  for (const std::string& text :
       {std::string{"no\nport"}, std::string{"127.0.0.1:port"}, std::string(200, ':'), free_address()}) {
    const ScopedVariable address{"NCCL_COMM_ID", text.c_str()};
    ncclComm_t comm = nullptr;
    CHECK(join_with_own_id(comm, 2, 0) != ncclSuccess);
    CHECK(last_error_has("NCCL_COMM_ID"));
    CHECK(last_nccl_error().find("TUTTI_ROOT") == std::string::npos);
    CHECK(last_nccl_error().find('\n') == std::string::npos);
  }
}
