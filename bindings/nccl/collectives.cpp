// Collectives, transfers and PreMulSum ops.
#include <cstring>
#include <optional>

#include "bindings/nccl/group.hpp"

namespace tutti::nccl {
namespace {

tutti_dtype_t dtype_of(ncclDataType_t type) {
  constexpr std::array kTypes{TUTTI_I8,  TUTTI_U8,  TUTTI_I32, TUTTI_U32,  TUTTI_I64,    TUTTI_U64,
                              TUTTI_F16, TUTTI_F32, TUTTI_F64, TUTTI_BF16, TUTTI_F8E4M3, TUTTI_F8E5M2};
  const auto index = static_cast<std::size_t>(type);
  if (index >= kTypes.size()) refuse(ncclInvalidArgument, "{} is no ncclDataType_t", static_cast<int>(type));
  return kTypes[index];
}

/// One call on its way to the C API, in the order of NCCL's arguments.
struct NcclCall {
  const char* collective;  ///< Tutti's name, or null for a transfer.
  std::size_t count;
  ncclDataType_t type;
  std::optional<ncclRedOp_t> op;
  int root;
  ncclComm_t comm;
  ncclStream stream;
  const ncclCollConfig_t* config = nullptr;
};

/// The same call in Tutti's terms.
class Call {
 public:
  explicit Call(const NcclCall& arguments) : comm{find_comm(arguments.comm)}, dtype{dtype_of(arguments.type)} {
    comm->await_background();
    if (comm->state != Comm::State::kOpen) refuse(ncclInvalidUsage, "the communicator is finalized or revoked");
    block_bytes_ = arguments.count * tutti_dtype_size(dtype);
    if (arguments.op) read_op(*arguments.op);
    if (arguments.config != nullptr) hints_ = CallHints{*arguments.config};
    options.max_blocks = hints_.max_blocks;
    if (comm->home.kind == TUTTI_HOME_DEVICE) {
      // Before the launch, where NCCL too puts it on drivers that cannot mark the launch itself.
      if (hints_.launch_event != nullptr) record_event(hints_.launch_event, arguments.stream);
      options.stream = arguments.stream;
      options.flags |= TUTTI_ON_STREAM;
    }
    if (!hints_.algorithm.empty()) {
      options.algorithm = hints_.algorithm.c_str();
    } else if (arguments.collective != nullptr) {
      options.algorithm = comm->settings.algorithm(arguments.collective);
    }
    if (options.algorithm != nullptr) options.flags |= TUTTI_PREFER;
    if (Group& group = Group::of_this_thread(); group.open()) {
      options.group = group.add_call(comm, {.struct_size = sizeof(tutti_call_facts_t),
                                            .collective = arguments.collective,
                                            .count = arguments.count,
                                            .dtype = dtype,
                                            .op = op,
                                            .root = arguments.root});
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() = default;

  /// Only for collectives in which every rank gives both buffers: there, all ranks find windows or none does.
  void use_windows(const void* send, int send_blocks, const void* recv, int recv_blocks) {
    if (block_bytes_ == 0) return;
    tutti_window_t* send_window = comm->window_of(send, block_bytes_ * send_blocks);
    tutti_window_t* recv_window = send_window != nullptr ? comm->window_of(recv, block_bytes_ * recv_blocks) : nullptr;
    if (recv_window == nullptr) return;
    options.send_window = send_window;
    options.recv_window = recv_window;
  }

  const std::shared_ptr<Comm> comm;
  const tutti_dtype_t dtype;
  tutti_op_t op = TUTTI_NO_OP;
  tutti_options_t options{.struct_size = sizeof(tutti_options_t)};

 private:
  void read_op(ncclRedOp_t given) {
    constexpr std::array kOps{TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN, TUTTI_AVG};
    if (const auto index = static_cast<std::size_t>(given); index < kOps.size()) {
      op = kOps[index];
      return;
    }
    factor_ = comm->factor(given);
    if (factor_.dtype != dtype) {
      refuse(ncclInvalidArgument, "the PreMulSum op was made for {}, not {}", tutti_dtype_name(factor_.dtype),
             tutti_dtype_name(dtype));
    }
    op = TUTTI_SUM;
    options.prescale = factor_.on_device != nullptr ? factor_.on_device : &factor_.immediate;
    if (factor_.on_device != nullptr) options.flags |= TUTTI_PRESCALE_DEFERRED;
  }

  std::size_t block_bytes_ = 0;
  Factor factor_;
  CallHints hints_;
};

template <typename Issue>
ncclResult_t issue(const NcclCall& arguments, Issue&& to_tutti) {
  return guarded_in_group([&] {
    Call call{arguments};
    call.comm->check(std::forward<Issue>(to_tutti)(call, call.comm->raw()));
    return ncclSuccess;
  });
}

}  // namespace
}  // namespace tutti::nccl

using namespace tutti::nccl;

ncclResult_t ncclAllReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, ncclStream stream) {
  return ncclAllReduceConfig(send, recv, count, type, op, comm, stream, nullptr);
}

ncclResult_t ncclAllReduceConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"all_reduce", count, type, op, 0, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    call.use_windows(send, 1, recv, 1);
    return tutti_all_reduce(raw, send, recv, count, call.dtype, call.op, &call.options, nullptr);
  });
}

