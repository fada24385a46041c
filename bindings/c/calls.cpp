#include <array>

#include "base/abi_struct.hpp"
#include "bindings/c/handles.hpp"
#include "core/membership.hpp"

namespace tutti::api {
namespace {

using core::CallArguments;

/// Runs `start` with the completion of a new request, or with null if none is wanted.
template <typename Start>
void with_request(tutti_request_t** request, Start&& start) {
  if (request == nullptr) return start(nullptr);
  Recycled<tutti_request> handle = make_handle<tutti_request>();
  start(&handle->completion);
  *request = handle.release();
}

tutti_options_t checked_options(const tutti_comm_t& comm, const tutti_options_t* given, bool wants_request) {
  if (given == nullptr) return {};
  constexpr std::uint32_t kKnown =
      TUTTI_ON_STREAM | TUTTI_PREFER | TUTTI_REPRODUCIBLE | TUTTI_ALLOW_LOSSY | TUTTI_PRESCALE_DEFERRED;
  const tutti_options_t options = read_struct(given, "options");
  if ((options.flags & ~kKnown) != 0 || options.reserved != 0) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "options.flags or options.reserved has a bit that this release does not know; zero it, or upgrade libtutti");
  }
  if (options.group != nullptr && wants_request) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "a call in a group has no request of its own; ask tutti_group_submit for one");
  }
  if (options.group != nullptr && options.group->calls.size() >= TUTTI_MAX_GROUP_CALLS) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "a group holds at most {} calls; submit it and start another",
         int{TUTTI_MAX_GROUP_CALLS});
  }
  for (const tutti_window_t* window : {options.send_window, options.recv_window}) {
    if (window != nullptr && window->comm != &comm)
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "the window belongs to another communicator; register it with this one");
  }
  if (options.operand_count > TUTTI_MAX_OPERANDS) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "options.operand_count is {}; pass at most {}", options.operand_count,
         int{TUTTI_MAX_OPERANDS});
  }
  if (options.operand_count != 0) require(options.operands, "options.operands");
  for (std::uint32_t i = 0; i < options.param_count; ++i) {
    require(options.params, "options.params");
    require(options.params[i].key, "a parameter's key");
    require(options.params[i].value, "a parameter's value");
  }
  return options;
}

core::Group* group_of(const tutti_options_t& options) {
  return options.group != nullptr ? &options.group->calls : nullptr;
}

void start_calls(tutti_comm_t& comm, std::span<CallArguments> calls, const tutti_options_t* given,
                 tutti_request_t** request) {
  const tutti_options_t options = checked_options(comm, given, request != nullptr);
  for (CallArguments& call : calls) core::check_arguments(call, options, comm.size());
  with_request(request, [&](exec::Completion* wanted) { comm.call(calls, options, group_of(options), wanted); });
}

/// Runs the body of a function that starts or records a call.
template <typename Body>
tutti_status_t guard_call(const char* function, tutti_comm_t* comm, tutti_request_t** request, Body&& body) {
  if (request != nullptr) *request = nullptr;
  return guard(function, [&] { require(comm, "comm").take_part(body); });
}

tutti_status_t collective(const char* function, tutti_comm_t* comm, CallArguments call, const tutti_options_t* options,
                          tutti_request_t** request) {
  return guard_call(function, comm, request, [&] {
    if (call.pattern->uneven) {
      if (call.pattern->input == Blocks::kPerRank)
        require(call.send.counts, call.pattern == &kAllToAllV ? "send_counts" : "counts");
      if (call.pattern->output == Blocks::kPerRank)
        require(call.recv.counts, call.pattern == &kAllToAllV ? "recv_counts" : "counts");
      call.count = (call.send.counts != nullptr ? call.send.counts : call.recv.counts)[comm->rank()];
    }
    start_calls(*comm, {&call, 1}, options, request);
  });
}

