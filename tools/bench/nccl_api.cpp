#include "bench/nccl_api.hpp"

#include "common/shared_library.hpp"

namespace tutti::tools {

std::string load_nccl(const std::string& path) {
  const SharedLibrary library{path};
  library.need(nccl.get_version, "ncclGetVersion");
  library.need(nccl.get_error_string, "ncclGetErrorString");
  library.need(nccl.get_last_error, "ncclGetLastError");
  library.need(nccl.get_unique_id, "ncclGetUniqueId");
  library.need(nccl.comm_init_rank, "ncclCommInitRank");
  library.need(nccl.comm_destroy, "ncclCommDestroy");
  library.need(nccl.comm_abort, "ncclCommAbort");
  library.need(nccl.comm_get_async_error, "ncclCommGetAsyncError");
  library.need(nccl.group_start, "ncclGroupStart");
  library.need(nccl.group_end, "ncclGroupEnd");
  library.need(nccl.all_reduce, "ncclAllReduce");
  library.need(nccl.reduce, "ncclReduce");
  library.need(nccl.reduce_scatter, "ncclReduceScatter");
  library.need(nccl.all_gather, "ncclAllGather");
  library.need(nccl.broadcast, "ncclBroadcast");
  library.need(nccl.send, "ncclSend");
  library.need(nccl.recv, "ncclRecv");
  library.find(nccl.all_to_all, "ncclAlltoAll");
  library.find(nccl.gather, "ncclGather");
  library.find(nccl.scatter, "ncclScatter");
  library.find(nccl.mem_alloc, "ncclMemAlloc");
  library.find(nccl.mem_free, "ncclMemFree");
  library.find(nccl.window_register, "ncclCommWindowRegister");
  library.find(nccl.window_deregister, "ncclCommWindowDeregister");
  library.find(nccl.comm_register, "ncclCommRegister");
  library.find(nccl.comm_deregister, "ncclCommDeregister");
  library.find(nccl.create_pre_mul_sum, "ncclRedOpCreatePreMulSum");
  library.find(nccl.destroy_op, "ncclRedOpDestroy");
  int version = 0;
  check_nccl(nccl.get_version(&version), "tell its version");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string nccl_error(int result) {
  return fmt::format("{}; {}", nccl.get_error_string(result), nccl.get_last_error(nullptr));
}

void check_nccl(int result, const char* action) {
  if (result != 0) throw Problem{"NCCL cannot {}: {} (NCCL_DEBUG=WARN tells more)", action, nccl_error(result)};
}

void* create_nccl_comm(Team& team) {
  NcclId id{};
  if (team.rank() == 0) check_nccl(nccl.get_unique_id(&id), "make an id");
  team.broadcast(&id, sizeof id);
  void* comm = nullptr;
  check_nccl(nccl.comm_init_rank(&comm, team.size(), id, team.rank()), "create a communicator");
  return comm;
}

}  // namespace tutti::tools
