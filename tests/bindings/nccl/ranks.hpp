#pragma once

#include <doctest/doctest.h>

#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "bindings/nccl/handles.hpp"
#include "tests/support/process.hpp"

#define REQUIRE_NCCL(call) REQUIRE_MESSAGE((call) == ncclSuccess, tutti::test::last_nccl_error())

namespace tutti::test {

inline std::string last_nccl_error() { return ncclGetLastError(nullptr); }

inline bool last_error_has(const char* words) {
  const bool found = last_nccl_error().find(words) != std::string::npos;
  if (!found) MESSAGE("the last error is: ", last_nccl_error());
  return found;
}

/// The communicator behind a handle, to ask Tutti what the shim made of a setting.
inline tutti_comm_t* tutti_comm_of(ncclComm_t comm) { return comm->comm->raw(); }

inline std::string last_algorithm(ncclComm_t comm) {
  tutti_call_info_t call{.struct_size = sizeof call};
  REQUIRE(tutti_comm_last_call(tutti_comm_of(comm), &call) == TUTTI_OK);
  return static_cast<const char*>(call.algorithm);
}

/// Keeps the ranks on the host, where a call is complete when it returns, and on loopback.
struct OnHost {
  ScopedVariable no_gpu{"CUDA_VISIBLE_DEVICES", "-1"};
  ScopedVariable no_twin{"TUTTI_INTERFACE", ""};
  ScopedVariable loopback{"NCCL_SOCKET_IFNAME", "=lo"};
  ScopedVariable timeout{"TUTTI_TIMEOUT_MS", "30000"};
};

/// All ranks of a communicator, driven by one thread.
struct NcclRanks {
  explicit NcclRanks(int size, const int* devices = nullptr) : comms(size) {
    REQUIRE_NCCL(ncclCommInitAll(comms.data(), size, devices));
  }
  NcclRanks(const NcclRanks&) = delete;
  NcclRanks& operator=(const NcclRanks&) = delete;
  ~NcclRanks() {
    for (ncclComm_t comm : comms) ncclCommDestroy(comm);
  }

  /// Calls `body(rank, comm)` for each rank inside one group, and gives the result of its end.
  template <typename Body>
  ncclResult_t grouped(Body body) {
    ncclGroupStart();
    for (std::size_t rank = 0; rank < comms.size(); ++rank) body(static_cast<int>(rank), comms[rank]);
    return ncclGroupEnd();
  }

  std::vector<ncclComm_t> comms;
};

/// Polls as a program does with a non-blocking communicator, for as long as the answer is `passing`.
inline ncclResult_t state_after(ncclResult_t passing, ncclComm_t comm) {
  ncclResult_t state = passing;
  for (int polls = 0; state == passing && polls < 30000; ++polls) {
    REQUIRE_NCCL(ncclCommGetAsyncError(comm, &state));
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return state;
}

}  // namespace tutti::test