tutti_status_t transfer(const char* function, tutti_comm_t* comm, const void* data, std::size_t count,
                        tutti_dtype_t dtype, std::int32_t peer, bool sends, const tutti_options_t* given,
                        tutti_request_t** request) {
  return guard_call(function, comm, request, [&] {
    const tutti_options_t options = checked_options(*comm, given, request != nullptr);
    core::check_type(dtype);
    core::check_rank(peer, comm->size(), "peer");
    const exec::Transfer posted{peer, sends, device::address_of(data),
                                core::checked_bytes(count, kTypes[dtype].bytes, "the count")};
    if (count != 0) require(static_cast<const char*>(data), sends ? "send" : "recv");
    with_request(request,
                 [&](exec::Completion* wanted) { comm->transfer(posted, options, group_of(options), wanted); });
  });
}

}  // namespace
}  // namespace tutti::api

using namespace tutti;
using namespace tutti::api;

tutti_status_t tutti_comm_newcomers(tutti_comm_t* comm, int32_t* count, tutti_request_t** request) {
  return guard_call(__func__, comm, request, [&] {
    require(count, "count") = comm->membership().growth().count_waiting();
    CallArguments sum{&kAllReduce, nullptr, {count}, {count}, 1, TUTTI_I32, TUTTI_SUM};
    sum.purpose = "comm_newcomers";
    start_calls(*comm, {&sum, 1}, nullptr, request);
  });
}

tutti_status_t tutti_all_reduce(tutti_comm_t* comm, const void* send, void* recv, size_t count, tutti_dtype_t dtype,
                                tutti_op_t op, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kAllReduce, nullptr, {send}, {recv}, count, dtype, op}, options, request);
}

tutti_status_t tutti_reduce(tutti_comm_t* comm, const void* send, void* recv, size_t count, tutti_dtype_t dtype,
                            tutti_op_t op, int32_t root, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kReduce, nullptr, {send}, {recv}, count, dtype, op, root}, options, request);
}

tutti_status_t tutti_reduce_scatter(tutti_comm_t* comm, const void* send, void* recv, size_t recv_count,
                                    tutti_dtype_t dtype, tutti_op_t op, const tutti_options_t* options,
                                    tutti_request_t** request) {
  return collective(__func__, comm, {&kReduceScatter, nullptr, {send}, {recv}, recv_count, dtype, op}, options,
                    request);
}

tutti_status_t tutti_reduce_scatter_v(tutti_comm_t* comm, const void* send, const size_t* counts,
                                      const size_t* send_offsets, void* recv, tutti_dtype_t dtype, tutti_op_t op,
                                      const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kReduceScatterV, nullptr, {send, counts, send_offsets}, {recv}, 0, dtype, op},
                    options, request);
}

tutti_status_t tutti_all_gather(tutti_comm_t* comm, const void* send, void* recv, size_t send_count,
                                tutti_dtype_t dtype, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kAllGather, nullptr, {send}, {recv}, send_count, dtype}, options, request);
}

tutti_status_t tutti_all_gather_v(tutti_comm_t* comm, const void* send, void* recv, const size_t* counts,
                                  const size_t* recv_offsets, tutti_dtype_t dtype, const tutti_options_t* options,
                                  tutti_request_t** request) {
  return collective(__func__, comm, {&kAllGatherV, nullptr, {send}, {recv, counts, recv_offsets}, 0, dtype}, options,
                    request);
}

tutti_status_t tutti_broadcast(tutti_comm_t* comm, const void* send, void* recv, size_t count, tutti_dtype_t dtype,
                               int32_t root, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kBroadcast, nullptr, {send}, {recv}, count, dtype, TUTTI_NO_OP, root}, options,
                    request);
}

tutti_status_t tutti_gather(tutti_comm_t* comm, const void* send, void* recv, size_t send_count, tutti_dtype_t dtype,
                            int32_t root, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kGather, nullptr, {send}, {recv}, send_count, dtype, TUTTI_NO_OP, root}, options,
                    request);
}

tutti_status_t tutti_scatter(tutti_comm_t* comm, const void* send, void* recv, size_t recv_count, tutti_dtype_t dtype,
                             int32_t root, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kScatter, nullptr, {send}, {recv}, recv_count, dtype, TUTTI_NO_OP, root}, options,
                    request);
}