ncclResult_t ncclReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, ncclStream stream) {
  return ncclReduceConfig(send, recv, count, type, op, root, comm, stream, nullptr);
}

ncclResult_t ncclReduceConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                              int root, ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"reduce", count, type, op, root, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_reduce(raw, send, recv, count, call.dtype, call.op, root, &call.options, nullptr);
  });
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, ncclStream stream) {
  return ncclReduceScatterConfig(send, recv, count, type, op, comm, stream, nullptr);
}

ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                                     ncclRedOp_t op, ncclComm_t comm, ncclStream stream,
                                     const ncclCollConfig_t* config) {
  return issue({"reduce_scatter", count, type, op, 0, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    call.use_windows(send, call.comm->size, recv, 1);
    return tutti_reduce_scatter(raw, send, recv, count, call.dtype, call.op, &call.options, nullptr);
  });
}

ncclResult_t ncclAllGather(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           ncclStream stream) {
  return ncclAllGatherConfig(send, recv, count, type, comm, stream, nullptr);
}

ncclResult_t ncclAllGatherConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                 ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"all_gather", count, type, {}, 0, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    call.use_windows(send, 1, recv, call.comm->size);
    return tutti_all_gather(raw, send, recv, count, call.dtype, &call.options, nullptr);
  });
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream stream) {
  return ncclAlltoAllConfig(send, recv, count, type, comm, stream, nullptr);
}

ncclResult_t ncclAlltoAllConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"all_to_all", count, type, {}, 0, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    // In place, the input is copied first, and peers cannot read that copy.
    if (send != recv) call.use_windows(send, call.comm->size, recv, call.comm->size);
    return tutti_all_to_all(raw, send, recv, count, call.dtype, &call.options, nullptr);
  });
}

ncclResult_t ncclBroadcast(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, ncclStream stream) {
  return ncclBroadcastConfig(send, recv, count, type, root, comm, stream, nullptr);
}

ncclResult_t ncclBroadcastConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"broadcast", count, type, {}, root, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_broadcast(raw, send, recv, count, call.dtype, root, &call.options, nullptr);
  });
}

ncclResult_t ncclBcast(void* buffer, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclGather(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        ncclStream stream) {
  return ncclGatherConfig(send, recv, count, type, root, comm, stream, nullptr);
}

ncclResult_t ncclGatherConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"gather", count, type, {}, root, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_gather(raw, send, recv, count, call.dtype, root, &call.options, nullptr);
  });
}

ncclResult_t ncclScatter(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, ncclStream stream) {
  return ncclScatterConfig(send, recv, count, type, root, comm, stream, nullptr);
}

ncclResult_t ncclScatterConfig(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, ncclStream stream, const ncclCollConfig_t* config) {
  return issue({"scatter", count, type, {}, root, comm, stream, config}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_scatter(raw, send, recv, count, call.dtype, root, &call.options, nullptr);
  });
}

ncclResult_t ncclSend(const void* send, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream stream) {
  return issue({nullptr, count, type, {}, 0, comm, stream}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_send(raw, send, count, call.dtype, peer, &call.options, nullptr);
  });
}

ncclResult_t ncclRecv(void* recv, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream stream) {
  return issue({nullptr, count, type, {}, 0, comm, stream}, [&](Call& call, tutti_comm_t* raw) {
    return tutti_recv(raw, recv, count, call.dtype, peer, &call.options, nullptr);
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return guarded([&] {
    if (scalar == nullptr) refuse(ncclInvalidArgument, "`scalar` is NULL");
    Factor factor{dtype_of(type)};
    if (residence == ncclScalarHostImmediate) {
      std::memcpy(&factor.immediate, scalar, tutti_dtype_size(factor.dtype));
    } else if (residence == ncclScalarDevice) {
      factor.on_device = scalar;
    } else {
      refuse(ncclInvalidArgument, "{} is no ncclScalarResidence_t", static_cast<int>(residence));
    }
    ncclRedOp_t& made = required(op, "op");
    made = find_comm(comm)->add_factor(factor);
    return ncclSuccess;
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  if (is_inherited(comm)) return ncclSuccess;
  return guarded([&] {
    find_comm(comm)->remove_factor(op);
    return ncclSuccess;
  });
}