tutti_status_t tutti_all_to_all(tutti_comm_t* comm, const void* send, void* recv, size_t count_per_rank,
                                tutti_dtype_t dtype, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {&kAllToAll, nullptr, {send}, {recv}, count_per_rank, dtype}, options, request);
}

tutti_status_t tutti_all_to_all_v(tutti_comm_t* comm, const void* send, const size_t* send_counts,
                                  const size_t* send_offsets, void* recv, const size_t* recv_counts,
                                  const size_t* recv_offsets, tutti_dtype_t dtype, const tutti_options_t* options,
                                  tutti_request_t** request) {
  return collective(
      __func__, comm,
      {&kAllToAllV, nullptr, {send, send_counts, send_offsets}, {recv, recv_counts, recv_offsets}, 0, dtype}, options,
      request);
}

tutti_status_t tutti_all_to_all_v_dynamic(tutti_comm_t* comm, const void* send, size_t send_capacity,
                                          const uint64_t* send_counts, const uint64_t* send_offsets, void* recv,
                                          size_t recv_capacity, uint64_t* recv_counts, uint64_t* recv_offsets,
                                          tutti_dtype_t dtype, const tutti_options_t* options,
                                          tutti_request_t** request) {
  return guard_call(__func__, comm, request, [&] {
    const core::DynamicBlocks blocks{
        {send_counts, recv_counts}, {send_offsets, recv_offsets}, {send_capacity, recv_capacity}};
    std::array calls = core::dynamic_all_to_all_v(send, recv, dtype, blocks);
    start_calls(*comm, calls, options, request);
  });
}

tutti_status_t tutti_barrier(tutti_comm_t* comm, const tutti_options_t* options, tutti_request_t** request) {
  return collective(__func__, comm, {.pattern = &kBarrier, .op = TUTTI_SUM}, options, request);
}

tutti_status_t tutti_call(tutti_comm_t* comm, const char* collective, const void* send, void* recv, size_t count,
                          tutti_dtype_t dtype, tutti_op_t op, int32_t root, const tutti_options_t* options,
                          tutti_request_t** request) {
  return guard_call(__func__, comm, request, [&] {
    const Pattern& pattern = comm->model()->pattern(&require(collective, "collective"));
    if (pattern.uneven)
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} needs a count for each rank; call tutti_{}", collective, pattern.name);
    if (&pattern == &kDeclared)
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} has buffers of its own; call tutti_call_with", collective);
    CallArguments call{&pattern, collective, {send}, {recv}, count, dtype, op, root};
    if (&pattern == &kBarrier) call = {.pattern = &kBarrier, .collective = collective, .op = TUTTI_SUM};
    start_calls(*comm, {&call, 1}, options, request);
  });
}

tutti_status_t tutti_call_with(tutti_comm_t* comm, const char* collective, const tutti_named_buffer_t* buffers,
                               uint32_t buffer_count, const tutti_options_t* options, tutti_request_t** request) {
  return guard_call(__func__, comm, request, [&] {
    if (&comm->model()->pattern(&require(collective, "collective")) != &kDeclared)
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} has no named buffers; call tutti_call, or its own function", collective);
    CallArguments call{
        .pattern = &kDeclared, .collective = collective, .named = {&require(buffers, "buffers"), buffer_count}};
    start_calls(*comm, {&call, 1}, options, request);
  });
}

tutti_status_t tutti_send(tutti_comm_t* comm, const void* send, size_t count, tutti_dtype_t dtype, int32_t peer,
                          const tutti_options_t* options, tutti_request_t** request) {
  return transfer(__func__, comm, send, count, dtype, peer, true, options, request);
}

tutti_status_t tutti_recv(tutti_comm_t* comm, void* recv, size_t count, tutti_dtype_t dtype, int32_t peer,
                          const tutti_options_t* options, tutti_request_t** request) {
  return transfer(__func__, comm, recv, count, dtype, peer, false, options, request);
}
